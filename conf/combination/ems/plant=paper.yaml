# @package _global_
defaults:
  - override /trainer: es

baselines: [myopic, no-battery, constant, pto, tuning, oracle]
