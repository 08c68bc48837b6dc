# What launches the jobs of `unify train -m`. Each job composes its own config from unify.yaml.
defaults:
  - override hydra/launcher: joblib
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

job: 0  # its place in the sweep

hydra:
  output_subdir: null
  sweep:
    subdir: .
