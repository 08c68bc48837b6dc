"""What `unify check` says and shows of the days that were read."""

from functools import partial
from typing import Any

import numpy as np

from unify_cli import Arrays, Findings, new_figure
from unify_cli.use_cases.ems.days import Days

HOURS_A_YEAR = 8760
MOST_LISTED = 6


def examine(days: Days, findings: Findings) -> None:
    """Add the range of each series, the days with a clock change, and a plot."""
    instances = days.instances
    series = {("load", "kW"): instances.outcome["load"], ("pv", "kW"): instances.outcome["pv"]}
    if instances.known["price"].any():  # a tariff may need none
        series["price", "per MWh"] = instances.known["price"] * 1000
    for (name, unit), values in series.items():
        flat = values[instances.every_step()]
        span = f"from {flat.min():,.2f} to {flat.max():,.2f} {unit}"
        yearly = f", or {flat.mean() * HOURS_A_YEAR:,.0f} kWh a year at that rate" if unit == "kW" else ""
        findings.notes.append(f"{name} runs {span}, with a mean of {flat.mean():,.2f}{yearly}.")
    if days.first_unforecast and days.split and sum(map(len, vars(days.split).values())) == len(instances) - 1:
        findings.notes.append(
            "The first day is in no part of the split, as nothing came before it to forecast it from."
        )

    usual = 1440 // days.step_minutes
    odd = [f"{instances.names[row]} ({instances.lengths[row]})" for row in np.flatnonzero(instances.lengths != usual)]
    if odd:
        listed = ", ".join(odd if len(odd) <= MOST_LISTED else [*odd[:MOST_LISTED], "..."])
        findings.notes.append(f"Days without {usual} steps, where the clock changed: {listed}.")
    labelled = {f"{name} ({unit})": values for (name, unit), values in series.items()}
    findings.figures["data"] = partial(_draw_data, days, labelled)


def _draw_data(days: Days, series: Arrays) -> Any:
    """Each series as a map of days by time of day, where a wrong unit, zone or gap stands out."""
    instances = days.instances
    slots = 1440 // days.step_minutes
    day_number = np.arange(len(instances)) if instances.position is None else instances.position
    width = day_number[-1] + 1

    figure, panels = new_figure(len(series), 6.5, 8, sharex=True)
    for axes, (label, values) in zip(panels, series.items(), strict=True):
        image = np.full((slots, width), np.nan)
        image[:, day_number] = np.take_along_axis(values, instances.steps_by_clock(slots), axis=1).T
        drawn = axes.imshow(image, aspect="auto", origin="lower", extent=(0, width, 0, 24), interpolation="nearest")
        figure.colorbar(drawn, label=label)
        axes.set(ylabel="Hour of day", yticks=range(0, 25, 6))
        axes.grid(False)
    panels[0].set(title="The data as it was read; dropped days are white")
    panels[-1].set(xlabel=f"Days from {instances.names[0]}")
    return figure
