"""Turns a stage function into a `Program`. `optimization/compiler.py` tells how the parts fit together."""
