# @package _global_
# Section 5.7 of the paper.
trainer:
  steps: 1000000
  checks: 25
  envs: 100
  anneal: false
  initial_std: 0.25  # an action of 1 is four standard deviations here, and one there
  largest_gradient: null
