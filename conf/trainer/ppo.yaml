# Proximal policy optimisation, from Stable-Baselines3.
name: ppo
steps: 1000000  # stage solves in all
checks: 25  # times that the network is validated
envs: 256  # episodes that run side by side
learning_rate: 0.003
anneal: true  # the learning rate falls to zero
discount: 1.0  # the algorithm's own, to lessen noise; the problem's discount is already in the reward
rollout: 16  # steps of each episode between updates
gae_lambda: 0.9  # 1 trusts the rewards alone, and 0 the critic
initial_std: 0.3  # the noise on the action at first
entropy: 0.0  # a bonus for keeping that noise
largest_gradient: 0.5  # of actor and critic together; with unscaled rewards use null, or the actor gets none
epochs: 4  # passes over each rollout
minibatches: 4  # in each pass
