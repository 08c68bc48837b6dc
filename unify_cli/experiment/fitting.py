"""Step 3, train: one policy for all instances, or one for each."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from tqdm import tqdm

from unify_cli.arrays import Arrays
from unify_cli.experiment.experiment import Experiment, as_json
from unify_cli.policies.learned import Learned, Mode
from unify_cli.policies.planning import make_planner
from unify_cli.policies.saved import PerInstance, Saved, make_mode
from unify_cli.problem import Problem
from unify_cli.seen import Seen
from unify_cli.simulation import Policy
from unify_cli.split import Split
from unify_cli.training.trainer import Checkpoint, Stop, Training
from unify_cli.training.watching import Watch

# Realisations of one instance, in the per-instance protocol.
TRAINING_DRAWS = 100
VALIDATION_DRAWS = 10


@dataclass
class History:
    """How each policy was trained. One that serves all instances has the name ""."""

    trainings: dict[str, Training] = field(default_factory=dict)

    def best_until(self, index: int) -> Policy:
        """The policy that training would have left, had it stopped at this checkpoint."""
        members: dict[str, Policy] = {}
        for name, training in self.trainings.items():
            kept = [checkpoint for checkpoint in training.checkpoints[: index + 1] if checkpoint.kept]
            best = kept[-1] if kept else training.checkpoints[0]
            members[name] = Learned(training.mode, best.network)
        return members.get("") or PerInstance(members)


def fit(
    experiment: Experiment, show: bool = False, keep: Callable[[Saved], None] | None = None, watch: Watch | None = None
) -> tuple[Saved, History]:
    """Train. `keep` gets each better policy as it is found, so that an interrupted run still has its best."""
    started = time.process_time()
    problem, run = experiment.problem, experiment.run
    saved = _untrained(experiment)
    history = History()

    def so_far() -> Saved:
        return replace(saved, train_seconds=time.process_time() - started)

    def train_member(name: str, mode: Mode) -> None:
        steps_before = bar.n
        watched = 0
        kept = None

        def progress(steps: int, best: Checkpoint | None) -> None:
            nonlocal kept, watched
            bar.update(steps_before + min(steps, trainer.steps) - bar.n)
            if best is not None and best is not kept:
                kept = best
                saved.members[name] = Saved.arrays_of(Learned(mode, best.network))
                bar.set_postfix_str(f"validation cost {best.validation_cost:.6g}", refresh=False)
                if keep is not None:
                    keep(so_far())
            while watch is not None and watched < len(training.checkpoints):
                watched += 1
                if watch(training.checkpoints[watched - 1]) is False:
                    raise Stop

        start = experiment.start.learned(problem).network if experiment.start else None
        training = Training(mode, trainer, run.reward, run.solver, run.seed, progress, risk=run.risk, start=start)
        training.run()
        with suppress(Stop):
            progress(trainer.steps, training.best)
        history.trainings[name] = training

    if experiment.trainer is None:
        planner = make_planner(run.mode, experiment.context)
        planner.fit()
        saved.members[""] = Saved.arrays_of(planner)
        return so_far(), history

    trainer, test = experiment.budgeted_trainer(), problem.split.test
    if problem.guided.general is None:
        fitted = " to suit its speed; trainer.steps sets another number" if experiment.affordable_steps else ""
        print(
            f"The stage is rebuilt for every solve, because {problem.guided.reason}. "
            f"Training takes {trainer.steps:,} steps{fitted}.",
            file=sys.stderr,
        )
    total = trainer.steps * (len(test) if experiment.per_instance else 1)
    title = f"training {trainer.name}"
    with tqdm(total=total, desc=title, unit=" steps", unit_scale=True, disable=not show, mininterval=0.5) as bar:
        if experiment.per_instance:
            forecast = experiment.context.forecast()
            for row, name in enumerate(test.names):
                train_member(str(name), make_mode(run.mode, _around(experiment, row, forecast), run.model))
        else:
            train_member("", experiment.mode)
    return so_far(), history


def _untrained(experiment: Experiment) -> Saved:
    """All that is saved with the policy, but its weights."""
    problem = experiment.problem
    seen = Seen() if experiment.per_instance else Seen.in_training(problem.split)
    return Saved(
        config=as_json(experiment.settings()),
        layout=Saved.layout_of(problem, experiment.run.mode),
        facts=dict(problem.facts),
        members={},
        train_seconds=0.0,
        request=as_json(experiment.config.given),
        seen=seen | experiment.seen_before,
        inputs=Saved.inputs_of(problem),
    )


def _around(experiment: Experiment, row: int, forecast: Arrays) -> Problem:
    """The problem of one test instance: its forecast, with drawn outcomes in place of the real one."""
    problem = experiment.problem
    instance = problem.split.test[row]
    count = TRAINING_DRAWS + VALIDATION_DRAWS
    rng = experiment.context.rng(instance.names[0])
    drawn = problem.forecaster.sample(forecast, instance.without_outcome(), problem.uncertain, count, rng)
    copies = instance[np.zeros(count, int)].replacing(outcome=drawn)
    return replace(problem, data=Split(copies[:TRAINING_DRAWS], copies[TRAINING_DRAWS:], instance))
