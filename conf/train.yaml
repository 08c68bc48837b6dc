# Holds only what the user chooses. The rest comes from the use case's rules and the typed settings.
defaults:
  - use_case: ems
  - mode: null
  - trainer: null
  - model: null
  - data: null
  - plant: null
  - preset: null
  - override hydra/launcher: joblib
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  sweep:
    subdir: .
