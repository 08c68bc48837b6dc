"""Each figure and table: the runs that it needs, and the files that it becomes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from unify_cli.results import plots, tables
from unify_cli.results.paper import ems, wsmc
from unify_cli.results.paper.sources import Sources

EMS, WSMC = ("ems-default", "ems-paper"), ("wsmc-default", "wsmc-paper")


@dataclass(frozen=True)
class Figure:
    """A figure: the groups of runs that it `needs`, its numbers, and how they are drawn."""

    needs: tuple[str, ...]
    data: Callable[[Sources], pd.DataFrame]
    draw: Callable[[pd.DataFrame], Any]

    def files(self, name: str, sources: Sources) -> dict[str, str | bytes]:
        """The numbers as CSV, and the figure as PNG and PDF."""
        data = self.data(sources)
        images = plots.render(partial(self.draw, data), ("png", "pdf"))
        return {f"{name}.csv": tables.to_csv(data), **{f"{name}.{kind}": image for kind, image in images.items()}}


@dataclass(frozen=True)
class Table:
    """A table: the groups of runs that it `needs`, and what makes it and its notes."""

    needs: tuple[str, ...]
    make: Callable[[Sources], tuple[pd.DataFrame, list[str]]]

    def files(self, name: str, sources: Sources) -> dict[str, str | bytes]:
        """The table as CSV, Markdown and LaTeX."""
        table, notes = self.make(sources)
        return {
            f"{name}.csv": tables.to_csv(table),
            f"{name}.md": tables.to_markdown(table, notes),
            f"{name}.tex": tables.to_latex(table, notes),
        }


ITEMS: dict[str, Figure | Table] = {
    "fig4": Figure(EMS[:1], ems.battery_flows, ems.draw_battery_flows),
    "fig5": Figure(WSMC[:1], wsmc.demands, wsmc.draw_demands),
    "fig6": Figure(EMS, partial(ems.curves, ("all-at-once", "sequential"), True), ems.draw_curves),
    "fig7": Figure(EMS, partial(ems.curves, ("sequential", "safety-layer", "pure-rl"), False), ems.draw_curves),
    "fig8": Figure(WSMC[:1], wsmc.rate_errors, wsmc.draw_rate_errors),
    "fig9": Figure(WSMC[:1], wsmc.costs, wsmc.draw_costs),
    "fig10": Figure(WSMC, partial(wsmc.scenarios, ("saa", "pto")), wsmc.draw_scenarios),
    "fig11": Figure(WSMC, partial(wsmc.scenarios, ("pto",)), wsmc.draw_scenarios),
    "table8": Table(EMS, ems.table8),
    "table9": Table(WSMC, wsmc.table9),
}
