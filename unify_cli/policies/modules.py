"""The learned model as a PyTorch module: the built-in one, a user's own, and frozen copies of both.

Importing this file imports PyTorch, so other files import it only where they need it.
"""

import copy
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from unify_cli.arrays import Array, Arrays
from unify_cli.errors import InputError
from unify_cli.policies.network import Frozen, ModuleFactory, Network, bounded, split_vector

ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu, "silu": nn.functional.silu}
STATE = "module:"  # the prefix of a weight or buffer among the saved arrays

_GENERATORS = threading.RLock()  # the global generators serve one thread at a time


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    """Seed the global generators and use one thread, then give the caller's state back.

    PyTorch's layers and Stable-Baselines3 draw from the global generators, and accept no other.
    """
    with _GENERATORS, torch.random.fork_rng(devices=[]):
        python_state = random.getstate()
        numpy_state = np.random.get_state()  # noqa: NPY002
        threads = torch.get_num_threads()
        try:
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            torch.default_generator.manual_seed(seed)
            torch.set_num_threads(1)  # the networks are too small to gain from more
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
            torch.set_num_threads(threads)


class Mlp(nn.Module):
    """The built-in network, starting from the weights of its NumPy twin."""

    def __init__(self, start: Network) -> None:
        super().__init__()
        self.activation = start.activation
        self.weights = [nn.Parameter(torch.tensor(weight, dtype=torch.float32)) for weight in start.weights]
        self.biases = [nn.Parameter(torch.tensor(bias, dtype=torch.float32)) for bias in start.biases]
        # This registers them. `forward` reads the plain lists, which is several times as fast.
        self.registered = nn.ParameterList([*self.weights, *self.biases])

    def forward(self, features: Tensor) -> Tensor:
        """Features that are several inputs wide are read in slices, with shared weights."""
        values = features.reshape(-1, len(self.weights[0]))
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth > 0:
                values = ACTIVATIONS[self.activation](values)
            values = torch.addmm(bias, values, weight)
        return values.reshape(len(features), -1)


class UserModule(nn.Module):
    """The module that `Problem.network` returns, checked, and made to read slices as `Mlp` does."""

    def __init__(self, factory: ModuleFactory, inputs: int, outputs: int) -> None:
        super().__init__()
        module = factory(inputs, outputs)
        if not isinstance(module, nn.Module):
            raise InputError(f"network(inputs, outputs) must return a torch.nn.Module, not {type(module).__name__}.")
        trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not trainable:
            raise InputError("The module that network(inputs, outputs) returns has no weights to train.")
        self.inputs = inputs
        self.dtype = trainable[0].dtype
        self.module = module
        self._check_shapes(outputs)
        self.module = copy.deepcopy(module).train()  # the factory may hand out one object, which stays as it is

    def forward(self, features: Tensor) -> Tensor:
        """Features that are several inputs wide are read in slices, with shared weights."""
        slices = features.reshape(-1, self.inputs).to(self.dtype)
        return self.module(slices).reshape(len(features), -1).to(features.dtype)

    def _check_shapes(self, outputs: int) -> None:
        """A trial on zeros. It also gives lazy layers their size."""
        needed = f"The network must take [batch, {self.inputs}] to [batch, {outputs}]"
        was_training = self.module.training
        try:
            with torch.no_grad():
                result = self.module.eval()(torch.zeros(3, self.inputs, dtype=self.dtype))
        except RuntimeError as error:
            raise InputError(f"{needed}, but it fails on that input: {error}") from error
        finally:
            self.module.train(was_training)
        shape = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        if shape != (3, outputs):
            raise InputError(f"{needed}, but for a batch of 3 it returns {shape}.")


@dataclass(frozen=True)
class FrozenModule:
    """A copy of a user's module in evaluation mode, with arrays in and out. Its methods are those of `Frozen`."""

    module: nn.Module
    output: str = "linear"  # see `bounded`
    members: dict[str, Tensor] | None = None  # each weight for a whole population, which replaces the module's own

    def __call__(self, features: Array) -> Array:
        inputs = torch.tensor(features, dtype=torch.float32)
        with torch.no_grad():
            action = self.module(inputs) if self.members is None else self._run_members(self.members, inputs)
        return bounded(action.reshape(len(features), -1).numpy(), self.output)

    def vector(self) -> Array:
        """All trainable weights, end to end."""
        return np.concatenate([weight.detach().numpy().ravel() for weight in self._trainable().values()])

    def with_vector(self, vector: Array) -> Self:
        """A copy with these weights. With [members, weights], each member reads its own equal share of a batch."""
        current = self._trainable()
        parts = split_vector(vector, [tuple(weight.shape) for weight in current.values()])
        weights = {
            name: torch.tensor(part, dtype=current[name].dtype) for name, part in zip(current, parts, strict=True)
        }
        if vector.ndim == 2:
            return replace(self, members=weights)
        module = copy.deepcopy(self.module)
        module.load_state_dict(weights, strict=False)
        return replace(self, module=module)

    def arrays(self) -> Arrays:
        """The weights and buffers as named plain arrays."""
        state = {STATE + name: values.numpy() for name, values in self.module.state_dict().items()}
        return state | {"output": np.array(self.output)}

    @staticmethod
    def from_arrays(arrays: Arrays, factory: ModuleFactory, inputs: int, outputs: int) -> "FrozenModule":
        """The inverse of `arrays`."""
        with isolated(0):
            module = UserModule(factory, inputs, outputs)
        state = {name.removeprefix(STATE): torch.tensor(arrays[name]) for name in arrays if name.startswith(STATE)}
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"The Problem's network is not the one that was trained. {error}") from error
        return FrozenModule(module.eval(), str(arrays["output"]))

    def _trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.module.named_parameters() if weight.requires_grad}

    def _run_members(self, members: dict[str, Tensor], inputs: Tensor) -> Tensor:
        def run(weights: dict[str, Tensor], share: Tensor) -> Tensor:
            return torch.func.functional_call(self.module, weights, (share,))

        count = len(next(iter(members.values())))
        shares = inputs.reshape(count, -1, inputs.shape[1])
        try:
            return torch.vmap(run)(members, shares)
        except RuntimeError:  # recurrent layers, and code that branches on values, cannot be vectorised
            each = [{name: weight[index] for name, weight in members.items()} for index in range(count)]
            return torch.stack([run(weights, share) for weights, share in zip(each, shares, strict=True)])


def freeze(module: nn.Module, output: str = "linear") -> Frozen:
    """A copy with arrays in and out, which further training leaves as it is."""
    if not isinstance(module, Mlp):
        return FrozenModule(copy.deepcopy(module).eval(), output)
    weights = [weight.detach().numpy().copy() for weight in module.weights]
    biases = [bias.detach().numpy().copy() for bias in module.biases]
    return Network(weights, biases, output, module.activation)
