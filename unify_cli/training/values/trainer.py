"""The default trainer of learnt values: approximate policy iteration.

Each round rolls out a batch of paths with the present network, turns them into targets for its values, and takes
some steps of Adam towards the latest rounds' targets. The targets come from the solver's bases where the stage is
continuous or its relaxation decides alike (`gradients.py`), and otherwise from exact trials (`trials.py`).

Short scouting runs first find each entry's range and scale (`survey.py`). Training then goes in cycles of doubling
length, over each of which the learning rate falls to zero (Loshchilov and Hutter, "SGDR", 2017). It ends after a
cycle that gains nothing on the validation instances.
"""

import math
import time
from collections import deque
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from unify_cli.arrays import Array, take
from unify_cli.policies.learned import Mode
from unify_cli.policies.sequential import Sequential
from unify_cli.settings import Batch, NonNegative, Positive, Share
from unify_cli.training.trainer import Trainer, Training
from unify_cli.training.values.gradients import Gradients
from unify_cli.training.values.paths import Simulator
from unify_cli.training.values.survey import survey
from unify_cli.training.values.trials import Trials

if TYPE_CHECKING:
    from torch import nn

# Shares of the budget.
SCOUTING, MOST_SCOUTS = 1 / 24, 3
CYCLES = (1 / 8, 1 / 4, 1 / 2)
FEWEST_PATHS = 8  # in a round
AGREEMENT = 0.02  # how far the relaxation's decisions may be off, as a share of how much decisions vary
FINELY = 1_000_000  # the steps of the learning rate's schedule


class Values(Trainer):
    """The settings of `trainer=values`."""

    defaults_file = "trainer/values"
    name: str = "values"
    targets: Literal["auto", "gradients", "trials"]
    rounds: Batch
    updates: Batch
    batch: Batch
    learning_rate: Positive
    weight_decay: NonNegative
    trace: Share
    exploration: NonNegative
    tolerance: NonNegative
    time_limit: Positive

    def refusal(self, mode: Mode) -> str | None:
        if not isinstance(mode, Sequential) or mode.function is None:
            return "it trains the learnt values of states, and there are none"
        if mode.layer_sizes[-1] * mode.items != mode.step_size:
            return "it needs one network for all steps"
        return _no_gradients(mode) if self.targets == "gradients" else None

    def train(self, training: Training) -> None:
        run = _Run(self, training)
        module = training.new_module()
        for _ in range(MOST_SCOUTS):
            run.cycle(module, SCOUTING, checks=0)
            if not run.adapt():
                break
            module = training.new_module()
        training.keep(training.validate(run.steps, module))
        for share in CYCLES:
            before = run.best_cost
            run.cycle(module, share, checks=max(round(self.checks * share), 1))
            if share > CYCLES[0] and before - run.best_cost <= self.tolerance * abs(before):
                break


