# What a trainer gets unless it states its own.
steps: 1000000  # stage solves in all
checks: 25  # times that the network is validated
