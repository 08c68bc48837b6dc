# @package _global_
trainer:
  steps: 499200  # 52 epochs
  checks: 52