class _Run:
    """One training: its source of targets, and the samples of the latest rounds."""

    def __init__(self, settings: Values, training: Training) -> None:
        assert isinstance(training.mode, Sequential)
        self.settings, self.training, self.mode = settings, training, training.mode
        simulator = Simulator(self.mode, training.rng)
        use_gradients = settings.targets == "gradients" or (
            settings.targets == "auto" and not _no_gradients(self.mode) and _relaxation_agrees(simulator, training)
        )
        self.source: Any = Trials(simulator, training.exact)
        if use_gradients:
            self.source = Gradients(simulator, training.model, settings.trace, settings.exploration)
        self.memory: deque[Any] = deque(maxlen=self.source.memory)
        # A solve for many items teaches more, and takes longer.
        self.steps, self.steps_per_solve = 0, math.sqrt(self.mode.items)
        self.seconds_per_step = 0.0

    @property
    def best_cost(self) -> float:
        assert self.training.best is not None
        return self.training.best.validation_cost

    def cycle(self, module: "nn.Module", share: float, checks: int) -> None:
        """Train for this share of the steps, or of the time limit if that ends first."""
        from unify_cli.training.optimiser import Optimiser  # brings PyTorch

        settings, training = self.settings, self.training
        optimiser = Optimiser(module, settings.learning_rate, FINELY, settings.weight_decay)
        first_step, started, progress, checked = self.steps, time.thread_time(), 0.0, 0
        while progress < 1:
            self._collect(module)
            optimiser.done = int(FINELY * progress)
            self._fit(module, optimiser)
            # The clock counts only from half time on, so a seed repeats wherever the steps take under the limit.
            by_clock = 2 * (time.thread_time() - started) / (share * settings.time_limit) - 1
            progress = max((self.steps - first_step) / (share * settings.steps), by_clock)
            if checks and min(progress, 1) * checks >= checked + 1:
                checked = int(progress * checks)
                checkpoint = training.validate(self.steps, module)
                if training.best is None or checkpoint.beats(training.best):
                    training.keep(checkpoint)
            training.progress(self.steps, training.best)

    def adapt(self) -> bool:
        """Move the edges and scales to suit the latest samples. True if they changed, and training must start anew."""
        samples = _joined(list(self.memory))
        better = survey(self.mode, samples.features, samples.position, samples.sizes()) if len(samples.target) else {}
        if better:
            self.mode.use(better)
            self.memory.clear()
        return bool(better)

    def _collect(self, module: "nn.Module") -> None:
        solves = self.settings.steps / self.settings.rounds / self.steps_per_solve
        is_slow = self.training.problem.guided.program is None
        count = 2 if is_slow else max(round(solves / self.source.solves_per_path), FEWEST_PATHS)
        samples, solves = self.source.collect(self.training.frozen(module), count)
        self.memory.append(samples)
        self.steps += round(solves * self.steps_per_solve)

    def _fit(self, module: "nn.Module", optimiser: Any) -> None:
        import torch

        from unify_cli.training.optimiser import array, tensor

        function, own, rng = self.mode.function, self.mode.layout.size, self.training.rng
        assert function is not None
        size = math.ceil(self.settings.batch / self.steps_per_solve)
        # Each round in memory gives an equal share of the samples for these updates.
        each = math.ceil(self.settings.updates * size / len(self.memory))
        drawn = [_rows(part, rng.integers(len(part.target), size=each)) for part in self.memory if len(part.target)]
        if not drawn:
            return
        samples = _joined(drawn)
        for rows in np.array_split(rng.permutation(len(samples.target)), self.settings.updates):
            batch = _rows(samples, rows)
            outputs = module(tensor(batch.features.reshape(len(rows) * self.mode.items, -1))).reshape(len(rows), -1)
            activations = function.activations(outputs[:, own:], torch)
            loss = (activations * tensor(batch.gradient(function.link(array(activations))))).sum()
            if own:
                loss = loss + (outputs[:, :own] * tensor(batch.own_gradient)).sum()
            optimiser.step(loss / len(rows))


def _rows(samples: Any, rows: Any) -> Any:
    return type(samples)(**take(vars(samples), rows))


def _joined(parts: list[Any]) -> Any:
    return type(parts[0])(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(parts[0])))


def _no_gradients(mode: Sequential) -> str | None:
    """Why the solver's bases cannot give the targets, if they cannot."""
    problem = mode.problem
    if problem.guided.program is None or problem.cost is not None:
        return "gradients need a stage that compiles, and whose cost is the real one"
    if problem.virtual:
        return "gradients cannot train the problem's own virtual parameters"
    if problem.hidden and not mode.solver.has_tenders:
        return "gradients cannot pass from this stage's recourse to its controls"
    return None


def _relaxation_agrees(simulator: Simulator, training: Training) -> bool:
    """Whether the relaxation decides as the stage does, along paths with random values."""
    if not training.problem.guided.example.structure.integer.any():
        return True
    paths = simulator.draw(max(64 // simulator.mode.items, FEWEST_PATHS))
    state = paths.initial
    exact: list[Array] = []
    relaxed: list[Array] = []
    for moment in range(min(paths.is_going.sum(axis=0).min(), 30)):
        view, features = simulator.look(paths, moment, np.arange(len(paths)), state)
        action = training.rng.normal(0, 0.7, (len(paths), simulator.mode.step_size))
        steps = [simulator.advance(model, paths, view, features, action) for model in (training.exact, training.model)]
        for seen, step in zip((exact, relaxed), steps, strict=True):
            seen.append(np.column_stack([step.position, step.cost]))
        state = steps[0].state
    off = abs(np.concatenate(exact) - np.concatenate(relaxed)).mean(axis=0)
    variation, size = np.std(exact, axis=1).mean(axis=0), np.abs(exact).max(axis=(0, 1))
    return bool((off <= AGREEMENT * variation + 1e-9 * size).all())
