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
                steps: 182400, checks: 19}
  - when: {preset: paper, trainer: a2c, mode: all-at-once}
    set: {trainer: {steps: 355200, checks: 37}}
  - when: {preset: paper, trainer: a2c, mode: pure-rl}
    set: {trainer: {steps: 499200, checks: 52}}
