# @package _global_
trainer:
  steps: 355200  # 37 epochs
  checks: 37
