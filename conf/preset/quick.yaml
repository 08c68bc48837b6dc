# @package _global_
# A tenth of the training and less data, for a first look.
preset: quick
