# The keys of every model. Problem(network=...) takes the place of the layers.
hidden: [32, 32]  # the widths of the hidden layers of an mlp
activation: tanh  # or relu, or silu
features: standardised  # by their training mean and deviation; or by-maximum, as the paper does
stand_ins: auto  # centred on a regression, or on their mean; auto takes the mean only with your own network
shared_steps: true  # all-at-once: one small network for every step, in place of one for the whole day
