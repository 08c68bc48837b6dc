# @package _global_
trainer:
  steps: 2000000  # one action takes a whole day's solves
