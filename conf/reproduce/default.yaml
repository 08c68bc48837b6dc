# @package _global_
ems:
  seeds: [0, 1, 2]
  days: 100
  tuning_days: 20
  budget: 1.0
  paper_days: 10  # one policy each; the paper has 100
  paper_budget: 1.0  # share of the paper's epochs
wsmc:
  problems: [0, 1, 2, 3]
  instances: 50
  budget: 1.0
  paper_budget: 0.2  # share of the paper's 10,000 epochs
  baselines: [pto-1, pto-10, pto-20, pto-30, pto-50, pto-75, pto-100,
              saa-10, saa-20, saa-30, saa-50, saa-75, saa-100, floor, oracle]
