# @package _global_
# The floor needs the true distribution.
baselines: [fitted-poisson, fitted-negbin, quantile, pto, saa, floor, oracle]
