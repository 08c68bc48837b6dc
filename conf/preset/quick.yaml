# @package _global_
# For a first look.
preset: quick
budget: 0.1  # a tenth of the training
