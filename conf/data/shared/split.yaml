# The `data` keys of every use case.
seed: 0  # of generated data, the split and the baselines' scenarios
split: random  # or chronological; or per-instance, the paper's one policy for each test instance
test_share: 0.25
validation_share: 0.2  # of what is not held out for the test
test_instances: null  # score only the first so many
equal_are_copies: false  # true keeps instances with equal values on one side of the split
unrelated: false  # for `evaluate`: true if this is not the training data, even where the dates agree
