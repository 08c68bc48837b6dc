# Soft actor-critic, from Stable-Baselines3.
name: sac
