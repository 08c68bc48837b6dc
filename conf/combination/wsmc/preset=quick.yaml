# @package _global_
data:
  test_instances: 20
