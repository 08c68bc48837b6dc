"""The trainer `hindsight`: backward induction over a grid of one or two state entries."""
