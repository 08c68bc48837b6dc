"""Backpropagation and Adam for the NumPy network. They spare the small trainers PyTorch's start-up."""

import numpy as np

from unify_cli.arrays import Array
from unify_cli.policies.network import Network
from unify_cli.training.trainer import diverged


class Descent:
    """Adam, with a rate that falls to zero along a cosine over `updates`."""

    def __init__(self, network: Network, rate: float, updates: int, decay: float = 0.0) -> None:
        self.vector = network.vector().astype(np.float32)
        self.network = network.with_vector(self.vector)
        self.rate, self.updates, self.decay, self.done = rate, updates, decay, 0
        self.mean, self.square = np.zeros_like(self.vector), np.zeros_like(self.vector)

    def apply(self, gradient: Array) -> None:
        rate = self.rate * (1 + float(np.cos(np.pi * self.done / self.updates))) / 2
        self.done += 1
        with np.errstate(all="ignore"):
            self.mean += 0.1 * (gradient - self.mean)
            self.square += 0.01 * (gradient * gradient - self.square)
            step = self.mean / (1 - 0.9**self.done) / (np.sqrt(self.square / (1 - 0.99**self.done)) + 1e-12)
            self.vector = self.vector - rate * (step + self.decay * self.vector)
            if not np.isfinite(self.vector @ self.vector):
                raise diverged()
        self.network = self.network.with_vector(self.vector)

    def backpropagate(self, layers: list[Array], by_output: Array) -> None:
        """One update from the loss's gradient by the outputs of `network.layers`."""
        error = (by_output.reshape(layers[-1].shape) / len(layers[-1])).astype(np.float32)
        weights, biases = [], []
        for index in reversed(range(len(self.network.weights))):
            weights.append(layers[index].astype(np.float32, copy=False).T @ error)
            biases.append(error.sum(axis=0))
            if index:
                error = (error @ self.network.weights[index].T) * (1 - layers[index] ** 2)
        self.apply(Network(weights[::-1], biases[::-1]).vector())
