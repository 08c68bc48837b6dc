build: kidney.py:build
rules:
  - set: {model: none, trainer: es, baselines: [myopic], data: {test_share: 0.3}}
  - when: {trainer: es}
    set:
      trainer: {steps: 21000, checks: 2, pairs: 24, episodes: 2, sigma: 0.8, final_sigma: 0.5, learning_rate: 0.25}
