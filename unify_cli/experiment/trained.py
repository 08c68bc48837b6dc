"""A trained policy, as a script or notebook uses it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from unify_cli.arrays import Arrays
from unify_cli.errors import InputError
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.fitting import History
from unify_cli.experiment.request import Request
from unify_cli.instances import Instances
from unify_cli.optimization.highs import Status
from unify_cli.optimization.stage import NEXT
from unify_cli.policies.saved import Saved
from unify_cli.simulation import refuse

if TYPE_CHECKING:
    import pandas as pd

    from unify_cli.results.results import Results


class Trained:
    def __init__(self, experiment: Experiment, saved: Saved, history: History | None = None) -> None:
        self.problem, self.config = experiment.problem, saved.config
        self._experiment, self._saved, self._history = experiment, saved, history
        self._policy = saved.policy(self.problem, experiment.run.solver)
        self._model = self.problem.model(experiment.run.solver)

    def evaluate(self, **overrides: Any) -> "pd.DataFrame":
        """The summary table on the test instances. Takes the keys of `unify evaluate`."""
        return self.results(**overrides).summary

    def results(self, **overrides: Any) -> "Results":
        """The summary, with each instance's cost and every other table and figure of a run."""
        from unify_cli.experiment.evaluation import score  # brings pandas, which deciding does not need

        experiment, request = self._experiment, self._experiment.request
        if overrides:
            config = self.config | {"cache": request.run.cache, "cache_dir": request.run.cache_dir}
            folders = [request.use_case.folder] if request.use_case else []
            experiment = Experiment(
                Request.of_saved(replace(self._saved, config=config), overrides, folders, request.given)
            )
        with threadpool_limits(1):
            return score(experiment, self._saved, None if overrides else self._history)

    def save(self, path: str | Path) -> None:
        self._saved.write(Path(path))

    def decide(self, instances: Instances, step: int = 0, state: Mapping[str, Any] | None = None) -> Arrays:
        """The controls at one step of each instance, and each state's next value where the stage gives it.

        Only what a policy may see is read: the known inputs, and revealed outcomes up to `step`.
        """
        problem, count, train = self.problem, len(instances), self.problem.split.train
        revealed = {name: train.outcome[name] for name in problem.revealed}
        for side, expected, given in (
            ("known", train.known, instances.known),
            ("outcome", revealed, instances.outcome),
        ):
            for name, values in expected.items():
                if name not in given or given[name].shape[2:] != values.shape[2:]:
                    raise InputError(f"The instances need {name} in `{side}`, with values of shape {values.shape[2:]}.")
        if not 0 <= step < instances.lengths.min():
            raise InputError(f"step={step} is outside the instances' {instances.lengths.min()} steps.")
        states = problem.initial_state(count)
        for name, value in (state or {}).items():
            if name not in states:
                raise InputError(f"{name} is not a state. The states are: {', '.join(states)}.")
            states[name][...] = value
        instances = instances.replacing(known={name: instances.known[name] for name in train.known})
        view = problem.view(instances, np.arange(count), np.full(count, step), states)
        problem.cover(problem.stage_inputs(view))
        if self._model.guided is not problem.guided:
            self._model = problem.model(self._model.limits)
        decision = self._policy.start(self._model, instances.without_outcome())(view)
        if decision.cost is None and not problem.hidden and decision.status.max() <= Status.UNPROVED:
            decision = self._model.settle(problem.stage_inputs(view), decision.values)
        if decision.status.max() > Status.UNPROVED:
            refuse(problem, instances, view, decision.status, decision.virtual)
        # With hidden outcomes, all but the controls would describe the virtual scenario.
        names = problem.plain.controls if problem.hidden else decision.values
        return {name.removeprefix(NEXT): decision.values[name] for name in names}
