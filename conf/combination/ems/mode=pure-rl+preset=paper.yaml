# @package _global_
# Section 5.7 of the paper.
reward:
  delayed: true
  failure: 10000
