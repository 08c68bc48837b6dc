# @package _global_
# The model sets every step's virtual parameters before the episode begins.
mode: all-at-once
