# @package _global_
model:
  hidden: [64, 64]
  activation: silu
