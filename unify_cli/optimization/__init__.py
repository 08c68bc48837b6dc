"""The stage's compiler and solvers, and models of several steps or scenarios. Knows no use case and no learning."""
