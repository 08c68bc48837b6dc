"""Tries a use case without training, and explains what is wrong with it."""

from dataclasses import replace

from unify_cli.errors import InputError, Unsupported
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.methods import BASELINES
from unify_cli.experiment.probing import INSTANCES, Probe
from unify_cli.policies.planning import make_planner
from unify_cli.policies.saved import LEARNED_MODES, make_mode
from unify_cli.results.results import Findings


def examine(experiment: Experiment) -> Findings:
    """What `unify check` says of the data, the stage and the methods that apply."""
    problem, findings = experiment.problem, Findings()
    split, stage = problem.split, problem.guided
    rows, columns = stage.example.structure.matrix.shape
    findings.notes += [
        *problem.notes,
        f"Instances: {len(split.train)} to train on, {len(split.validation)} to validate and "
        f"{len(split.test)} to test, of up to {split.train.horizon} steps.",
        f"The stage has {columns} variables ({stage.example.structure.integer.sum()} integer) and {rows} constraints.",
        "It compiles, so it takes the fast path."
        if stage.general
        else f"It misses the fast path and is rebuilt for every solve, because {stage.reason}.",
    ]
    Probe(problem, experiment.run.solver, findings).run()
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
