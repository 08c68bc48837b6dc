# No hidden layer.
defaults:
  - shared/network@_here_

name: linear
