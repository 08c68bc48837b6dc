# @package _global_
# The settings that measured best on validation data.
preset: default
