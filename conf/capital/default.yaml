# For `unify size`: what a battery costs, in the prices' currency, and how money over time is weighed.
per_kwh: 0
per_kw: 0
fixed: 0  # for the installation, whatever its size
years: 15  # that it lasts
discount_rate: 0.05  # a year
upkeep: 0  # each year, as a share of the cost
fade: 0  # the share by which the saving falls each year
