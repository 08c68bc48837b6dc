# No features: the virtual parameters are trained directly.
defaults:
  - shared/network@_here_

name: none
