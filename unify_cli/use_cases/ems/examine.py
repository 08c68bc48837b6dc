"""What `unify check` says and shows of the days that were read."""

from functools import partial
from typing import Any

import numpy as np

from unify_cli import Arrays, Findings, new_figure
from unify_cli.use_cases.ems.days import Days


def examine(days: Days, findings: Findings) -> None:
    instances = days.instances
    rows, steps = instances.every_step()
    series = {
        "load": instances.outcome["load"],
        "pv": instances.outcome["pv"],
        "price": instances.known["price"] * 1000,
    }
    for name, values in series.items():
        flat, unit = values[rows, steps], "per MWh" if name == "price" else "kW"
        findings.notes.append(
            f"{name} runs from {flat.min():,.2f} to {flat.max():,.2f} {unit}, with a mean of {flat.mean():,.2f}."
        )
    usual = 1440 // days.step_minutes
    odd = [f"{instances.names[row]} ({instances.lengths[row]})" for row in np.flatnonzero(instances.lengths != usual)]
    if odd:
        listed = ", ".join(odd if len(odd) <= 6 else [*odd[:6], "..."])
        findings.notes.append(f"Days without {usual} steps, where the clock changed: {listed}.")
    findings.figures["data"] = partial(_draw_data, days, series)


def _draw_data(days: Days, series: Arrays) -> Any:
    """Each series as a map of days by time of day, where a wrong unit, zone or gap stands out."""
    instances, slots = days.instances, 1440 // days.step_minutes
    number = np.arange(len(instances)) if instances.position is None else instances.position
    figure, panels = new_figure(3, 6.5, 8, sharex=True)
    for axes, (name, values) in zip(panels, series.items(), strict=True):
        image = np.full((slots, number[-1] + 1), np.nan)
        image[:, number] = np.take_along_axis(values, instances.steps_by_clock(slots), axis=1).T
        drawn = axes.imshow(
            image, aspect="auto", origin="lower", extent=(0, number[-1] + 1, 0, 24), interpolation="nearest"
        )
        figure.colorbar(drawn, label={"load": "Load (kW)", "pv": "PV (kW)", "price": "Price (per MWh)"}[name])
        axes.set(ylabel="Hour of day", yticks=range(0, 25, 6))
        axes.grid(False)
    panels[0].set(title="The data as it was read; dropped days are white")
    panels[-1].set(xlabel=f"Days from {instances.names[0]}")
    return figure
