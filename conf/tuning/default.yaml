# The baseline tuning.
scenarios: 4  # drawn around the forecast
margin: 2.0e-5  # by which a stage must prefer its decision, in the units of the virtual cost
time_limit: 4.0  # seconds for each instance
gap: 1.0e-4  # the relative optimality gap at which the search stops
instances: 10  # the first test instances, or all
