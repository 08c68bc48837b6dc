# Evolution strategies on batched rollouts.
name: es
steps: 1000000  # stage solves in all
checks: 25  # times that the network is validated
pairs: 32  # mirrored pairs of networks in each update
episodes: 2  # for each network; the two of a pair meet the same ones
sigma: 0.04  # the size of the noise on the weights at first
final_sigma: 0.01  # and at the end
learning_rate: 0.015  # about how far a weight moves in the first update
