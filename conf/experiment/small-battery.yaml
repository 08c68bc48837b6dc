# @package _global_
# An example: `unify train experiment=small-battery` runs a small site battery on generated days.
defaults:
  - override /use_case: ems
  - override /plant: site

plant:
  capacity_kwh: 50
  power_kw: 25
data:
  days: 100
