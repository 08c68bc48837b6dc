build: unify_cli.use_cases.ems.problem:build
decide: unify_cli.use_cases.ems.decide:decide

# Each rule sets defaults when the config so far matches. Later rules win; the command line wins over all.
rules:
  - set: {plant: paper, trainer: es}
  - when: {data: csv}
    set: {plant: site}
  - when: {plant: paper}
    set: {baselines: [myopic, no-battery, constant, pto, tuning, oracle]}
  - when: {plant: site}
    set: {baselines: [no-battery, self-consumption, constant, pto, oracle]}
  - when: {preset: quick, plant: paper}
    set: {baselines: [myopic, no-battery, constant, oracle]}

  - when: {plant: site, mode: [sequential, all-at-once]}
    set: {trainer: hindsight}
  - when: {plant: site, plant.tranches: 1}
    set: {trainer: es}
  - when: {preset: paper}
    set: {trainer: a2c}
  - when: {trainer: hindsight}
    set: {model.hidden: [96, 64]}
  - when: {trainer: es}
    set: {model.hidden: [32], trainer: {steps: 5000000, checks: 50, pairs: 128, episodes: 1}}
  - when: {trainer: es, mode: [safety-layer, pure-rl]}
    set: {trainer: {pairs: 64, episodes: 2}}
  - when: {trainer: es, mode: safety-layer}
    set: {trainer.steps: 4000000}
  - when: {trainer: es, mode: pure-rl}
    set: {trainer: {sigma: 0.05, final_sigma: 0.02, learning_rate: 0.02}}
  - when: {trainer: ppo, mode: sequential}
    set: {trainer: {envs: 100, rollout: 96, initial_std: 1, discount: 0.95, learning_rate: 0.01}}
  - when: {trainer: [a2c, ppo, perturb], mode: all-at-once}
    set: {trainer.steps: 4000000}
  - when: {trainer: sac, mode: all-at-once}
    set: {trainer.steps: 2000000}
  # Trainers that learn by trial do better with one virtual value than with twenty.
  - when: {plant: site, trainer: [es, a2c, ppo, sac, perturb]}
    set: {plant.tranches: 1, trainer.checks: 10}
  - when: {plant: site, trainer: es}
    set: {trainer.steps: 2500000}

  # Section 5.7 of the paper.
  - when: {preset: paper}
    set:
      use_case.observation: paper
      model: {features: by-maximum, shared_steps: false}
      reward.shaped: false
  - when: {preset: paper, mode: pure-rl}
    set: {reward: {delayed: true, failure: 10000}}
  - when: {preset: paper, trainer: a2c}
    set:
      trainer: {learning_rate: 0.01, anneal: false, initial_std: 1, gae_lambda: 1, envs: 100, rollout: 96,
                largest_gradient: null, steps: 182400, checks: 19}
  - when: {preset: paper, trainer: a2c, mode: all-at-once}
    set: {trainer: {steps: 355200, checks: 37}}
  - when: {preset: paper, trainer: a2c, mode: pure-rl}
    set: {trainer: {steps: 499200, checks: 52}}
