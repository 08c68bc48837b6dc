"""What the EMS adds to a run: savings, the schedule and the comparison with MPC."""

from functools import partial

import numpy as np
import pandas as pd

from unify_cli import Array, Arrays, Results, interval
from unify_cli.use_cases.ems.day_plot import draw_day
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
    results.figures["day"] = partial(draw_day, results, plant, step_minutes)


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
    for suffix, value in (("", mean), ("_low", mean - half), ("_high", mean + half)):
        results.summary[f"saved_over_pto{suffix}"] = np.where(results.summary["method"] == method, value, np.nan)
