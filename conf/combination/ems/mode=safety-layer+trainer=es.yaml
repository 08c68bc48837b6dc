# @package _global_
trainer:
  steps: 4000000
  pairs: 64
  episodes: 2
