# No features: the virtual parameters are trained directly.
name: none
