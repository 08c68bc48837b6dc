# Advantage actor-critic, from Stable-Baselines3.
name: a2c
