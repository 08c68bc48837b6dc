"""The learning curve, and the comparison with TUNING at equal time."""

from functools import partial

import numpy as np
import pandas as pd

from unify_cli.experiment.fitting import History
from unify_cli.optimization.highs import Limits
from unify_cli.results import plots
from unify_cli.results.results import Results, compare
from unify_cli.simulation import rollout

COLUMNS = ["seconds", "steps", "validation_cost", "failure_rate"]


def add_learning_curve(results: Results, history: History, train_seconds: float) -> None:
    """With one policy per instance, the mean over them. A mode that plans has one point."""
    rows = [
        [index, *(getattr(checkpoint, name) for name in COLUMNS)]
        for member in history.checkpoints.values()
        for index, checkpoint in enumerate(member)
    ]
    points = pd.DataFrame(rows or [[0, train_seconds, 0, *results.validation.values()]], columns=["index", *COLUMNS])
    results.tables["learning_curve"] = curve = points.groupby("index").mean().astype({"steps": int})
    if rows:
        results.figures["learning_curve"] = partial(plots.learning_curve, curve, results.method)


def add_equal_time(results: Results, history: History, limits: Limits) -> None:
    """The test costs of past checkpoints are only reported: validation has made every choice."""
    tuning, curve = results.rollouts["tuning"], results.tables["learning_curve"]
    count = len(tuning.cost)
    oracle = results.cost("oracle")[:count]
    shared, model = "" in history.checkpoints, results.problem.model(limits)
    parts = [results.instances[:count]] if shared else [results.instances[row] for row in range(count)]
    scores: list[dict[str, float]] = []
    for index in range(len(curve)):
        if scores and not any(member[index].kept for member in history.checkpoints.values()):
            scores.append(scores[-1])
        else:
            policy = history.best_until(index)
            costs = [rollout(results.problem, model, policy, part, record=False).cost for part in parts]
            scores.append(compare(np.concatenate(costs), oracle))
    results.tables["test_curve"] = pd.concat([curve[["seconds", "steps"]], pd.DataFrame(scores)], axis=1)

    # One policy for all instances may train for TUNING's time on all of them; a policy for one, on that one.
    allowed = tuning.seconds / (1 if shared else count)
    reached = max(int(curve["seconds"].searchsorted(allowed, side="right")) - 1, 0)
    own, other = scores[reached], compare(tuning.cost, oracle)
    named = {"method": [results.method, "tuning"], "seconds": [curve["seconds"][reached], allowed], "instances": count}
    results.tables["equal_time"] = pd.concat([pd.DataFrame(named), pd.DataFrame([own, other])], axis=1)
    results.notes.append(
        f"At equal time ({allowed:.1f} s) on the first {count} test instances, {results.method} has a gap "
        f"of {own['gap']:z.5f} and tuning {other['gap']:z.5f}."
    )
