# @package _global_
trainer:
  steps: 60000  # each is a solve of the whole model
  checks: 10
