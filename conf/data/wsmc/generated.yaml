# A seeded problem like the paper's.
name: generated
products: 200
sets: 1000  # with whole costs from 1 to 100
density: 0.02  # the share of products that a set covers
instances: 1000
test_share: 0.5
features: 1  # each uniform from 1 to 10
rate: linear  # in the features; nonlinear bends it and adds a season
demand: poisson  # or negative-binomial
shape: 12  # of the negative binomial: the smaller, the wider
