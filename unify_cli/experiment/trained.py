"""A trained policy, as a script or a notebook uses it."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from unify_cli.arrays import Arrays
from unify_cli.errors import InputError
from unify_cli.experiment.config import INCIDENTAL, Config, resolve_saved
from unify_cli.experiment.deciding import can_rebuild, rebuild
from unify_cli.experiment.experiment import Experiment, build
from unify_cli.experiment.fitting import History
from unify_cli.experiment.keys import Keys, flatten
from unify_cli.instances import Instances
from unify_cli.optimization.model import StageModel
from unify_cli.policies.deciding import Decider, with_inputs
from unify_cli.policies.saved import Saved
from unify_cli.problem import Problem
from unify_cli.simulation import Decide, Policy

# Scoring brings pandas and matplotlib, which deciding does not need. So the methods that score import it.
if TYPE_CHECKING:
    import pandas as pd

    from unify_cli.results.results import Results


class Trained(Policy):
    """What `train` and `load` return. It is a `Policy` too, so `evaluate` and `rollout` accept it."""

    def __init__(
        self,
        saved: Saved,
        config: Config,
        problem: Problem | None = None,
        changes: Keys | None = None,
        training: tuple[Experiment, History] | None = None,
    ) -> None:
        """`problem` is one made in Python, `changes` the keys given to `load`, and `training` what made the policy."""
        self.config = saved.config
        self._saved = saved
        self._resolved = config
        self._given = problem
        self._changes = changes or {}
        self._history = training[1] if training else None
        self._decider: Decider | None = None
        self._building = threading.Lock()
        if training is not None:
            self._experiment = training[0]
            self._built = training[0].problem
        if training is not None or not can_rebuild(saved, config):
            self._decider = Decider(saved, self._built, config.run.solver)

    @property
    def problem(self) -> Problem:
        """The problem with its split."""
        return self._experiment.problem

    def decide(self, instances: Instances, step: int = 0, state: Mapping[str, Any] | None = None) -> Arrays:
        """The controls at one step of each instance, and each state's next value where the stage gives it.

        Only what a policy may see is read: the known inputs, and the outcomes that have been seen by `step`.
        """
        with self._building:
            if self._decider is None:
                problem = rebuild(self._saved, self._resolved, instances)
                self._decider = Decider(self._saved, problem, self._resolved.run.solver)
        return self._decider.controls(self._decider.decide(instances, step, state))

    def evaluate(
        self, instances: Instances | None = None, policies: Mapping[str, Policy] | None = None, **keys: Any
    ) -> "pd.DataFrame":
        """The summary table of `results`."""
        return self.results(instances, policies, **keys).summary

    def results(
        self, instances: Instances | None = None, policies: Mapping[str, Policy] | None = None, **keys: Any
    ) -> "Results":
        """The policy and the baselines on the test instances, or on `instances` of your own.

        `policies` are further rows for the table, by name. The keys are those of `unify evaluate`.
        """
        from unify_cli.experiment.identity import Identity
        from unify_cli.experiment.scoring import score

        experiment = self._experiment_with(flatten(keys)) if keys else self._experiment
        if instances is not None:
            experiment = self._experiment_on(instances, experiment)
        for name, policy in (policies or {}).items():
            if name in (experiment.run.mode, *experiment.baselines, *experiment.references):
                raise InputError(f"{name} is a method of this table already. Give that policy another name.")
            if not isinstance(policy, Policy):
                raise InputError(f"policies[{name!r}] must be a Policy. env.policy(agent) makes one of an agent.")
        history = self._history if experiment.problem is self.problem else None
        with threadpool_limits(1):
            identity = Identity.of(experiment) if experiment.config.use_case else None
            results = score(experiment, identity, self._saved, history, others=policies)
            results.conclude()
        return results

    @property
    def learning_curve(self) -> "pd.DataFrame":
        """The validation cost at each check of this training."""
        from unify_cli.experiment.curves import learning_curve

        if self._history is None:
            raise InputError("A loaded policy has no learning curve. Its run's folder holds learning_curve.csv.")
        return learning_curve(self._history)

    def plots(self, **keys: Any) -> dict[str, Any]:
        """The plots of a run as matplotlib figures, by name. The keys are those of `results`."""
        from unify_cli.results.plots import drawn

        return {name: drawn(draw) for name, draw in self.results(**keys).figures.items()}

    def save(self, path: str | Path) -> None:
        """Write the policy alone, as one file."""
        self._saved.write(Path(path))

    def write(self, folder: str | Path) -> None:
        """Score the policy and write a run folder, as `unify train` does."""
        from unify_cli.experiment.runs import run_into

        trained = (self._saved, self._history) if self._history else None
        run_into(Path(folder).expanduser().resolve(), self._experiment, "Python", trained=trained)

    @property
    def may_fail(self) -> bool:  # type: ignore[override]
        """Whether a decision may break a constraint, as one of pure-rl may."""
        return self._policy.may_fail

    @property
    def chunk(self) -> int | None:  # type: ignore[override]
        """The episodes in one task of `evaluate`."""
        return self._policy.chunk

    @property
    def memoryless(self) -> bool:  # type: ignore[override]
        """Whether a decision depends on its view alone."""
        return self._policy.memoryless

    def start(self, model: StageModel, instances: Instances) -> Decide:
        """The function that decides a batch of steps of these instances."""
        return self._policy.start(model, instances)

    @cached_property
    def _built(self) -> Problem:
        return self._given or build(self._resolved)

    @cached_property
    def _experiment(self) -> Experiment:
        return Experiment(self._resolved, self._built, self._saved)

    @cached_property
    def _policy(self) -> Policy:
        return self._saved.policy(self._built, self._resolved.run.solver)

    def _experiment_with(self, keys: Keys) -> Experiment:
        """The experiment that scores the policy with these keys changed."""
        earlier = self._resolved
        kept = {key: getattr(earlier.run, key) for key in INCIDENTAL}
        config_dirs = earlier.use_case.config_dirs if earlier.use_case else ()
        config = resolve_saved(self._saved, kept | self._changes | keys, config_dirs)
        is_same = config.arguments == earlier.arguments
        return Experiment(config, self.problem if is_same else self._given or build(config), self._saved)

    def _experiment_on(self, instances: Instances, experiment: Experiment) -> Experiment:
        """The experiment with all of these as its test instances. The baselines still fit on the training ones."""
        problem = experiment.problem
        test = with_inputs(instances, problem.example.known, problem.example.outcome)
        seen = int(self._saved.seen.cover(instances).sum())
        notes = [f"The policy was trained or chosen on {seen} of these instances."] if seen else []
        problem = replace(problem, data=replace(problem.split, test=test), notes=problem.notes + notes)
        data = experiment.config.data.model_copy(update={"test_instances": None, "unrelated": True})
        config = replace(experiment.config, groups=experiment.config.groups | {"data": data})
        return Experiment(config, problem, self._saved)
