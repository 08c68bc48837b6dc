# @package _global_
# The model sets the controls, and only the reward teaches the constraints.
mode: pure-rl
