# @package _global_
# For a first look.
preset: quick
budget: 0.1  # a tenth of the training
baseline_seconds: 5
sddp:
  time_limit: 2
