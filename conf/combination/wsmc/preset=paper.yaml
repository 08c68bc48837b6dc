# @package _global_
# Section 5.7 of the paper.
defaults:
  - override /trainer: a2c

model:
  stand_ins: mean
  features: by-maximum
