# @package _global_
# Solves are cheap, so a large population of small networks does best.
model:
  hidden: [32]
trainer:
  steps: 5000000
  checks: 50
  pairs: 128
  episodes: 1
