# @package _global_
# The model proposes the controls, which move to the nearest feasible point.
mode: safety-layer
