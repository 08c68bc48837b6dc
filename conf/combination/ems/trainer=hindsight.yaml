# @package _global_
model:
  hidden: [96, 64]
