# Proximal policy optimisation, from Stable-Baselines3.
name: ppo
