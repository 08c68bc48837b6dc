# @package _global_
trainer:
  envs: 100
  rollout: 96  # a whole day between updates
  initial_std: 1
  discount: 0.95
  learning_rate: 0.01
