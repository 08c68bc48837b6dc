# Gradients from the solver's duals, for stand-ins of right-hand sides.
name: duals
