# Policy iteration for the learnt values of states. The default where a problem has any.
name: values
steps: 2000000  # stage solves, and up to half as many again for closing trials; one of a stage that is n times a small one's size counts as the root of n
checks: 4  # validations; each of the three cycles has at least one
targets: auto  # gradients (from the solver's bases), trials (exact twins), or auto to choose by the stage
rounds: 300  # batches of paths that the steps are split into
updates: 12  # steps of Adam after each round
batch: 512  # samples in each
learning_rate: 0.003  # at the start of the first cycle
weight_decay: 0.0
trace: 0.8  # with gradients: how much a target rests on the rest of the path, and not on the learnt values
exploration: 0.02  # with gradients: the noise on the values, about as a share of them
tolerance: 0.0002  # training stops after a cycle that gains less than this share of the validation cost
time_limit: 80  # processor seconds; the cycles shorten to keep within them
