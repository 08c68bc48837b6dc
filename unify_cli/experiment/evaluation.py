"""Scores a policy and the baselines on the same test instances."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from tqdm import tqdm

from unify_cli.experiment.cache import cached
from unify_cli.experiment.curves import add_equal_time, add_learning_curve
from unify_cli.experiment.experiment import Experiment
from unify_cli.experiment.fitting import History
from unify_cli.instances import Instances
from unify_cli.policies.saved import Saved
from unify_cli.results.results import Results
from unify_cli.simulation import Policy, Rollout, evaluate


def score(experiment: Experiment, saved: Saved, history: History | None = None, show: bool = False) -> Results:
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

    rollouts: dict[str, Rollout] = {run.mode: replace(roll(run.mode, policy, test), train_seconds=saved.train_seconds)}
    for name, baseline in (experiment.baselines | experiment.references).items():
        rollouts[name] = cached(experiment, name, partial(roll_baseline, name, baseline))
    results = Results(problem, run.mode, rollouts, [run.mode, *experiment.baselines])
    results.notes += experiment.left_out
    if "pto" in rollouts and not problem.one_stage and (run.scenarios or 1) > 1:
        results.notes.append("Over several stages pto plans on the forecast alone, so scenarios applies to saa only.")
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
        add_learning_curve(results, history, saved.train_seconds)
        if history.checkpoints and {"tuning", "oracle"} <= rollouts.keys():
            add_equal_time(results, history, run.solver)
    if problem.report is not None:
        problem.report(results)
    return results
