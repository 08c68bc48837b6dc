"""Step 4, score: the policy and the baselines on the same test instances."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from tqdm import tqdm

from unify_cli.arrays import Array
from unify_cli.errors import InfeasibleStage, Unsupported
from unify_cli.experiment.cache import cached
from unify_cli.experiment.curves import add_equal_time, add_learning_curve
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.fitting import History
from unify_cli.experiment.identity import Identity
from unify_cli.experiment.time_budget import within
from unify_cli.instances import Instances
from unify_cli.policies.oracle import check_bound
from unify_cli.policies.saved import Saved
from unify_cli.results.learnt_values import add_learnt_values
from unify_cli.results.results import Results
from unify_cli.simulation import Policy, Rollout, evaluate


def score(
    experiment: Experiment,
    identity: Identity | None,
    saved: Saved,
    history: History | None,
    show: bool = False,
    others: Mapping[str, Policy] | None = None,
) -> Results:
    """The results so far: `conclude()` adds the use case's own. `others` are further policies for the table.

    Baselines are cached by the `identity`, if there is one.
    """
    problem, run = experiment.problem, experiment.run
    policy = saved.policy(problem, run.solver)
    own = _roll(experiment, run.mode, policy, problem.split.test, show)
    rollouts: dict[str, Rollout] = {run.mode: replace(own, train_seconds=saved.train_seconds)}

    others = dict(others or {})
    baselines = experiment.baselines | experiment.references
    for name, other in others.items():
        rollouts[name] = _fit_and_roll(experiment, name, other, show)
    left_out = list(experiment.left_out)
    for name, baseline in baselines.items():
        compute = partial(_fit_and_roll, experiment, name, baseline, show)
        try:
            rollouts[name] = cached(experiment, identity, name, compute)
        except (Unsupported, InfeasibleStage) as reason:
            # A baseline that nobody asked for must not cost the run its results.
            if "baselines" in experiment.config.given and name in experiment.baselines:
                raise
            left_out.append(f"Left out {name}: {reason}")
    check_bound(problem.split.test, rollouts)

    shown = [run.mode, *others, *(name for name in experiment.baselines if name in rollouts)]
    bounds = [name for name, baseline in (baselines | others).items() if baseline.clairvoyant]
    results = Results(problem, run.mode, rollouts, shown, bounds, run.risk)
    add_learnt_values(results, policy)
    results.notes += left_out
    if fallback := saved.members.get("", {}).get("network:fallback"):
        results.notes.append(f"Training did not beat {fallback} on the validation instances, so that is the policy.")
    if "pto" in rollouts and not problem.one_stage and (run.scenarios or 1) > 1:
        results.notes.append("Over several stages pto plans on the forecast alone, so scenarios applies to saa only.")
    if history is not None:
        results.validation = validation_figures(experiment, saved, history)
        add_learning_curve(results, history, saved.train_seconds)
        if history.trainings and {"tuning", "oracle"} <= rollouts.keys():
            add_equal_time(results, history, run.solver)
    return results


def validation_figures(experiment: Experiment, saved: Saved, history: History) -> dict[str, float]:
    """The policy's objective, which is usually its mean cost, and its failure rate on the validation instances."""
    costs: Array
    if history.trainings:
        costs = np.concatenate([training.best.costs for training in history.trainings.values() if training.best])
    else:
        policy = saved.policy(experiment.problem, experiment.run.solver)
        costs = _roll(experiment, "validation", policy, experiment.problem.split.validation, show=False).cost
    failed = np.isnan(costs)
    cost = np.nan if failed.all() else experiment.run.risk.objective(costs[~failed])
    return {"cost": cost, "failure_rate": float(failed.mean())}


def _fit_and_roll(experiment: Experiment, name: str, baseline: Policy, show: bool) -> Rollout:
    started = time.process_time()
    baseline.fit()
    seconds = time.process_time() - started
    test, most = experiment.problem.split.test, experiment.run.tuning.instances
    if name == "tuning" and most != "all":
        test = test[:most]
    budget, notes = experiment.seconds_for(name), list(baseline.notes)
    result = _roll(experiment, name, baseline, test, show, budget)
    if len(result.cost) < len(test):
        notes.append(f"{name} had time for the first {len(result.cost)} instances, with baseline_seconds={budget:g}.")
    return replace(result, train_seconds=seconds, notes=notes, figures=dict(baseline.figures))


def _roll(
    experiment: Experiment, name: str, policy: Policy, instances: Instances, show: bool, seconds: float | None = None
) -> Rollout:
    run = experiment.run
    with tqdm(total=len(instances), desc=name, unit=" instances", disable=not show, delay=1, mininterval=0.5) as bar:
        roll = partial(evaluate, experiment.problem, limits=run.solver, workers=run.workers, progress=bar.update)
        return roll(policy, instances) if seconds is None else within(seconds, policy, instances, roll)
