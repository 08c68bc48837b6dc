"""Energy management: a battery, a generator and a grid connection serve a load."""
