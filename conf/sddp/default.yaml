# The baseline sddp. It stops at either limit, or once its bound has stopped rising.
iterations: 10000  # each is one forward and one backward pass
time_limit: 20  # seconds of processor time
scenarios: 100  # for each step, taken from the training instances
unseen_scenarios: 30  # the same for unseen outcomes; each adds a copy of the stage to the step's LP
