"""The optimiser that the gradient trainers share.

AdamW (Loshchilov and Hutter, "Decoupled weight decay regularization", 2019), with a rate that falls to zero
along a cosine. Importing this file imports PyTorch.
"""

import math
from collections import deque

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from unify_cli.arrays import Array
from unify_cli.training.trainer import diverged

LATEST = 20  # gradients, whose median size is the usual one


def tensor(values: Array) -> Tensor:
    """An array as the tensor that a module takes."""
    return torch.tensor(values, dtype=torch.float32)


def array(output: Tensor) -> Array:
    """A module's output as the array that a solver takes."""
    values = output.detach().numpy()
    if not np.isfinite(values).all():
        raise diverged()
    return values


class Optimiser:
    """AdamW on a module's weights, with a `rate` that falls to zero over `updates` calls of `step`.

    It calls the functional form, because the class `torch.optim.AdamW` takes over a second to import a compiler.
    """

    def __init__(
        self, module: nn.Module, rate: float, updates: int, decay: float = 0.0, largest: float | None = None
    ) -> None:
        """A gradient is cut to `largest` times the usual size, if that is given."""
        self.rate, self.updates, self.decay, self.largest = rate, updates, decay, largest
        self._sizes: deque[float] = deque(maxlen=LATEST)
        self.done = 0
        self._weights: list[Tensor] = [weight for weight in module.parameters() if weight.requires_grad]
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._counts = [torch.zeros(()) for _ in self._weights]

    def step(self, loss: Tensor) -> None:
        """One update that lowers this scalar loss."""
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        if self.largest is not None:
            self._sizes.append(float(nn.utils.get_total_norm(gradients)))
            if self._sizes[-1] > (allowed := self.largest * float(np.median(self._sizes))) > 0:
                gradients = tuple(gradient * (allowed / self._sizes[-1]) for gradient in gradients)
        progress = min(self.done / self.updates, 1.0)
        rate = self.rate * (1 + math.cos(math.pi * progress)) / 2
        self.done += 1
        with torch.no_grad():
            adamw(
                self._weights,
                # The fused kernel reads a gradient in the memory order of its weight.
                [
                    torch.empty_like(weight).copy_(gradient)
                    for weight, gradient in zip(self._weights, gradients, strict=True)
                ],
                self._means,
                self._squares,
                [],
                self._counts,
                lr=rate,
                weight_decay=self.decay,
                beta1=0.9,
                beta2=0.99,
                eps=1e-12,
                amsgrad=False,
                maximize=False,
                fused=True,
            )

    def step_along(self, output: Tensor, gradient: Array) -> None:
        """One update, given each row's gradient of the loss by the module's `output`, as a solver supplies it."""
        self.step((output * tensor(gradient)).sum() / len(output))
