"""What a unit of each state is worth to the trained policy, as a table and a plot."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from unify_cli.instances import View
from unify_cli.optimization.stage import NEXT
from unify_cli.optimization.values import SHIFT, VALUES
from unify_cli.policies.learned import Learned
from unify_cli.policies.network import Fallback
from unify_cli.policies.sequential import Sequential
from unify_cli.results import plots
from unify_cli.results.results import Results
from unify_cli.simulation import Policy

MOST_ENTRIES, MOST_INSTANCES = 6, 200
MOMENTS = (0.2, 0.5, 0.8)  # shares of an episode
COLOURS = ("#56B4E9", "#0072B2", "#332288")


def add_learnt_values(results: Results, policy: Policy) -> None:
    """The values that the policy set on the test instances at three steps, if it has learnt values."""
    if not isinstance(policy, Learned) or isinstance(policy.network, Fallback):
        return
    mode = policy.mode
    if not isinstance(mode, Sequential) or mode.function is None or mode.name != "sequential":
        return
    entries, rows = mode.function.entries.all, []
    for step in np.unique((np.array(MOMENTS) * results.instances.lengths.min()).astype(int)):
        view = _view_at(results, step)
        inputs = mode.virtual(view, policy.network(mode.features(view)))
        shifts = np.median(inputs.get(SHIFT, np.zeros((1, len(entries)))), axis=0)
        low, median, high = np.quantile(inputs[VALUES], [0.1, 0.5, 0.9], axis=0)
        for place, entry in enumerate(entries[:MOST_ENTRIES]):
            edges = mode.function.edges[place] + shifts[place]
            for segment in np.diff(edges).nonzero()[0]:
                at = place, segment
                rows.append((entry.label, step, edges[segment], edges[segment + 1], median[at], low[at], high[at]))
    table = pd.DataFrame(rows, columns=["entry", "step", "from", "to", "value", "value_low", "value_high"])
    results.tables["learnt_values"] = table
    results.figures["learnt_values"] = partial(_draw, table)


def _view_at(results: Results, step: int) -> View:
    """The test instances at this step, in the states that the policy brought them to."""
    problem, steps = results.problem, results.rollouts[results.method].steps
    rows = (~results.rollouts[results.method].failed).nonzero()[0][:MOST_INSTANCES]
    state = {name: steps[NEXT + name][rows, step - 1] for name in problem.state}
    return problem.view(
        results.instances, rows, np.full(len(rows), step), state if step else problem.initial_state(len(rows))
    )


def _draw(table: pd.DataFrame) -> Any:
    labels = list(table["entry"].unique())
    columns = min(len(labels), 2 if len(labels) == 4 else 3)
    rows = -(-len(labels) // columns)
    figure, panels = plots.new_figure(rows, 1.0 + 2.3 * rows, max(3.2 * columns, 6.4), columns, squeeze=False)
    for axes, label in zip(panels.flat, labels, strict=False):
        for colour, (step, part) in zip(COLOURS, table[table["entry"] == label].groupby("step"), strict=False):
            edges = np.append(part["from"], part["to"].iloc[-1])
            axes.stairs(part["value"], edges, baseline=None, color=colour, label=f"step {step}", linewidth=1.4)
            axes.stairs(part["value_high"], edges, baseline=part["value_low"], fill=True, color=colour, alpha=0.15)
        axes.set(xlabel=label, xlim=_fine_part(edges))
        axes.use_sticky_edges = False
    for axes in panels.flat[len(labels) :]:
        axes.set_visible(False)
    figure.suptitle("Learnt values: the median, and a band for 80% of the test instances")
    figure.supylabel("Value of a further unit", fontsize="medium")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=len(MOMENTS))
    return figure


def _fine_part(edges: np.ndarray) -> tuple[float, float]:
    """The range without most of a wide segment at either end, where the policy seldom goes."""
    widest = 2 * np.median(np.diff(edges))
    return max(edges[0], edges[1] - widest), min(edges[-1], edges[-2] + widest)
