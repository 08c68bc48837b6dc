# @package _global_
baselines: [no-battery, self-consumption, cap-and-reserve, constant, pto, oracle]
