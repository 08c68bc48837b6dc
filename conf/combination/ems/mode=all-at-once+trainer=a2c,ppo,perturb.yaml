# @package _global_
trainer:
  steps: 4000000  # one action takes a whole day's solves
