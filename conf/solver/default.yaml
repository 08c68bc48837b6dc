# When the search for an integer solution may stop.
time_limit: 5.0  # seconds for one solve
gap: 0.0  # the relative optimality gap that is accepted
