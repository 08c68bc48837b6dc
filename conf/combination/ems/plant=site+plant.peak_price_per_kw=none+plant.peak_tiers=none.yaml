# @package _global_
# Without a peak charge there is no cap to keep.
baselines: [no-battery, self-consumption, constant, pto, oracle]
