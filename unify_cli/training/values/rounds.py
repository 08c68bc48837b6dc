"""The rounds of `trainer=values`: collect samples, and fit the network to the latest ones."""

import math
import time
from collections import deque
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from unify_cli.arrays import take
from unify_cli.policies.sequential import Sequential
from unify_cli.training.optimiser import Optimiser, array, tensor
from unify_cli.training.trainer import Training
from unify_cli.training.values.choice import choose_relaxation, why_no_gradients
from unify_cli.training.values.gradients import Gradients, Marginals
from unify_cli.training.values.paths import Simulator
from unify_cli.training.values.survey import survey
from unify_cli.training.values.trials import Differences, Trials

if TYPE_CHECKING:
    from unify_cli.training.values.trainer import Values

Samples = Marginals | Differences
FEWEST_PATHS = 8  # in a round
SMALL_STAGE = 50  # variables, rows and segments
MOST_GROWTH = 4.0
FINELY = 1_000_000  # the steps of the learning rate's schedule


class Rounds:
    """One training: its sources of targets, each with the samples of its latest rounds."""

    def __init__(self, settings: "Values", training: Training) -> None:
        assert isinstance(training.mode, Sequential)
        self.settings, self.training, self.mode = settings, training, training.mode
        self.simulator = Simulator(self.mode, training.exact, training.risk, training.rng)
        relaxation, self.has_gradient = np.inf, np.zeros(len(self.simulator.function.entries), bool)
        if settings.targets != "trials" and not why_no_gradients(self.mode):
            relaxation, self.has_gradient = choose_relaxation(self.simulator)
            self.has_gradient |= settings.targets == "gradients"

        sources: list[Gradients | Trials] = []
        if self.has_gradient.any():
            sources.append(
                Gradients(self.simulator, self.has_gradient, relaxation, settings.trace, settings.exploration)
            )
        if not self.has_gradient.all() or self.mode.layout.size:
            sources.append(Trials(self.simulator, ~self.has_gradient))
        self.memories: dict[Gradients | Trials, deque[Samples]] = {s: deque(maxlen=s.memory) for s in sources}
        self.steps, self.started = 0, time.thread_time()
        # A larger stage takes longer to solve, and teaches more.
        size = sum(training.problem.guided.example.structure.matrix.shape) + self.simulator.function.size
        self.steps_per_solve = math.sqrt(max(size / SMALL_STAGE, 1))
        # With a weight on the tail, few paths carry the gradient. Rounds and batches grow to make up for that.
        growth = min(training.risk.noise, MOST_GROWTH)
        self.steps_per_solve /= growth
        self.batch = settings.batch * math.sqrt(growth / self.mode.items)

    def cycle(self, module: nn.Module, share: float, rate: float, checks: int) -> None:
        """Train for this share of the steps, or of the time limit if that ends first."""
        settings = self.settings
        optimiser = Optimiser(module, rate, FINELY, settings.weight_decay)
        first_step, started, progress, checked = self.steps, time.thread_time(), 0.0, 0
        while progress < 1:
            self._collect(module)
            optimiser.done = int(FINELY * progress)
            self._fit(module, optimiser)
            # The clock counts only from half time on, so a seed repeats wherever the steps take under the limit.
            by_clock = 2 * (time.thread_time() - started) / (share * settings.time_limit) - 1
            progress = max((self.steps - first_step) / (share * settings.steps), by_clock)
            if int(min(progress, 1) * checks) > checked:
                checked = int(progress * checks)
                self.check(module)
            self.training.progress(self.steps, self.training.best)

    def switch_to_trials(self) -> bool:
        """Go on with trials for every entry, if gradients may have missed a jump and half the time is left."""
        stage = self.training.problem.guided
        may_jump = stage.program is None or stage.example.structure.integer.any()
        has_time = time.thread_time() - self.started < self.settings.time_limit / 2
        if not (self.has_gradient.any() and may_jump and has_time and self.settings.targets == "auto"):
            return False
        self.has_gradient = np.zeros_like(self.has_gradient)
        trials = Trials(self.simulator, ~self.has_gradient)
        self.memories = {trials: deque(maxlen=trials.memory)}
        return True

    def check(self, module: nn.Module) -> None:
        """Validate the network, and keep it if it is the best so far."""
        if self.training.risk.weight:  # the few validation instances in the tail would choose by chance
            self.training.keep_unless_worse(self.steps, module)
            return
        checkpoint = self.training.validate(self.steps, module)
        if self.training.best is None or checkpoint.beats(self.training.best):
            self.training.keep(checkpoint)

    def adapt(self) -> bool:
        """Move the edges and scales to suit the latest samples. True if they changed, and training must start anew."""
        joined = [_joined(list(memory)) for memory in self.memories.values() if memory]
        if not joined:
            return False
        sizes = np.where(self.has_gradient, joined[0].sizes(), joined[-1].sizes())
        better = survey(self.mode, joined[0].features, joined[0].position, sizes)
        if better:
            self.mode.use(better)
            for memory in self.memories.values():
                memory.clear()
        return bool(better)

    def _collect(self, module: nn.Module) -> None:
        network = self.training.frozen(module)
        allowed = self.settings.steps / self.settings.rounds / self.steps_per_solve / len(self.memories)
        is_rebuilt = self.training.problem.guided.general is None
        for source, memory in self.memories.items():
            count = 2 if is_rebuilt else max(round(allowed / source.solves_per_path), FEWEST_PATHS)
            samples, solves = source.collect(network, count)
            self.steps += round(solves * self.steps_per_solve)
            if len(samples.target):
                memory.append(samples)

    def _fit(self, module: nn.Module, optimiser: Optimiser) -> None:
        batches = [self._batches(memory) for memory in self.memories.values() if memory]
        for together in zip(*batches, strict=True):
            optimiser.step(torch.stack([self._loss(module, batch) for batch in together]).sum())

    def _batches(self, memory: deque[Samples]) -> list[Samples]:
        """One for each update, with an equal share of samples from every round in memory."""
        rng, updates = self.training.rng, self.settings.updates
        each = math.ceil(updates * math.ceil(self.batch) / len(memory))
        drawn = _joined([_rows(part, rng.integers(len(part.target), size=each)) for part in memory])
        return [_rows(drawn, rows) for rows in np.array_split(rng.permutation(len(drawn.target)), updates)]

    def _loss(self, module: nn.Module, batch: Samples) -> Tensor:
        """A stand-in for the loss, which has its gradient: the activations times the samples' gradient by them."""
        function, own, count = self.simulator.function, self.mode.layout.size, len(batch.target)
        outputs = module(tensor(batch.features.reshape(count * self.mode.items, -1))).reshape(count, -1)
        activations = function.activations(outputs[:, own:], torch)
        loss: Tensor = (activations * tensor(batch.gradient(function.link(array(activations))))).sum()
        if own and isinstance(batch, Differences):
            loss = loss + (outputs[:, :own] * tensor(batch.own_gradient)).sum()
        return loss / count


def _rows(samples: Any, rows: Any) -> Any:
    return type(samples)(**take(vars(samples), rows))


def _joined(parts: list[Any]) -> Any:
    return type(parts[0])(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(parts[0])))
