# @package _global_
# The model sets the virtual parameters at every step.
mode: sequential
