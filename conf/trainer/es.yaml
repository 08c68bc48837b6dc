# Evolution strategies on batched rollouts.
name: es
