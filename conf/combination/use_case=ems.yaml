# @package _global_
baseline_seconds: null  # a bill needs every day
