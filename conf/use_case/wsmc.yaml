build: unify_cli.use_cases.wsmc.problem:build
decide: unify_cli.use_cases.wsmc.problem:decide

# Each rule sets defaults when the config so far matches. Later rules win; the command line wins over all.
rules:
  - set: {mode: all-at-once, scenarios: 100, baselines: [quantile, pto, saa, oracle]}
  - when: {data: generated}
    set: {baselines: [quantile, pto, saa, floor, oracle]}
