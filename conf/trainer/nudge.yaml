# Gradients from two solves along the real costs, for stand-ins in the objective.
name: nudge
