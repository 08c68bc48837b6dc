# @package _global_
trainer:
  steps: 100000  # each is a solve of the whole model
  checks: 10
  envs: 64
  initial_std: 0.1
  learning_rate: 0.001
