build: knapsack.py:build
path: null  # an .npz file of features, values and weights; without one the days are generated
capacity: 60
