# A multilayer perceptron with layers of the widths in model.hidden.
defaults:
  - shared/network@_here_

name: mlp
