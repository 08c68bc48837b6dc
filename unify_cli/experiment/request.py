"""What the user asks for: the typed config, before any data is read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from unify_cli.errors import InputError
from unify_cli.experiment.config import Run, apply_rules, flatten, overridden
from unify_cli.experiment.use_case import RESERVED, UseCase
from unify_cli.instances import Instances
from unify_cli.policies.saved import Saved
from unify_cli.problem import Problem
from unify_cli.seen import Seen, without_seen
from unify_cli.settings import Settings, parse
from unify_cli.split import Data, Split


class Request:
    def __init__(
        self, keys: Mapping[str, Any], config_dirs: Sequence[Path] = (), problem: Problem | None = None
    ) -> None:
        own = {f"use_case.{key}" for key in RESERVED if key != "name"}  # only the use case's file sets these
        self.keys = {key: value for key, value in flatten(keys).items() if key not in own}
        self.label_keys = self.keys  # what tells this run from others in a report
        self.asks_for_baselines = "baselines" in self.keys
        self.given = problem
        self.seen = Seen()
        self.use_case = None if problem else UseCase.find(self.keys.get("use_case.name", "ems"), config_dirs)
        config = apply_rules(self.keys, self.use_case.spec.get("rules", []) if self.use_case else [])
        self.run = parse(Run, config)
        self.options: Settings = Settings()
        self.groups: dict[str, Settings] = {}
        if self.use_case:
            self.options, self.groups = self.use_case.options({"use_case": {}} | config)
        elif self.run.plant or self.run.use_case.keys() - {"name"}:
            raise InputError("A Problem is built already, so it takes no plant or use_case keys.")
        else:
            self.groups = {"data": parse(Data, self.run.data, "data")}

    @staticmethod
    def of_saved(
        saved: Saved, overrides: Mapping[str, Any], config_dirs: Sequence[Path], problem: Problem | None = None
    ) -> "Request":
        request = Request(overridden(saved.config, overrides), config_dirs, problem)
        request.asks_for_baselines, request.seen = "baselines" in overrides, saved.seen
        request.label_keys = saved.request | flatten(overrides)
        return request

    @property
    def data(self) -> Data:
        return cast(Data, self.groups["data"])

    def build(self) -> Problem:
        problem = self.given if self.use_case is None else self.use_case.call("build", dict(self.options) | self.groups)
        if not isinstance(problem, Problem):
            raise InputError(f"The use case's build function must return a Problem, not {type(problem).__name__}.")
        split = Split.of(problem.data, self.data) if isinstance(problem.data, Instances) else problem.split
        split, notes = without_seen(split, self.seen)
        if self.data.test_instances is not None:
            split = replace(split, test=split.test[: self.data.test_instances])
        return problem if split is problem.split else replace(problem, data=split, notes=problem.notes + notes)
