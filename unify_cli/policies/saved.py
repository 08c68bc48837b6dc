"""A trained policy as plain arrays and JSON: weights and scaling together, and nothing that can run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from unify_cli import storage
from unify_cli.arrays import Arrays, digest
from unify_cli.errors import InputError
from unify_cli.instances import Instances
from unify_cli.migration import FORMAT, FROM_FORMAT_1, Stored
from unify_cli.optimization.highs import Limits
from unify_cli.optimization.model import StageModel
from unify_cli.policies.all_at_once import AllAtOnce
from unify_cli.policies.context import Context
from unify_cli.policies.direct import PureRl, SafetyLayer
from unify_cli.policies.learned import Learned, Mode
from unify_cli.policies.network import ModelSettings, load_network
from unify_cli.policies.planner import Planner
from unify_cli.policies.planning import make_planner
from unify_cli.policies.sequential import Sequential
from unify_cli.problem import Problem
from unify_cli.seen import Seen
from unify_cli.settings import parse
from unify_cli.simulation import Decide, Policy

LEARNED_MODES = {mode.name: mode for mode in (Sequential, AllAtOnce, SafetyLayer, PureRl)}


def make_mode(name: str, problem: Problem, settings: ModelSettings, fitted: Arrays | None = None) -> Mode:
    """The learned mode of this name. Without `fitted`, it fits its scaling to the training instances."""
    # With one stage nothing arrives during the episode, so the two are the same policy.
    kind = Sequential if name == "all-at-once" and problem.one_stage else LEARNED_MODES[name]
    return kind(problem, settings, fitted)


class PerInstance(Policy):
    """The paper's protocol: each instance has a policy of its own."""

    chunk = 1

    def __init__(self, members: dict[str, Policy]) -> None:
        self.members = members
        self.may_fail = any(member.may_fail for member in members.values())
        self.memoryless = all(member.memoryless for member in members.values())

    def start(self, model: StageModel, instances: Instances) -> Decide:
        """Decide with the policy of the one instance."""
        if instances.names[0] not in self.members:
            raise InputError(f"This run trained one policy per instance, and none for {instances.names[0]}.")
        return self.members[instances.names[0]].start(model, instances)


@dataclass(frozen=True)
class Saved:
    """What a policy file holds."""

    config: dict[str, Any]  # resolved, as in the run's config.yaml
    layout: dict[str, Any]  # what a problem must match
    facts: dict[str, Any]  # the use case's own
    members: dict[str, Arrays]  # by instance, or one under "" for all
    train_seconds: float
    request: dict[str, Any] = field(default_factory=dict)  # the keys that were given
    seen: Seen = field(default_factory=Seen)  # the instances that it was trained or chosen on
    inputs: dict[str, Any] = field(default_factory=dict)  # see `inputs_of`; empty in a policy of format 1

    @staticmethod
    def arrays_of(policy: Learned | Planner) -> Arrays:
        """All that a policy has learnt."""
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

    @staticmethod
    def inputs_of(problem: Problem) -> dict[str, Any]:
        """The shapes of the problem's data, as JSON, so that new instances can be read without the old."""
        example = problem.example
        return {
            "known": {name: list(values.shape[2:]) for name, values in example.known.items()},
            "outcome": {name: list(values.shape[2:]) for name, values in example.outcome.items()},
            "revealed": list(problem.revealed),
            "one_stage": problem.one_stage,
        }

    def fingerprint(self) -> str:
        """A hash of all that was learnt."""
        return digest(*(_checksum(arrays) for arrays in self.members.values()))

    @property
    def limits(self) -> Limits:
        """The solver's limits in training."""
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

    def learned(self, problem: Problem) -> Learned:
        """The one learned policy for all instances, with its mode and its network."""
        policy = self.policy(problem)
        if not isinstance(policy, Learned):
            raise InputError("start_from needs a run of a learned mode, with one policy for all instances.")
        return policy

    def _member(self, problem: Problem, limits: Limits, arrays: Arrays) -> Policy:
        mode = self.config["mode"]
        if mode not in LEARNED_MODES:
            return make_planner(mode, Context(problem, limits, self.config["seed"], self.config["scenarios"]), arrays)
        learned = make_mode(mode, problem, parse(ModelSettings, self.config["model"], "model"), arrays)
        weights = {name.removeprefix("network:"): values for name, values in arrays.items()}
        return Learned(learned, load_network(weights, problem.network, learned.layer_sizes))

    def write(self, path: Path) -> None:
        """Write the policy file."""
        arrays = _prefixed("seen", self.seen.arrays())
        for index, member in enumerate(self.members.values()):
            arrays |= _prefixed(str(index), member)
        header = {name: value for name, value in vars(self).items() if name != "seen"}
        header |= {"members": list(self.members), "format": FORMAT, "checksum": _checksum(arrays)}
        storage.write_arrays(path, header, arrays)

    @staticmethod
    def read(path: Path) -> "Saved":
        """From a policy file, or the run folder that holds it. An earlier format is brought up to date."""
        path = path / "policy.npz" if path.is_dir() else path
        header, arrays = storage.read_arrays(path)
        version = header.pop("format", None)
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{path} has format {version}, and this unify reads up to {FORMAT}. Upgrade unify.")
        damaged = InputError(f"{path} is damaged or is not a saved policy.")
        if version not in (1, FORMAT) or header.pop("checksum", None) != _checksum(arrays):
            raise damaged
        try:
            members = {name: _below(str(index), arrays) for index, name in enumerate(header["members"])}
            if version == 1:
                seen = Seen(marks=np.array(header.get("seen", []), np.int64))
                for step in FROM_FORMAT_1:
                    step(Stored(header["config"], header["layout"], header["facts"], members))
            else:
                seen = Seen.from_arrays(_below("seen", arrays))
            header.update(members=members, seen=seen)
            saved = Saved(**header)
            complete = {"mode", "model", "solver", "seed", "use_case"} <= saved.config.keys()
        except (KeyError, TypeError, AttributeError):
            raise damaged from None
        if not members or not complete:
            raise damaged
        return saved


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def _below(prefix: str, arrays: Arrays) -> Arrays:
    return {key.partition("/")[2]: values for key, values in arrays.items() if key.startswith(f"{prefix}/")}


def _checksum(arrays: Arrays) -> str:
    return digest(*(part for name in sorted(arrays) for part in (name, np.asarray(arrays[name]))))
