# @package _global_
# Section 5.7 of the paper. An epoch is 100 days of 96 steps.
trainer:
  steps: 182400  # 19 epochs
  checks: 19
  envs: 100
  rollout: 96
  learning_rate: 0.01
  anneal: false
  initial_std: 1
  gae_lambda: 1
  largest_gradient: null
