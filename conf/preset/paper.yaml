# @package _global_
# The paper's own settings. They differ by use case, and stand in the files of combination/ that name preset=paper.
preset: paper
