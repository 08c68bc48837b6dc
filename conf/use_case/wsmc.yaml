build: unify_cli.use_cases.wsmc.problem:build
decide: unify_cli.use_cases.wsmc.problem:decide

# Each rule sets defaults when the config so far matches. Later rules win; the command line wins over all.
rules:
  - set: {mode: all-at-once, scenarios: 100, baselines: [quantile, pto, saa, oracle]}
  - when: {data: generated}
    set: {baselines: [quantile, pto, saa, floor, oracle]}
  - when: {preset: quick}
    set: {data.test_instances: 20}
  - when: {preset: paper}
    set: {trainer: a2c, model: {stand_ins: mean, features: by-maximum}}

  # Every step is a solve of the whole model, so budgets are small.
  - when: {trainer: [a2c, ppo]}
    set: {trainer: {steps: 100000, checks: 10, envs: 64, initial_std: 0.1, learning_rate: 0.001}}
  - when: {trainer: sac}
    set: {trainer: {steps: 30000, checks: 10, envs: 32}}
  - when: {trainer: [es, perturb]}
    set: {trainer: {steps: 60000, checks: 10}}

  # Section 5.7 of the paper. An action of 1 is four standard deviations here, and one there.
  - when: {preset: paper, trainer: a2c}
    set: {trainer: {learning_rate: 0.001, anneal: false, initial_std: 0.25, largest_gradient: null, envs: 100,
                    steps: 1000000, checks: 25}}
