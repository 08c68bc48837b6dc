"""Step 2, build: the problem of a config, with its trainer and its baselines."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.config import INCIDENTAL, MOST_SCENARIOS, Config, resolve
from unify_cli.experiment.keys import flatten
from unify_cli.experiment.methods import BASELINES, SLOW_BASELINES, default_baselines, default_trainer
from unify_cli.instances import Instances
from unify_cli.policies.context import Context
from unify_cli.policies.learned import Mode
from unify_cli.policies.planning import make_planner
from unify_cli.policies.saved import LEARNED_MODES, Saved, make_mode
from unify_cli.problem import Problem
from unify_cli.seen import Seen, without_seen
from unify_cli.settings import choose, defaults_from_files, parse
from unify_cli.simulation import Policy
from unify_cli.split import Split
from unify_cli.training.registry import TRAINERS
from unify_cli.training.trainer import Trainer

REBUILT_SECONDS = 60  # that default training should spend on a stage that is rebuilt for each solve
FEWEST_STEPS = 500


def prepare(
    keys: Mapping[str, Any],
    config_dirs: Sequence[Path] = (),
    problem: Problem | None = None,
    built: Problem | None = None,
) -> "Experiment":
    """The experiment that trains with these keys: on this Problem, or else on the use case that they name.

    `built` is what that use case has built already for these keys.
    """
    keys = flatten(keys) if problem is None else flatten(keys) | {"use_case": None}
    config = resolve(keys, config_dirs)
    experiment = Experiment(config, problem or built or build(config))
    if experiment.trainer is None or "name" in config.trainer:
        return experiment
    # The problem's structure chose the trainer, and some defaults depend on that choice.
    chosen = resolve(keys, config_dirs, experiment.trainer.name)
    if chosen.arguments != config.arguments:
        return Experiment(chosen, problem or build(chosen))
    final = Experiment(chosen, experiment.problem)
    if chosen.run.model == config.run.model:
        final.mode = experiment.mode
    return final


def build(config: Config) -> Problem:
    """Call the use case's `build`, which reads its data."""
    assert config.use_case is not None
    problem = config.use_case.call("build", config.arguments)
    if not isinstance(problem, Problem):
        raise InputError(f"The use case's build function must return a Problem, not {type(problem).__name__}.")
    return problem


