# @package _global_
baselines: [quantile, pto, saa, floor, oracle]  # the floor needs the true distribution
