"""The search of `unify tune`: trials that train with drawn settings, and are judged on validation data alone.

Optuna draws each trial's settings with the tree-structured Parzen estimator (Bergstra, Bardenet, Bengio and Kégl,
"Algorithms for hyper-parameter optimization", 2011). It prunes by asynchronous successive halving (Li and others,
"A system for massively parallel hyperparameter tuning", 2020): at two shares of its budget, a trial goes on
only if its best validation cost so far is among the best third of those that got as far.

The study is a journal file in the output folder. Every worker reads and appends to it, and a later call goes on
from it.
"""

import math
import time
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import optuna
import pandas as pd
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState
from threadpoolctl import threadpool_limits

from unify_cli.errors import InputError
from unify_cli.experiment.config import resolve
from unify_cli.experiment.experiment import Experiment, prepare
from unify_cli.experiment.fitting import fit
from unify_cli.experiment.identity import Identity
from unify_cli.experiment.keys import Keys
from unify_cli.experiment.scoring import validation_figures
from unify_cli.experiment.space import Space, keys_of
from unify_cli.problem import Problem
from unify_cli.training.trainer import Checkpoint
from unify_cli.training.watching import with_tensorboard

JOURNAL = "trials.journal"
RANDOM_TRIALS = 6  # before the estimator takes over
FIRST_RUNG = 8  # percent of a trial's budget; the next is at 24
LAST_PRUNING = 50  # percent: later, stopping saves little, and near the end chance decides who is ahead
KEPT_AT_A_RUNG = 3  # one in so many

# The problem that this process built last. Trials with the same data keep it, with its split and compiled stage.
_last_built: list[tuple[object, Problem]] = []


class OtherTask(InputError):
    """A searched key changes what the cost is measured on."""


@dataclass(frozen=True)
class Search:
    """What a worker needs to run trials."""

    keys: Keys  # those that every trial has
    space: Space
    folder: Path
    task: str  # the hash that every trial must have, so that their costs can be compared
    seed: int
    prune: bool
    config_dirs: Sequence[Path]
    call: uuid.UUID = field(default_factory=uuid.uuid4)  # tells this call's problems from an earlier one's

    def study(self, draw: int = 0) -> optuna.Study:
        """The study in the folder. `draw` numbers the call, so that each has random numbers of its own."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = str(self.folder / JOURNAL)
        # A lock that a killed worker left is broken after the grace period.
        storage = JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal, grace_period=5)))
        halving = optuna.pruners.SuccessiveHalvingPruner(FIRST_RUNG, KEPT_AT_A_RUNG)
        pruner = halving if self.prune else optuna.pruners.NopPruner()
        sampler = self.sampler((self.seed * 100_003 + draw) % 2**32)
        return optuna.create_study(
            storage=storage, sampler=sampler, pruner=pruner, study_name="tune", load_if_exists=True
        )

    def sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        """What draws the settings. It keeps away from those that other workers are trying."""
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS, multivariate=True, constant_liar=True, seed=seed
            )

    def run_trial(self, draw: int) -> FrozenTrial:
        """Draw settings, train with them, and record what became of that."""
        study = self.study(draw)
        trial = study.ask(self.space)
        started = time.process_time()
        cost, state = None, TrialState.COMPLETE
        try:
            with threadpool_limits(1):
                cost = self._train(trial)
        except optuna.TrialPruned:
            state = TrialState.PRUNED
        except OtherTask:
            raise
        except InputError as error:  # these settings diverge, or are refused: the estimator should avoid them
            trial.set_user_attr("error", " ".join(str(error).split()))
            cost = math.inf
        trial.set_user_attr("seconds", time.process_time() - started)
        study.tell(trial, cost, state)
        return study.trials[trial.number]

    def experiment(self, drawn: Keys) -> Experiment:
        """The experiment with these searched keys."""
        keys = self.keys | drawn
        config = resolve(keys, self.config_dirs)
        arguments = self.call, config.arguments
        built = [problem for earlier, problem in _last_built if earlier == arguments]
        experiment = prepare(keys, self.config_dirs, built=built[0] if built else None)
        if not built or experiment.config.arguments != config.arguments:
            if Identity.of(experiment).task != self.task:
                raise OtherTask(
                    f"With {describe(drawn)} the problem or its instances change, so the trials' costs cannot be "
                    "compared. To try such keys, use `unify train -m`."
                )
            _last_built[:] = [((self.call, experiment.config.arguments), experiment.problem)]
        return experiment

    def _train(self, trial: optuna.Trial) -> float:
        """The best validation cost on the trial's learning curve."""
        experiment = self.experiment(keys_of(trial.params, self.space))
        if experiment.trainer is None:
            return validation_figures(experiment, *fit(experiment))["cost"]
        budget = experiment.budgeted_trainer().steps
        best, reported = math.inf, -1

        def watch(checkpoint: Checkpoint) -> None:
            nonlocal best, reported
            if checkpoint.failure_rate == 0:
                best = min(best, checkpoint.validation_cost)
            percent = min(100 * checkpoint.steps // budget, 100)
            if percent > reported:
                reported = percent
                # Trials that have not yet beaten their common start are told apart by where they are now.
                behind = checkpoint.validation_cost - best if checkpoint.failure_rate == 0 else 0.0
                trial.report(best + 1e-9 * behind, percent)
                if percent <= LAST_PRUNING and trial.should_prune():
                    raise optuna.TrialPruned

        usual = self.folder / "tensorboard"
        asked = experiment.run.tensorboard
        logs = (asked if isinstance(asked, Path) else usual) / f"trial-{trial.number}"
        with with_tensorboard(bool(asked), lambda: logs, watch) as watching:
            fit(experiment, watch=watching)
        return best

    def requeue_interrupted(self) -> None:
        """Trials that were running when an earlier call was killed are tried again, with the same settings."""
        study = self.study()
        for trial in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(trial.number, state=TrialState.FAIL)
            if trial.params.keys() == self.space.keys():
                study.enqueue_trial(trial.params)

    def table(self) -> pd.DataFrame:
        """A row for each trial that has ended."""
        ended = self.study().get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
        columns = ["trial", "status", "validation_cost", "budget_used", "seconds", *self.space, "error"]
        return pd.DataFrame([self.row(trial) for trial in ended], columns=columns)

    def row(self, trial: FrozenTrial) -> dict[str, object]:
        """What became of one trial."""
        has_cost = trial.value is not None and math.isfinite(trial.value)
        is_pruned = trial.state == TrialState.PRUNED
        status = "pruned" if is_pruned else "finished" if has_cost else "failed"
        unexplained = "Every checkpoint broke a constraint." if status == "failed" else ""
        drawn = keys_of(trial.params, self.space)
        return {
            "trial": trial.number,
            "status": status,
            "validation_cost": trial.value if has_cost else math.nan,
            "budget_used": 1.0 if status == "finished" else (trial.last_step or 0) / 100,
            "seconds": trial.user_attrs.get("seconds"),
            **{key: str(value) if isinstance(value, list | dict) else value for key, value in drawn.items()},
            "error": trial.user_attrs.get("error", unexplained),
        }


def describe(keys: Keys) -> str:
    """Keys as they are typed on the command line."""
    words = {key: f"{value:.4g}" if isinstance(value, float) else str(value) for key, value in keys.items()}
    return " ".join(f"{key}={word.replace(', ', ',')}" for key, word in words.items())
