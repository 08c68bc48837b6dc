"""Scores a policy and the baselines on the same test instances."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from tqdm import tqdm

from unify_cli.experiment.cache import cached
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.fitting import History
from unify_cli.instances import Instances
from unify_cli.policies.learned import Learned
from unify_cli.policies.planning import Planner
from unify_cli.policies.saved import PerInstance, Saved
from unify_cli.results import plots
from unify_cli.results.results import Results, compare
from unify_cli.simulation import Policy, Rollout, evaluate


def score(
    experiment: Experiment, saved: Saved, history: History | None = None, show: bool = False
) -> Results:
    problem, run, test = experiment.problem, experiment.run, experiment.problem.split.test
    policy = saved.policy(problem, run.solver)

    def roll(name: str, policy: Policy, instances: Instances) -> Rollout:
        with tqdm(
            total=len(instances), desc=name, unit=" instances", disable=not show, delay=1, mininterval=0.5
        ) as bar:
            return evaluate(problem, policy, instances, run.solver, run.workers, bar.update)

    def roll_baseline(name: str, baseline: Policy) -> Rollout:
        started = time.perf_counter()
        baseline.fit()
        seconds = time.perf_counter() - started
        count = run.tuning.instances if name == "tuning" and run.tuning.instances != "all" else len(test)
        return replace(roll(name, baseline, test[:count]), train_seconds=seconds)

    rollouts = {run.mode: replace(roll(run.mode, policy, test), train_seconds=saved.train_seconds)}
    for name, baseline in (experiment.baselines | experiment.references).items():
        rollouts[name] = cached(experiment, name, partial(roll_baseline, name, baseline))
    results = Results(problem, run.mode, rollouts, [run.mode, *experiment.baselines])
    if (
        not problem.one_stage
        and (run.scenarios or 1) > 1
        and isinstance(experiment.baselines.get("pto", policy), Planner)
        and "pto" in rollouts
    ):
        results.notes.append(
            "Over several stages pto plans on the forecast alone, so scenarios applies to saa only."
        )
    if history is not None:
        if experiment.per_instance:
            validation = np.concatenate(
                [next(c for c in kept[::-1] if c.kept).costs for kept in history.checkpoints.values()]
            )
        else:
            validation = roll("validation", policy, problem.split.validation).cost
        results.validation = {
            "cost": float(pd.Series(validation).mean()),
            "failure_rate": float(np.isnan(validation).mean()),
        }
        _add_curves(results, experiment, history, saved)
    if problem.report is not None:
        problem.report(results)
    return results


def _add_curves(results: Results, experiment: Experiment, history: History, saved: Saved) -> None:
    members = list(history.checkpoints.values())
    columns = ["seconds", "steps", "validation_cost", "failure_rate"]
    rows = [
        [index, *(getattr(c, name) for name in columns)]
        for member in members
        for index, c in enumerate(member)
    ]
    rows = rows or [[0, saved.train_seconds, 0, *results.validation.values()]]
    curve = pd.DataFrame(rows, columns=["index", *columns]).groupby("index").mean().astype({"steps": int})
    results.tables["learning_curve"] = curve
    if not members:
        return
    results.figures["learning_curve"] = partial(plots.learning_curve, curve, results.method)
    if "tuning" not in results.rollouts or "oracle" not in results.rollouts:
        return
    # The test costs of past checkpoints are only reported: validation has made every choice.
    tuning, problem = results.rollouts["tuning"], experiment.problem
    compared, oracle = problem.split.test[: len(tuning.cost)], results.cost("oracle")[: len(tuning.cost)]
    scores = []
    for index in range(len(curve)):
        if index == 0 or any(member[index].kept for member in members):
            best = {
                name: Learned(
                    history.modes[name],
                    next(c for c in [*member[index::-1], member[0]] if c.kept or c is member[0]).network,
                )
                for name, member in history.checkpoints.items()
            }
            policy = best[""] if "" in best else PerInstance(dict(best))
            latest = compare(evaluate(problem, policy, compared, experiment.run.solver).cost, oracle)
        scores.append(latest)
    results.tables["test_curve"] = test_curve = pd.concat(
        [curve[["seconds", "steps"]], pd.DataFrame(scores)], axis=1
    )
    # One policy for all instances may train for TUNING's time on all of them; a policy for one, on that one.
    allowed = tuning.seconds / (len(compared) if experiment.per_instance else 1)
    reached = test_curve.iloc[max(int(test_curve["seconds"].searchsorted(allowed, side="right")) - 1, 0)]
    rows = [
        {
            "method": results.method,
            "seconds": reached["seconds"],
            "gap": reached["gap"],
            "failed": int(reached["failed"]),
        },
        {
            "method": "tuning",
            "seconds": allowed,
            **{key: compare(tuning.cost, oracle)[key] for key in ("gap", "failed")},
        },
    ]
    results.tables["equal_time"] = pd.DataFrame(rows).assign(instances=len(compared))
    results.notes.append(
        f"At equal time ({allowed:.1f} s) on the first {len(compared)} test instances, {results.method} has a gap "
        f"of {reached['gap']:.5f} and tuning {rows[1]['gap']:.5f}."
    )
