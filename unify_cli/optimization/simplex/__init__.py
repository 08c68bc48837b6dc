"""A dual simplex with branch and bound for batches of small and mid-sized stages, written so that Numba compiles it.

`batch.py` is the way in. The functions of `lanes.py` and of what it imports are plain loops that
allocate nothing, and give the same bits whether Python or Numba runs them.
"""
