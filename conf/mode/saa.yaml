# @package _global_
# Sample average approximation: one plan for several scenarios.
mode: saa
