# The perturbation gradient, for stand-ins of cost coefficients.
name: nudge
steps: 40000  # stage solves in all, half of them on smoothed costs
checks: 4  # times that the network is validated
batch: 32  # rows in each update, each solved twice
nudge_up: 1.5  # times the real costs, brought to their usual size
nudge_down: 0.7
smoothing: 0.8  # how far the real costs move to their regression on the features
blending: 0.8  # the most of another row's features that is mixed into a row's
learning_rate: 0.007
