# @package _global_
# Days that stand alone are scored quickly, which leaves time to train a larger network for longer.
model:
  hidden: [96, 64]
trainer:
  steps: 4800000
  steps_per_update: 900
  weight_decay: 0.3
