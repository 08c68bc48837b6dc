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
