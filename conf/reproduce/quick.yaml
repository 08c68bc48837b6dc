# @package _global_
ems:
  seeds: [0, 1]
  days: 20
  tuning_days: 2
  budget: 0.1
  paper_days: 1
  paper_budget: 0.3
wsmc:
  problems: [0, 1]
  instances: 10
  budget: 0.2
  paper_budget: 0.003
  baselines: [pto-1, pto-10, pto-50, pto-100, saa-10, saa-50, saa-100, floor, oracle]
