# @package _global_
# The paper's own settings. Each use case lists them among its rules.
preset: paper
