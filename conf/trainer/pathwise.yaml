# Gradient descent on whole episodes, for virtual parameters that are amounts. The default with a peak charge.
name: pathwise
steps: 2000000  # of the episodes that are rolled out; each is solved again for every state and output
checks: 3  # validations after the first
episodes: 24  # in each update
learning_rate: 0.015  # at the start
weight_decay: 0.5
