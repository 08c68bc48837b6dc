# @package _global_
# A year holds few kinds of day, which a larger or freer network would memorise.
model:
  hidden: [32]
trainer:
  weight_decay: 1
