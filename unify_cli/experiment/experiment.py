"""A request, checked and resolved: the problem, the trainer and the baselines, ready to run."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from unify_cli.arrays import digest
from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.config import INCIDENTAL, MOST_SCENARIOS, flatten
from unify_cli.experiment.request import Request
from unify_cli.policies.context import Context
from unify_cli.policies.learned import Mode
from unify_cli.policies.oracle import Oracle
from unify_cli.policies.planning import make_planner
from unify_cli.policies.saved import LEARNED_MODES, make_mode
from unify_cli.policies.simple import Constant, Myopic
from unify_cli.policies.tuning import Tuning
from unify_cli.settings import choose, parse
from unify_cli.simulation import Policy
from unify_cli.training.registry import TRAINERS
from unify_cli.training.trainer import Trainer

BASELINES: dict[str, Callable[[Context], Policy]] = {
    "oracle": Oracle,
    "myopic": Myopic,
    "constant": Constant,
    "tuning": Tuning,
    "pto": partial(make_planner, "pto"),
    "saa": partial(make_planner, "saa"),
}


class Experiment:
    def __init__(self, request: Request) -> None:
        self.request, self.run = request, request.run
        self.problem = request.build()
        self.context = Context(self.problem, self.run.solver, self.run.seed, self.run.scenarios, self.run.tuning)
        self.left_out: list[str] = []  # why default baselines do not apply
        self.per_instance = request.data.split == "per-instance"
        if self.per_instance and (self.problem.carries_over or self.run.mode not in LEARNED_MODES):
            raise InputError("data.split=per-instance needs a learned mode, and instances that do not carry over.")

    def check(self) -> "Experiment":
        """Raise whatever can be known to go wrong, before any work."""
        if self.trainer is None:
            make_planner(self.run.mode, self.context)
        self.baselines  # noqa: B018
        return self

    @cached_property
    def mode(self) -> Mode:
        return make_mode(self.run.mode, self.problem, self.run.model)

    @cached_property
    def trainer(self) -> Trainer | None:
        """None for the modes that plan. They ignore the trainer, so that one sweep can hold both kinds."""
        keys, trainers = self.run.trainer, {**TRAINERS, **self.problem.trainers}
        if self.run.mode not in LEARNED_MODES:
            if keys:
                parse(choose("trainer", keys.get("name", "es"), trainers), keys, "trainer")
            return None
        preferred = ("duals", "nudge", "perturb", "es") if self.problem.one_stage else ("es",)
        name = keys.get("name") or next((n for n in preferred if trainers[n]().refusal(self.mode) is None), "es")
        trainer = parse(choose("trainer", name, trainers), keys, "trainer")
        if reason := trainer.refusal(self.mode):
            raise Unsupported(f"trainer={name} cannot train mode={self.run.mode} here: {reason}.")
        return trainer

    def budgeted_trainer(self) -> Trainer:
        assert self.trainer is not None
        return self.trainer.model_copy(update={"steps": math.ceil(self.trainer.steps * self.run.budget)})

    @cached_property
    def baselines(self) -> dict[str, Policy]:
        """Those that are shown."""
        names = [name for name in self.run.baselines or () if name != self.run.mode]
        if self.run.baselines is None:
            return self._applicable(("oracle", "myopic", "pto"), [])
        if self.request.asks_for_baselines:
            return {name: self.baseline(name) for name in names}
        return self._applicable(names, self.left_out)

    @cached_property
    def references(self) -> dict[str, Policy]:
        """Those that gaps and the like are measured against, where they are not shown."""
        needed = ("oracle", *self.problem.references) if self.run.baselines != [] else ()
        return self._applicable([name for name in needed if name not in self.baselines], [])

    def baseline(self, name: str) -> Policy:
        # The data's seed, not the trainer's: every seed of a sweep meets the same baselines.
        context = replace(self.context, seed=self.request.data.seed)
        kind, _, count = name.rpartition("-")
        if kind in ("pto", "saa") and count.isdecimal():
            if not 1 <= float(count) <= MOST_SCENARIOS:
                raise InputError(f"The baseline {name} needs from 1 to {MOST_SCENARIOS:,} scenarios.")
            name, context = kind, replace(context, scenarios=int(count))
        return choose("baselines", name, {**BASELINES, **self.problem.baselines})(context)

    def _applicable(self, names: Sequence[str], reasons: list[str]) -> dict[str, Policy]:
        found = {}
        for name in (name for name in names if name != self.run.mode):
            try:
                found[name] = self.baseline(name)
            except Unsupported as reason:
                reasons.append(f"Left out: {reason}")
        return found

    def config(self, trainer: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Every key that bears on the results, as JSON."""
        return json.loads(json.dumps(self._config(trainer), default=str))

    def _config(self, trainer: Mapping[str, Any] | None = None) -> dict[str, Any]:
        request = self.request
        config = {
            "use_case": {"name": request.use_case.name if request.use_case else None, **request.options.model_dump()}
        }
        config |= self.run.model_dump(exclude={*INCIDENTAL, "use_case", "data", "plant", "trainer"})
        config |= {name: group.model_dump() for name, group in request.groups.items()}
        if trainer is None:
            trainer = self.trainer.model_dump() if self.trainer else {}
        return config | {"trainer": dict(trainer), "baselines": list(self.baselines)}

    @cached_property
    def data_hash(self) -> str:
        return digest(self.problem.split.fingerprint(), json.dumps(self.problem.facts, sort_keys=True))

    @property
    def model_hash(self) -> str | None:
        return self.request.use_case.source_hash if self.request.use_case else None

    def identity(self, *ignored: str, trainer: Mapping[str, Any] | None = None) -> str:
        """A hash of the config, the data and the user's code. Files count by what they hold, not by where they are."""
        keys = flatten({name: value for name, value in self._config(trainer).items() if name not in ignored})
        given = sorted((key, value) for key, value in keys.items() if not isinstance(value, Path))
        return digest(given, self.data_hash, *filter(None, [self.model_hash]))

    @cached_property
    def task_hash(self) -> str:
        """Equal for runs whose costs can be compared, whatever their policies observe."""
        problem, program = self.problem, self.problem.plain.program
        parts = [
            values
            for part in (problem.split.validation, problem.split.test)
            for name, values in (part.known | part.outcome).items()
            if name in problem.inputs
        ]
        model = program.fingerprint() if program and not problem.cost else (self.request.options, self.model_hash)
        return digest(*parts, model, problem.carries_over, [(s.initial, s.worth) for s in problem.state.values()])
