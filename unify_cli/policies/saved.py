"""A trained policy as plain arrays and JSON: weights and scaling together, and nothing that can run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from unify_cli import storage
from unify_cli.arrays import Arrays, digest
from unify_cli.errors import InputError
from unify_cli.instances import Instances
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import StageModel
from unify_cli.policies.all_at_once import AllAtOnce
from unify_cli.policies.context import Context
from unify_cli.policies.direct import PureRl, SafetyLayer
from unify_cli.policies.learned import Learned, Mode
from unify_cli.policies.network import ModelSettings, load_network
from unify_cli.policies.planning import Planner, make_planner
from unify_cli.policies.sequential import Sequential
from unify_cli.problem import Problem
from unify_cli.settings import parse
from unify_cli.simulation import Decide, Policy

FORMAT = 1
LEARNED_MODES = {mode.name: mode for mode in (Sequential, AllAtOnce, SafetyLayer, PureRl)}


def make_mode(name: str, problem: Problem, settings: ModelSettings, fitted: Arrays | None = None) -> Mode:
    # With one stage nothing arrives during the episode, so the two are the same policy.
    kind = Sequential if name == "all-at-once" and problem.one_stage else LEARNED_MODES[name]
    return kind(problem, settings, fitted)


class PerInstance(Policy):
    """The paper's protocol: each instance has a policy of its own."""

    chunk = 1

    def __init__(self, members: dict[str, Policy]) -> None:
        self.members = members
        self.may_fail = any(member.may_fail for member in members.values())

    def start(self, model: StageModel, instances: Instances) -> Decide:
        if instances.names[0] not in self.members:
            raise InputError(f"This run trained one policy per instance, and none for {instances.names[0]}.")
        return self.members[instances.names[0]].start(model, instances)


@dataclass(frozen=True)
class Saved:
    config: dict[str, Any]  # resolved, as in the run's config.yaml
    layout: dict[str, Any]
    facts: dict[str, Any]
    members: dict[str, Arrays]  # by instance, or one under "" for all
    train_seconds: float
    request: dict[str, Any] = field(default_factory=dict)  # the keys that were given
    seen: list[int] = field(default_factory=list)  # marks of the instances that it was trained or chosen on

    @staticmethod
    def arrays_of(policy: Learned | Planner) -> Arrays:
        if isinstance(policy, Planner):
            return policy.fitted
        return policy.mode.fitted | {f"network:{name}": values for name, values in policy.network.arrays().items()}

    @staticmethod
    def layout_of(problem: Problem, mode: str) -> dict[str, Any]:
        """What a policy of this mode relies on, as JSON."""
        shapes = {}
        if mode in ("sequential", "all-at-once"):
            shapes = problem.virtual_layout.shapes
        elif mode in LEARNED_MODES:
            shapes = {name: problem.plain.example.outputs.shapes[name] for name in problem.plain.controls}
        steps = {"steps": problem.slots} if mode in ("all-at-once", "saa") else {}
        return {**problem.layout, **steps, "outputs": {name: list(shape) for name, shape in shapes.items()}}

    @property
    def limits(self) -> Limits:
        return parse(Limits, self.config["solver"], "solver")

    def policy(self, problem: Problem, limits: Limits | None = None) -> Policy:
        """The policy, deciding for this problem."""
        mode = self.config["mode"]
        for name, value in self.layout_of(problem, mode).items():
            if self.layout.get(name) != value:
                trained, given = (str(part)[:200] for part in (self.layout.get(name), value))
                raise InputError(
                    f"The policy cannot serve this change of {name}: it was trained with {trained}, "
                    f"not {given}. Train again."
                )
        members = {name: self._member(problem, limits or self.limits, arrays) for name, arrays in self.members.items()}
        return members[""] if "" in members else PerInstance(members)

    def _member(self, problem: Problem, limits: Limits, arrays: Arrays) -> Policy:
        mode = self.config["mode"]
        if mode not in LEARNED_MODES:
            return make_planner(mode, Context(problem, limits, self.config["seed"], self.config["scenarios"]), arrays)
        learned = make_mode(mode, problem, parse(ModelSettings, self.config["model"], "model"), arrays)
        weights = {name.removeprefix("network:"): values for name, values in arrays.items()}
        return Learned(learned, load_network(weights, problem.network, learned.layer_sizes))

    def write(self, path: Path) -> None:
        header = vars(self) | {"members": list(self.members), "format": FORMAT}
        arrays = {
            f"{i}/{name}": values for i, member in enumerate(self.members.values()) for name, values in member.items()
        }
        storage.write_arrays(path, header | {"checksum": _checksum(arrays)}, arrays)

    @staticmethod
    def read(path: Path) -> "Saved":
        """From a policy file, or the run folder that holds it."""
        path = path / "policy.npz" if path.is_dir() else path
        header, arrays = storage.read_arrays(path)
        version = header.pop("format", None)
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{path} has format {version}, and this unify reads up to {FORMAT}. Upgrade unify.")
        intact = header.pop("checksum", None) == _checksum(arrays)
        try:
            members = {
                name: {key.split("/", 1)[1]: values for key, values in arrays.items() if key.startswith(f"{i}/")}
                for i, name in enumerate(header["members"])
            }
            header["members"] = members
            saved = Saved(**header)
            complete = bool(members) and {"mode", "model", "solver", "seed", "use_case"} <= saved.config.keys()
        except (KeyError, TypeError, AttributeError):
            complete = False
        if not (intact and version == FORMAT and complete):
            raise InputError(f"{path} is damaged or is not a saved policy.")
        return saved


def _checksum(arrays: Arrays) -> str:
    return digest(*(part for name in sorted(arrays) for part in (name, np.asarray(arrays[name]))))
