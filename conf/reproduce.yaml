# The ordinary runs behind the paper's figures: one for each combination in `sweep`.
# Their budgets are in reproduce/, in a file for each preset.
runs:
  ems-default:
    sweep:
      seed: ${ems.seeds}
      mode: [sequential, all-at-once, safety-layer, pure-rl]
    keys:
      use_case: ems
      budget: ${ems.budget}
      data: {test_instances: "${ems.days}"}
      tuning: {instances: "${ems.tuning_days}"}
      baselines: [myopic, tuning, oracle]
  wsmc-paper:
    sweep:
      data.seed: ${wsmc.problems}
    keys:
      use_case: wsmc
      preset: paper
      budget: ${wsmc.paper_budget}
      data: {test_instances: "${wsmc.instances}"}
      baselines: [oracle]
  wsmc-default:
    sweep:
      data.seed: ${wsmc.problems}
    keys:
      use_case: wsmc
      budget: ${wsmc.budget}
      data: {test_instances: "${wsmc.instances}"}
      baselines: ${wsmc.baselines}
  ems-paper:
    sweep:
      mode: [pure-rl, safety-layer, all-at-once, sequential]
    keys:
      use_case: ems
      preset: paper
      budget: ${ems.paper_budget}
      data: {split: per-instance, test_instances: "${ems.paper_days}"}
      tuning: {instances: all}
      baselines: [tuning, oracle]
