"""Tries a use case without training, and explains what is wrong with it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from unify_cli.arrays import Arrays
from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.methods import BASELINES
from unify_cli.instances import Instances, View
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.policies.planning import make_planner
from unify_cli.policies.saved import LEARNED_MODES, make_mode
from unify_cli.problem import Problem
from unify_cli.results.results import Findings
from unify_cli.simulation import Decide, Policy, rollout

INSTANCES = 8


def examine(experiment: Experiment) -> Findings:
    problem, findings = experiment.problem, Findings()
    split, stage = problem.split, problem.guided
    rows, columns = stage.example.structure.matrix.shape
    findings.notes += [
        *problem.notes,
        f"Instances: {len(split.train)} to train on, {len(split.validation)} to validate and "
        f"{len(split.test)} to test, of up to {split.train.horizon} steps.",
        f"The stage has {columns} variables ({stage.example.structure.integer.sum()} integer) and {rows} constraints.",
        "It compiles, so it takes the fast path."
        if stage.program
        else f"It misses the fast path and is rebuilt for every solve, because {stage.reason}.",
    ]
    _try_virtual_parameters(experiment, findings)
    refused, methods = {}, dict.fromkeys([*LEARNED_MODES, *BASELINES, *problem.baselines])
    for name in methods:
        try:
            _try_method(experiment, name)
        except Unsupported as error:
            refused[name] = str(error)
        except InputError as error:
            findings.faults.append(str(error))
    served = ", ".join(name for name in methods if name not in refused)
    findings.notes += [f"Modes and baselines that apply: {served}.", *refused.values()]
    try:
        experiment.check()
    except InputError as error:
        findings.faults.append(str(error))
    if problem.examine is not None:
        problem.examine(findings)
    findings.faults = list(dict.fromkeys(findings.faults))
    return findings


def _try_method(experiment: Experiment, name: str) -> None:
    problem = experiment.problem
    if name in LEARNED_MODES:
        few = replace(problem, data=replace(problem.split, train=problem.split.train[: 4 * INSTANCES]))
        few.guided, few.plain = problem.guided, problem.plain
        make_mode(name, few, experiment.run.model)
    elif name in ("pto", "saa"):
        make_planner(name, experiment.context)
    else:
        experiment.baseline(name)


class _Probing(Policy):
    """Decides with given virtual parameters, and notes which of them change the decision or the real cost."""

    def __init__(self, problem: Problem, choose: Callable[[int], Arrays], effective: set[str]) -> None:
        self.problem, self.choose, self.effective = problem, choose, effective

    def start(self, model: StageModel, instances: Instances) -> Decide:
        def decide(view: View) -> Decision:
            virtual = self.choose(len(view))
            inputs = self.problem.stage_inputs(view)
            decision = model.solve(inputs, virtual)
            for name in virtual.keys() - self.effective:
                for other in (*self.problem.guided.ranges[name], self.choose(1)[name][0]):
                    changed = model.solve(inputs, virtual | {name: np.broadcast_to(other, virtual[name].shape)})
                    if any(not np.allclose(changed.values[c], decision.values[c]) for c in model.guided.controls):
                        self.effective.add(name)
            return decision

        return decide


def _try_virtual_parameters(experiment: Experiment, findings: Findings) -> None:
    problem, rng = experiment.problem, np.random.default_rng(0)
    ranges = {name: problem.guided.ranges[name] for name in problem.virtual}
    instances = problem.split.train[np.unique(np.linspace(0, len(problem.split.train) - 1, INSTANCES).astype(int))]
    instances = instances.replacing(position=None)
    shares: dict[str, Callable[..., object]] = {
        "their lowest": np.zeros,
        "their highest": np.ones,
        "random": rng.random,
    }
    effective: set[str] = set()
    for label, share in shares.items():

        def choose(count: int, share: Callable[..., object] = share) -> Arrays:
            return {name: low + (high - low) * share((count, *low.shape)) for name, (low, high) in ranges.items()}

        probing = _Probing(problem, choose, effective)
        try:
            rollout(problem, problem.model(experiment.run.solver, relax=True), probing, instances)
        except InputError as error:
            findings.faults.append(f"With the virtual parameters at {label} values: {error}")
            if text := getattr(error, "lp_text", ""):
                findings.files["infeasible.lp"] = text
    if not findings.faults:
        findings.faults += [
            f"The virtual parameter {name} changed no decision, anywhere in its range."
            for name in ranges.keys() - effective
        ]
