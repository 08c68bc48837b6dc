# Tanh layers of the widths in model.hidden.
name: mlp
