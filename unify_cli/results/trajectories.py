"""The states and controls of any multi-stage problem over time, with bands over the test instances."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.optimization.stage import NEXT
from unify_cli.results import plots

if TYPE_CHECKING:
    from unify_cli.results.results import Results

MOST_PANELS = 12
MOST_ENTRIES = 4  # a longer vector is drawn as its total
BAND = (10, 90)  # percentiles over the instances


@dataclass(frozen=True)
class Panel:
    """One entry of a state or a control, or the total of all its entries."""

    recorded: str  # its name among a rollout's steps
    entry: int | None
    title: str

    def series(self, steps: Arrays) -> Array:
        """Its values as [instances, steps]."""
        values = steps[self.recorded]
        values = values.reshape(*values.shape[:2], -1)
        return values.sum(axis=2) if self.entry is None else values[:, :, self.entry]


def draw_trajectories(results: "Results") -> Any:
    """The policy and the best baseline as a mean within a band, and the oracle's mean."""
    panels = _panels(results)[:MOST_PANELS]
    best = results.best_rival()
    methods = [name for name in dict.fromkeys([results.method, best, "oracle"]) if name in results.shown]
    count = len(results.instances)

    columns = 1 if len(panels) < 4 else 2 if len(panels) < 9 else 3
    rows = math.ceil(len(panels) / columns)
    figure, grid = plots.new_figure(rows, 1.2 + 1.6 * rows, 3.4 + 3.0 * columns, columns, squeeze=False)
    for axes, panel in zip(grid.flat, panels, strict=False):
        for method in reversed(methods):  # the policy on top
            steps = results.rollouts[method].steps
            if panel.recorded in steps:
                _draw(axes, panel.series(steps), method, count)
        axes.set_title(panel.title, loc="left", fontsize=9)
        axes.xaxis.get_major_locator().set_params(integer=True)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    figure.suptitle(f"Mean over {count} test instances, with the band from {BAND[0]}% to {BAND[1]}% of them")
    for axes in grid.flat[len(panels) - columns : len(panels)]:
        axes.set_xlabel("Step")
    figure.legend(*grid.flat[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, reverse=True)
    return figure


def _panels(results: "Results") -> list[Panel]:
    steps = results.rollouts[results.method].steps
    titles = {NEXT + name: f"State {name}{{}}, after the step" for name in results.problem.state}
    titles |= {name: f"Control {name}{{}}" for name in results.problem.plain.controls}
    panels = []
    for recorded, title in titles.items():
        size = math.prod(steps[recorded].shape[2:])
        if size == 1:
            panels.append(Panel(recorded, 0, title.replace("{}", "")))
        elif size <= MOST_ENTRIES:
            panels += [Panel(recorded, entry, title.replace("{}", f"[{entry}]")) for entry in range(size)]
        else:
            panels.append(Panel(recorded, None, title.replace("{}", f" (total of {size})")))
    return panels


def _draw(axes: Any, series: Array, method: str, count: int) -> None:
    label = method if len(series) == count else f"{method} (first {len(series)})"
    steps = np.arange(series.shape[1])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # steps that no instance reached
        mean = np.nanmean(series, axis=0)
        low, high = np.nanpercentile(series, BAND, axis=0)
    if method == "oracle":
        axes.plot(steps, mean, ":", color=plots.colour(method), label=label)
    else:
        axes.plot(steps, mean, color=plots.colour(method), label=label)
        plots.band(axes, steps, low, high, method)
