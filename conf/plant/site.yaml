# EMS only: a battery with losses behind a meter, in physical units.
name: site
timing: ahead  # the command is fixed before its interval; measured: the interval's load and PV are seen first

# The battery and its inverter
capacity_kwh: 200
power_kw: 100  # each way
charge_kw: null  # in place of power_kw, for charging
discharge_kw: null  # and for discharging
inverter_kw: null  # a limit that the battery shares with the PV
charge_from_grid: true  # false: it stores only a surplus of PV
export_from_battery: true  # false: it covers only the site's own load
efficiency: 0.95  # one way
initial_level_kwh: 0
min_level: 0  # the band, as shares of the capacity
max_level: 1
wear_per_mwh: 0  # discharged

# The price of energy
import_fee_per_mwh: null  # added to the data's price; null is 100, or 0 if the data has an export price too
export_fee_per_mwh: 0  # taken off the data's price
import_price_per_mwh: null  # a fixed tariff in place of the price and the fee
export_price_per_mwh: null
periods: []  # time of use, such as [{hours: [7, 21], weekdays: [1, 2, 3, 4, 5], import_price_per_mwh: 350}]
tax_factor: 1  # multiplies import prices and peak charges

# The monthly charge on peaks
peak_price_per_kw: 0
peak_tiers: []  # [[up to kW, fee], ...]; the last tier covers every higher peak too
peak_days: 1  # the charge is on the mean of so many highest daily peaks
peak_window: null  # the times that count, such as {hours: [8, 20], months: [11, 12, 1, 2]}
initial_peak_kw: 0  # for `decide`: the month's peak so far, or a list of its daily peaks with today's last

# The rest of the site
import_limit_kw: null
export_limit_kw: null
excess_price_per_mwh: 1000  # a penalty on each MWh past a limit; null forbids it
generator_kw: 0
generator_price_per_mwh: 300
curtailment: false  # the PV may be turned down

# The books
carry_over: true  # false: each day starts at the initial level
leftover_price_per_mwh: null  # of energy left after a run of days; null is the mean price, or 0 with a peak charge
tranches: 20  # slices of the battery, each with its own learnt value
step_hours: from-data

# For the customer's pages
site_name: null
currency: null  # such as EUR or NOK; null takes it from the header of the prices, if that names one
