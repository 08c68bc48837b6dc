# No hidden layer.
name: linear
