# @package _global_
trainer:
  steps: 30000  # each is a solve of the whole model
  checks: 10
  envs: 32
