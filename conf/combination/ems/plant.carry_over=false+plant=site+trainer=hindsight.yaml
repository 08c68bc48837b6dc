# @package _global_
# Days that stand alone are scored quickly, which leaves time to train for longer.
trainer:
  steps: 4800000
  steps_per_update: 900
