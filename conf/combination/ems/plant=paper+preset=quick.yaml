# @package _global_
baselines: [myopic, no-battery, constant, oracle]  # without the slow ones
