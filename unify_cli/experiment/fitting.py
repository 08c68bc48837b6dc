"""Trains an experiment's policy: one for all instances, or one for each."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from tqdm import tqdm

from unify_cli.arrays import Arrays
from unify_cli.experiment.experiment import Experiment
from unify_cli.policies.learned import Learned, Mode
from unify_cli.policies.planning import make_planner
from unify_cli.policies.saved import PerInstance, Saved, make_mode
from unify_cli.problem import Problem
from unify_cli.seen import Seen
from unify_cli.simulation import Policy
from unify_cli.split import Split
from unify_cli.training.trainer import Checkpoint, Training

TRAINING_DRAWS, VALIDATION_DRAWS = 100, 10  # realisations of one instance, in the per-instance protocol


@dataclass
class History:
    """Each member's mode and checkpoints."""

    modes: dict[str, Mode] = field(default_factory=dict)
    checkpoints: dict[str, list[Checkpoint]] = field(default_factory=dict)

    def best_until(self, index: int) -> Policy:
        """The policy that training would have left, had it stopped at this checkpoint."""
        members: dict[str, Policy] = {}
        for name, checkpoints in self.checkpoints.items():
            best = next((checkpoint for checkpoint in checkpoints[index::-1] if checkpoint.kept), checkpoints[0])
            members[name] = Learned(self.modes[name], best.network)
        return members.get("") or PerInstance(members)


def fit(
    experiment: Experiment, show: bool = False, keep: Callable[[Saved], None] = lambda saved: None
) -> tuple[Saved, History]:
    """`keep` gets each better policy as it is found, so that an interrupted run still has its best."""
    started, problem, run = time.perf_counter(), experiment.problem, experiment.run
    members: dict[str, Arrays] = {}
    history = History()
    described = experiment.config(), Saved.layout_of(problem, run.mode), dict(problem.facts)
    request = json.loads(json.dumps(experiment.request.label_keys, default=str))
    seen = Seen() if experiment.per_instance else Seen.in_training(problem.split)

    def so_far() -> Saved:
        return Saved(*described, members, time.perf_counter() - started, request, seen)

    def train_member(name: str, mode: Mode) -> None:
        done, kept = bar.n, None

        def progress(steps: int, best: Checkpoint | None) -> None:
            nonlocal kept
            bar.update(done + min(steps, trainer.steps) - bar.n)
            if best is not None and best is not kept:
                kept, members[name] = best, Saved.arrays_of(Learned(mode, best.network))
                bar.set_postfix_str(f"validation cost {best.validation_cost:.6g}", refresh=False)
                keep(so_far())

        training = Training(mode, trainer, run.reward, run.solver, run.seed, progress)
        training.run()
        progress(trainer.steps, training.best)
        history.modes[name], history.checkpoints[name] = mode, training.checkpoints

    if experiment.trainer is None:
        planner = make_planner(run.mode, experiment.context)
        planner.fit()
        members[""] = Saved.arrays_of(planner)
        return so_far(), history
    trainer, test = experiment.budgeted_trainer(), problem.split.test
    total = trainer.steps * (len(test) if experiment.per_instance else 1)
    with tqdm(
        total=total, desc=f"training {trainer.name}", unit=" steps", unit_scale=True, disable=not show, mininterval=0.5
    ) as bar:
        if experiment.per_instance:
            forecast = experiment.context.forecast()
            for row, name in enumerate(test.names):
                train_member(str(name), make_mode(run.mode, _around(experiment, row, forecast), run.model))
        else:
            train_member("", experiment.mode)
    return so_far(), history


def _around(experiment: Experiment, row: int, forecast: Arrays) -> Problem:
    """The problem of one test instance: its forecast, with drawn outcomes in place of the real one."""
    problem = experiment.problem
    instance, count = problem.split.test[row], TRAINING_DRAWS + VALIDATION_DRAWS
    rng = experiment.context.rng(instance.names[0])
    drawn = problem.forecaster.sample(forecast, instance.without_outcome(), problem.uncertain, count, rng)
    copies = instance[np.zeros(count, int)].replacing(outcome=drawn)
    return replace(problem, data=Split(copies[:TRAINING_DRAWS], copies[TRAINING_DRAWS:], instance))
