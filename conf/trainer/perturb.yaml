# Mirrored perturbations of the action, for episodes of one action.
name: perturb
steps: 60000  # stage solves in all
checks: 25  # times that the network is validated
pairs: 64  # instances in each update, each tried twice
sigma: 0.1  # the size of the noise on the action
learning_rate: 0.005
weight_decay: 0.0