class Experiment:
    """A config and its problem. The mode, the trainer and the baselines are made when first asked for."""

    def __init__(self, config: Config, problem: Problem, saved: Saved | None = None) -> None:
        """`saved` is the policy to score, where none is trained."""
        self.config = config
        self.run = config.run
        self.saved = saved
        self.start = Saved.read(self.run.start_from) if self.run.start_from and saved is None else None
        earlier = saved or self.start
        self.seen_before = earlier.seen if earlier else Seen()
        self.problem = _with_split(problem, config, self.seen_before)
        self.left_out: list[str] = []  # why default baselines do not apply
        self.per_instance = config.data.split == "per-instance"
        if self.per_instance and (self.problem.carries_over or self.run.mode not in LEARNED_MODES):
            raise InputError("data.split=per-instance needs a learned mode, and instances that do not carry over.")

    def check(self) -> "Experiment":
        """Raise whatever can be known to go wrong, before any work."""
        if self.saved is not None:
            self.saved.policy(self.problem)  # refuses a change that it cannot serve
        elif self.trainer is None:
            make_planner(self.run.mode, self.context)
        if self.start is not None and (self.trainer is None or self.per_instance):
            raise InputError("start_from needs a learned mode, with one policy for all instances.")
        if self.run.tensorboard and find_spec("tensorboard") is None:
            raise InputError('tensorboard needs its package. Install it with `pip install "unify-cli[tensorboard]"`.')
        self.baselines  # noqa: B018 (making them refuses one that was listed and does not apply)
        return self

    @property
    def context(self) -> Context:
        """What the planning modes and the baselines are built from."""
        run = self.run
        return Context(self.problem, run.solver, run.seed, run.scenarios, run.tuning, run.sddp)

    @cached_property
    def mode(self) -> Mode:
        """How the learner meets the problem. A policy that goes on keeps the scaling that its weights expect."""
        if self.start is not None:
            return self.start.learned(self.problem).mode
        return make_mode(self.run.mode, self.problem, self.run.model)

    @cached_property
    def trainer(self) -> Trainer | None:
        """None for the modes that plan. They ignore the trainer, so that one sweep can hold both kinds."""
        keys = self.config.trainer
        trainers = {**TRAINERS, **self.problem.trainers}
        if self.run.mode not in LEARNED_MODES:
            parse(choose("trainer", keys.get("name", "es"), trainers), keys, "trainer")  # a typo is still an error
            return None
        name = keys.get("name") or default_trainer(self.mode, trainers)
        trainer = parse(choose("trainer", name, trainers), keys | {"name": name}, "trainer")
        if reason := trainer.refusal(self.mode):
            raise Unsupported(f"trainer={name} cannot train mode={self.run.mode} here: {reason}.")
        return trainer

    def budgeted_trainer(self) -> Trainer:
        """The trainer, with its steps multiplied by `budget`."""
        assert self.trainer is not None
        steps = self.affordable_steps or self.trainer.steps
        return self.trainer.model_copy(update={"steps": math.ceil(steps * self.run.budget)})

    @cached_property
    def affordable_steps(self) -> int | None:
        """Fewer steps than the trainer's default, where the stage is rebuilt for each solve and nobody chose them."""
        trainer, stage = self.trainer, self.problem.guided
        if trainer is None or stage.general is not None or "trainer.steps" in self.config.given:
            return None
        # Rounded to one digit, so that the timing's noise seldom changes the run.
        affordable = int(float(f"{REBUILT_SECONDS / stage.seconds_to_rebuild():.1g}"))
        is_default = trainer.steps == defaults_from_files(type(trainer)).get("steps")
        return max(affordable, FEWEST_STEPS) if is_default and affordable < trainer.steps else None

    @cached_property
    def baselines(self) -> dict[str, Policy]:
        """Those that are shown. One that the user named must apply; a default is left out where it does not."""
        if self.run.baselines is None:
            return self._applicable(default_baselines(self.problem), reasons=[])
        if "baselines" not in self.config.given:
            return self._applicable(self.run.baselines, self.left_out)
        return {name: self.baseline(name) for name in self.run.baselines if name != self.run.mode}

    @cached_property
    def references(self) -> dict[str, Policy]:
        """Those that gaps and the like are measured against, where they are not shown."""
        needed = [] if self.run.baselines == [] else ["oracle", *self.problem.references]
        return self._applicable([name for name in needed if name not in self.baselines], reasons=[])

    def baseline(self, name: str) -> Policy:
        """The baseline of this name. `pto-K` and `saa-K` plan on K scenarios."""
        # The data's seed, not the trainer's: every seed of a sweep meets the same baselines.
        context = replace(self.context, seed=self.config.data.seed)
        kind, _, count = name.rpartition("-")
        if kind in ("pto", "saa") and count.isdecimal():
            if not 1 <= float(count) <= MOST_SCENARIOS:
                raise InputError(f"The baseline {name} needs from 1 to {MOST_SCENARIOS:,} scenarios.")
            name, context = kind, replace(context, scenarios=int(count))
        return choose("baselines", name, {**BASELINES, **self.problem.baselines})(context)

    def seconds_for(self, baseline: str) -> float | None:
        """The time that this baseline gets for the test instances, or None if it is scored on them all."""
        given = self.config.given
        wants_all = "baselines" in given and baseline in self.baselines and "baseline_seconds" not in given
        if wants_all or self.problem.one_stage or baseline.partition("-")[0] not in SLOW_BASELINES:
            return None
        return self.run.baseline_seconds

    def settings(self) -> dict[str, Any]:
        """Every key that bears on the results, with the trainer and the baselines as they were chosen."""
        settings = {key: value for key, value in self.config.nested().items() if key not in INCIDENTAL}
        if self.saved is None:
            settings["trainer"] = self.trainer.model_dump() if self.trainer else {}
        return settings | {"baselines": list(self.baselines)}

    def _applicable(self, names: Sequence[str], reasons: list[str]) -> dict[str, Policy]:
        found = {}
        for name in names:
            try:
                if name != self.run.mode:
                    found[name] = self.baseline(name)
            except Unsupported as reason:
                reasons.append(f"Left out: {reason}")
        return found


def as_json(values: Any) -> Any:
    """The values as plain lists, numbers and text."""
    return json.loads(json.dumps(values, default=str))


def _with_split(problem: Problem, config: Config, seen: Seen) -> Problem:
    """The problem split by the `data` keys, with no test instance that was `seen` in training."""
    data = config.data
    split = Split.of(problem.data, data) if isinstance(problem.data, Instances) else problem.data
    split, notes = without_seen(split, Seen() if data.unrelated else seen)
    if data.test_instances is not None and data.test_instances < len(split.test):
        split = replace(split, test=split.test[: data.test_instances])
    return problem if split is problem.data else replace(problem, data=split, notes=problem.notes + notes)
