# @package _global_
data:
  test_instances: 10  # each gets a training of its own
