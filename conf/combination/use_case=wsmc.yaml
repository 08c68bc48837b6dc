# @package _global_
defaults:
  - override /mode: all-at-once

scenarios: 100
baselines: [quantile, pto, saa, oracle]
