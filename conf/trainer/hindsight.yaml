# Backward induction over a grid, for the learnt values of one or two state entries. A site's default.
name: hindsight
steps: 3600000  # stage solves on the grid
checks: 3  # validations; each round has at least one
rounds: 3  # the first decides with perfect foresight, and the others follow the network so far
steps_per_update: 1500  # there is one step of Adam for so many solves
learning_rate: 0.003  # at the start of each round
weight_decay: 0.03
