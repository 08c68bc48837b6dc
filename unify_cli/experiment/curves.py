"""The learning curve, and the comparison with TUNING at equal time."""

from functools import partial

import numpy as np
import pandas as pd

from unify_cli.experiment.fitting import History
from unify_cli.optimization.highs import Limits
from unify_cli.results import plots
from unify_cli.results.results import Results
from unify_cli.results.statistics import compare
from unify_cli.simulation import rollout

COLUMNS = ["seconds", "steps", "validation_cost", "failure_rate"]


def learning_curve(history: History) -> pd.DataFrame:
    """A row for each checkpoint. With one policy per instance it holds the mean over them."""
    rows = [
        [index, *(getattr(checkpoint, name) for name in COLUMNS)]
        for training in history.trainings.values()
        for index, checkpoint in enumerate(training.checkpoints)
    ]
    points = pd.DataFrame(rows, columns=["index", *COLUMNS])
    return points.groupby("index").mean().astype({"steps": int}).reset_index(drop=True)


def add_learning_curve(results: Results, history: History, train_seconds: float) -> None:
    """Add the curve as a table and a plot. A mode that plans has one point, and no plot."""
    if not history.trainings:
        point = [train_seconds, 0, results.validation["cost"], results.validation["failure_rate"]]
        results.tables["learning_curve"] = pd.DataFrame([point], columns=COLUMNS)
        return
    curve = learning_curve(history)
    results.tables["learning_curve"] = curve
    results.figures["learning_curve"] = partial(plots.learning_curve, curve, results.method)


def add_equal_time(results: Results, history: History, limits: Limits) -> None:
    """Compare TUNING with the checkpoint that took as long. Validation has made every choice, so none is made here."""
    tuning, curve = results.rollouts["tuning"], results.tables["learning_curve"]
    count = min(len(tuning.cost), len(results.cost("oracle")))
    scores = _test_scores(results, history, limits, count)
    results.tables["test_curve"] = pd.concat([curve[["seconds", "steps"]], pd.DataFrame(scores)], axis=1)

    # One policy for all instances may train for TUNING's time on all of them; a policy for one, on that one.
    allowed = tuning.seconds if "" in history.trainings else tuning.seconds / count
    reached = max(int(curve["seconds"].searchsorted(allowed, side="right")) - 1, 0)
    own = scores[reached]
    other = compare(tuning.cost[:count], results.cost("oracle")[:count])
    results.tables["equal_time"] = pd.DataFrame(
        [
            {"method": results.method, "seconds": curve["seconds"][reached], "instances": count, **own},
            {"method": "tuning", "seconds": allowed, "instances": count, **other},
        ]
    )
    results.notes.append(
        f"At equal time ({allowed:.1f} s) on the first {count} test instances, {results.method} has a gap "
        f"of {own['gap']:z.5f} and tuning {other['gap']:z.5f}."
    )


def _test_scores(results: Results, history: History, limits: Limits, count: int) -> list[dict[str, float]]:
    """For each checkpoint, how the best policy until then does on the first test instances."""
    oracle = results.cost("oracle")[:count]
    model = results.problem.model(limits)
    is_shared = "" in history.trainings
    parts = [results.instances[:count]] if is_shared else [results.instances[row] for row in range(count)]
    scores: list[dict[str, float]] = []
    for index in range(len(results.tables["learning_curve"])):
        latest = [point for each in history.trainings.values() for point in each.checkpoints[index : index + 1]]
        if scores and not any(point.kept for point in latest):
            scores.append(scores[-1])
            continue
        policy = history.best_until(index)
        costs = [rollout(results.problem, model, policy, part, record=False).cost for part in parts]
        scores.append(compare(np.concatenate(costs), oracle))
    return scores
