# The root of every config. `unify train --cfg job` prints what it comes to.
defaults:
  - _self_
  - mode: sequential
  - model: mlp
  - data: generated
  - trainer: null  # chosen by the problem's structure
  - reward: default
  - solver: default
  - risk: default
  - tuning: default
  - sddp: default
  - use_case: ems
  - preset: default
  - combination: []  # the files of combination/ whose names the config matches
  - experiment@_global_: null  # a set of choices and values of your own

seed: 0  # of training; data.seed drives the data
budget: 1.0  # multiplies trainer.steps
scenarios: null  # of pto and saa; by default each has its own count
baselines: null  # by default, the usual ones that apply to the problem
baseline_seconds: 20  # for each of oracle, pto, saa and sddp over several stages, unless you list the baselines
start_from: null  # a run whose policy training goes on from

# These change no result.
output_dir: null  # by default a new folder under outputs/
workers: null  # threads for slow methods; by default one for each core
cache: true  # keep the baselines' results for later runs
cache_dir: null  # by default `unify` in your user cache folder
plots: true
tensorboard: false  # true writes the learning curve to tensorboard/ in the run's folder; or give a folder
