# Soft actor-critic, from Stable-Baselines3.
name: sac
steps: 200000  # stage solves in all
checks: 25  # times that the network is validated
envs: 64  # episodes that run side by side
learning_rate: 0.003
anneal: true  # the learning rate falls to zero
discount: 0.98  # the algorithm's own, to lessen noise; the problem's discount is already in the reward
batch: 256  # steps that are replayed in each update
