# @package _global_
# Section 5.7 of the paper.
defaults:
  - override /trainer: a2c

use_case:
  observation: paper
model:
  features: by-maximum
  shared_steps: false
reward:
  shaped: false
