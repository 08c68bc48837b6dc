# EMS only: the paper's lossless battery, generator and single price.
name: paper
