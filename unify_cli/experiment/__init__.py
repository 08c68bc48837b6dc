"""A run in one pass: resolve the config, build the problem, train, score and write. `runs.py` goes through it."""
