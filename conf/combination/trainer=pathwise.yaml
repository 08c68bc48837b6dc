# @package _global_
model:
  hidden: [32]
