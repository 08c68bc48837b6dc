# @package _global_
baselines: [no-battery, self-consumption, constant, pto, oracle]
