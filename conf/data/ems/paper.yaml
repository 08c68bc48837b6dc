# The paper's days. Its test rows are fixed, so the split is of the other days.
name: paper
dir: ???  # data/ems in the authors' repository
equal_are_copies: true  # the authors' file repeats its days
split: random
noise: null  # by default 0.01, and none on the test days
