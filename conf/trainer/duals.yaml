# Gradients from the solver's duals, for stand-ins of right-hand sides.
name: duals
steps: 12000  # stage solves in all
checks: 4  # times that the network is validated
batch: 16  # rows in each update
learning_rate: 0.01
restraint: 1.5  # charged where an entry comes free with others, as a multiple of the mean dual
