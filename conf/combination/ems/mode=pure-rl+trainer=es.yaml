# @package _global_
trainer:
  pairs: 64
  episodes: 2
  sigma: 0.05
  final_sigma: 0.02
  learning_rate: 0.02
