# Training minimises (1 - weight) * mean + weight * CVaR of an episode's cost.
weight: 0.0  # 0 is the plain mean, and 1 the tail alone
tail: 0.1  # the CVaR is the mean cost of this worst share of the episodes
