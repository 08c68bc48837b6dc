"""The plot of `unify tune`: which keys mattered, and each trial's validation cost against each key."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from unify_cli.results import plots

FEWEST_TRIALS = 8
GROUPS = 3
BLUE = plots.colour("sequential")
LOOKS: dict[str, dict[str, Any]] = {
    "pruned": {"marker": "o", "color": "#999999", "markerfacecolor": "none", "label": "pruned: its cost until then"},
    "finished": {"marker": "o", "color": BLUE, "label": "finished"},
    "best": {"marker": "*", "color": "#D55E00", "markersize": 13, "label": "best"},
}


def importance_of(trials: pd.DataFrame, keys: Sequence[str]) -> dict[str, float]:
    """The share of the variation in the trials' ranks that each key explains alone, largest first.

    This is the effect size of the Kruskal-Wallis test, less what chance would give. A key's groups are its values,
    or their thirds. A trial that got further ranks ahead of a pruned one, as their budgets differ.
    """
    order = zip(-trials["budget_used"], trials["validation_cost"].fillna(math.inf), strict=True)
    rank = pd.Series(list(order), trials.index).rank()
    if len(trials) < FEWEST_TRIALS or rank.var() == 0:
        return {}
    shares = {}
    for key in keys:
        values = trials[key]
        has_many = values.dtype.kind in "if" and values.nunique() > GROUPS
        groups = pd.qcut(values, GROUPS, labels=False, duplicates="drop") if has_many else values.map(str)
        within = ((rank - rank.groupby(groups).transform("mean")) ** 2).sum()
        freedom = len(rank) - groups.nunique()
        shares[key] = max(1 - within / freedom / rank.var(), 0.0) if freedom else 0.0
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def draw_search(
    trials: pd.DataFrame, keys: Sequence[str], importance: Mapping[str, float], logarithmic: Collection[str]
) -> Any:
    """The importance of the keys, the progress of the search, and a panel for each key."""
    trials = trials[trials["status"] != "failed"].copy()
    trials.loc[trials[trials["status"] == "finished"]["validation_cost"].idxmin(), "status"] = "best"
    # A few bad trials would flatten the rest, so those far above are drawn at the edge.
    costs = trials["validation_cost"]
    ceiling = min(costs.max(), costs.min() + 3 * (costs.median() - costs.min()))
    trials["shown"] = costs.fillna(math.inf).clip(upper=ceiling if ceiling > costs.min() else costs.max())

    rows = 1 + math.ceil(len(keys) / 2)
    figure, grid = plots.new_figure(rows, 0.6 + 2.3 * rows, 8.4, 2, squeeze=False)
    _draw_importance(grid[0, 0], importance)
    panels = list(grid.flat[1:])
    for axes, key in zip(panels, ["trial", *keys], strict=False):
        _draw_costs(axes, trials, key)
        if key in logarithmic:
            plots.log_scale(axes, "x")
    for axes in panels[1 + len(keys) :]:
        axes.remove()
    panels[0].xaxis.get_major_locator().set_params(integer=True)
    title = "Trials at the top edge cost that much or more" if (trials["shown"] < costs).any() else None
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, title=title)
    return figure


def _draw_importance(axes: Any, importance: Mapping[str, float]) -> None:
    axes.set(title="What mattered", xlabel="Share of the trials' ranking that the key explains", xlim=(0, 1))
    axes.grid(False, axis="y")
    if importance:
        axes.barh(list(importance), list(importance.values()), height=0.6, color=BLUE)
        axes.invert_yaxis()
    else:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "These trials cannot tell", ha="center")


def _draw_costs(axes: Any, trials: pd.DataFrame, key: str) -> None:
    places = trials[key]
    if places.dtype.kind not in "if":
        names = sorted(set(places.map(str)))
        places = places.map(str).map(names.index)
        axes.set_xticks(np.arange(len(names)), names)
        axes.set_xlim(-0.5, len(names) - 0.5)
    for status, look in LOOKS.items():
        chosen = trials["status"] == status
        if chosen.any():
            axes.plot(places[chosen], trials["shown"][chosen], linestyle="none", **({"markersize": 4} | look))
    axes.set(xlabel=key, ylabel="Validation cost")
