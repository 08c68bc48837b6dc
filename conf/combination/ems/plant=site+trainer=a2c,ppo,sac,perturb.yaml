# @package _global_
plant:
  tranches: 1  # trainers that learn by trial do better with one virtual value than with twenty
trainer:
  checks: 10
