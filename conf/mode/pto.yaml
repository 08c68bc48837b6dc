# @package _global_
# Predict, then optimise. Over several stages this is model predictive control.
mode: pto
