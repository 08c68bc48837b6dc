# @package _global_
defaults:
  - override /mode: all-at-once

scenarios: 100
baselines: [fitted-poisson, fitted-negbin, quantile, pto, saa, oracle]
