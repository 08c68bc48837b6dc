# EMS only: the paper's lossless battery, generator and single price. Other keys are as in site.yaml.
name: paper
timing: measured
capacity_kwh: 1000
power_kw: 200
efficiency: 1
initial_level_kwh: 800
import_fee_per_mwh: 0
export_limit_kw: 600
excess_price_per_mwh: null
generator_kw: 1200
generator_price_per_mwh: 54
carry_over: false
tranches: 1  # the one virtual value of the paper's Eq. 26
step_hours: 1  # a flow of 1 moves the level by 1 in a step
