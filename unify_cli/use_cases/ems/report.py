"""What the EMS adds to a run: savings, the schedule, the comparison with MPC, and its plots."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, Findings, Results, colour, interval, new_figure
from unify_cli.use_cases.ems.days import Days
from unify_cli.use_cases.ems.plant import Paper, Site

FLOWS = ("battery_kw", "generator_kw", "grid_kw")
EXCESS = {"unmet_kw": "demand past the import limit", "surplus_kw": "surplus past the export limit"}


def add(plant: Site, step_minutes: int, results: Results) -> None:
    instances = results.instances
    if "no-battery" in results.rollouts and "oracle" in results.rollouts:
        _add_savings(plant, results)
    if "pto" in results.rollouts and results.method != "pto" and not isinstance(plant, Paper):
        _compare_with_mpc(results)
    for column, what in EXCESS.items():
        energy = {
            name: np.nansum(results.rollouts[name].steps.get(column, 0)) * plant.hours(step_minutes)
            for name in results.shown
        }
        if column in results.rollouts[results.method].steps:
            results.summary[column + "h"] = list(energy.values())
        if max(energy.values()) > 1e-6:
            amounts = ", ".join(f"{name} {kwh:,.1f}" for name, kwh in energy.items())
            results.notes.append(f"There was {what}, which costs plant.excess_price_per_mwh. In kWh: {amounts}.")
    schedules = []
    for method in results.shown:
        steps = results.rollouts[method].steps
        rows, step = (~np.isnan(steps["cost"])).nonzero()
        keys = {
            "method": method,
            "instance": instances.names[rows],
            "step": step,
            "hour": instances.clock[rows, step] * step_minutes / 60,
        }
        schedules.append(pd.DataFrame(keys | schedule(steps, rows, step)))
    results.tables["schedule"] = pd.concat(schedules, ignore_index=True)
    results.figures["day"] = partial(_draw_day, results, plant, step_minutes)


def schedule(steps: Arrays, rows: Array, step: Array) -> Arrays:
    columns = {name: steps[name][rows, step] if name in steps else np.zeros(len(rows)) for name in FLOWS}
    others = {name: steps[name][rows, step] for name in ("curtailed_kw", *EXCESS) if name in steps}
    return columns | {"level_kwh": steps["next:level"][rows, step]} | others


def _add_savings(plant: Site, results: Results) -> None:
    def saving(method: str, of: str) -> Array:
        """On the instances that `method` finished."""
        done = ~np.isnan(results.cost(method))
        return (results.cost("no-battery")[: len(done)] - results.cost(of)[: len(done)])[done]

    def captured(method: str) -> float:
        attainable = saving(method, "oracle").sum()
        return saving(method, method).sum() / attainable if attainable > 1e-9 else np.nan

    leads = not isinstance(plant, Paper)
    results.add_column("captured", captured, after="instances" if leads else "gap")
    if leads:
        results.add_column("saved", lambda method: saving(method, method).sum(), after="instances")
        results.add_column(
            "worst_day_saved", lambda method: min(saving(method, method), default=np.nan), after="captured"
        )
        results.printed = [name for name in results.printed if name not in ("ratio", "gap")]
        results.notes.append(
            f"saved is the total over no battery on the {len(results.instances)} test days, in the prices' currency."
        )


def _compare_with_mpc(results: Results) -> None:
    gain, method = results.cost("pto") - results.cost(results.method), results.method
    if np.isnan(gain).all():
        return
    # Neighbouring days share their weather and their level, so the interval is over weeks where there are enough.
    blocks = np.array_split(gain, len(gain) // 7) if len(gain) >= 35 else gain[:, None]
    _, low, high = interval(np.array([pd.Series(block).mean() for block in blocks]))
    mean, half, worst = float(np.nanmean(gain)), (high - low) / 2, int(np.nanargmin(gain))
    if abs(np.nan_to_num(gain)).max() < 1e-9:
        verdict = "The two cost the same"
    elif not abs(mean) > half:
        verdict = f"{'MPC (pto)' if mean < 0 else method} is ahead, but these days cannot tell the two apart"
    else:
        verdict = f"{method} beats MPC (pto)" if mean > 0 else f"MPC (pto) wins against {method}"
    results.notes.append(
        f"{verdict}: {method} saves {mean:+.3f} a day over MPC (95% interval "
        f"{mean - half:+.3f} to {mean + half:+.3f}). "
        f"Its worst day against MPC is {results.instances.names[worst]}, at {gain[worst]:+.2f}."
    )
    for name, value in {
        "saved_over_pto": mean,
        "saved_over_pto_low": mean - half,
        "saved_over_pto_high": mean + half,
    }.items():
        results.summary[name] = np.where(results.summary["method"] == method, value, np.nan)


def _draw_day(results: Results, plant: Site, step_minutes: int) -> Any:
    instances, method = results.instances, results.method
    row = len(instances) // 2
    length, known, own = instances.lengths[row], instances.known, results.rollouts[method].steps
    edges = np.arange(length + 1) * step_minutes / 60
    figure, (prices, battery, others, level) = new_figure(4, 7.5, 7.4, sharex=True)

    def stairs(axes: Any, values: Array, label: str, **style: Any) -> None:
        axes.stairs(values[:length], edges, baseline=None, label=label, **{"linewidth": 1.3} | style)

    stairs(prices, known["buy"][row], "import price" if "sell" in known else "price", color="#444444")
    if "sell" in known:
        stairs(prices, known["sell"][row], "export price", color="#999999")
    if "virtual:value" in own:
        # The tranche that the level is in sets the value of the next kWh.
        values = own["virtual:value"][row]
        tranche = plant.edges(plant.tranches)[1:-1].searchsorted(own["next:level"][row])
        stairs(prices, values[np.arange(len(values)), tranche], "virtual cost", color=colour(method))
    stairs(others, (instances.outcome["load"] - instances.outcome["pv"])[row], "load less PV", color="#bbbbbb")
    for name in dict.fromkeys([method, "oracle"] if "oracle" in results.rollouts else [method]):
        steps = results.rollouts[name].steps
        style = {"color": colour(name)} | ({"linestyle": "--", "linewidth": 0.9} if name == "oracle" else {})
        stairs(battery, steps["battery_kw"][row], name, **style)
        stairs(others, steps["grid_kw"][row], f"grid, {name}", **style)
        level.plot(edges[1:], steps["next:level"][row, :length], label=name, **style)
    if "generator_kw" in own:
        stairs(others, own["generator_kw"][row], f"generator, {method}", color="#E69F00")
    labels = ("Price (per kWh)", "Battery (kW,\ndischarge positive)", "Flows (kW,\nimport positive)", "Level (kWh)")
    for axes, label in zip((prices, battery, others, level), labels, strict=True):
        axes.set(ylabel=label)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    prices.set(title=f"Test day {instances.names[row]}")
    level.set(xlabel="Hours since midnight", xlim=(0, edges[-1]), xticks=range(0, 25, 3))
    return figure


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
    if odd := [
        f"{name} ({length})" for name, length in zip(instances.names, instances.lengths, strict=True) if length != usual
    ]:
        findings.notes.append(
            f"Days without {usual} steps, where the clock changed: {', '.join(odd[:6])}"
            + ", ..." * (len(odd) > 6)
            + "."
        )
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
