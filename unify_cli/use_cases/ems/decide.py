"""The set-point for now, and the expected plan for the rest of the day."""

from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd

from unify_cli import InputError, Saved, rollout
from unify_cli.use_cases.ems.columns import CsvData
from unify_cli.use_cases.ems.csv_data import FORECAST_DAYS, cut_days, whole_dates
from unify_cli.use_cases.ems.days import SERIES
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.problem import Observation, assemble
from unify_cli.use_cases.ems.readings import Files, read_columns
from unify_cli.use_cases.ems.report import schedule
from unify_cli.use_cases.ems.timeline import Timeline, meter_of, on_a_timeline


def decide(
    saved: Saved, input: Path, data: CsvData, plant: Site, observation: Observation
) -> tuple[pd.DataFrame, list[str]]:
    data = data.model_copy(update={"path": input, "step_minutes": saved.facts["step_minutes"], "noise": 0})
    readings = read_columns(data, files=Files(growing=True))
    grid, meter = on_a_timeline(readings, data), meter_of(readings)
    now = _now(grid, input, meter.start[~np.isnan(meter.values[:, 0])].max(initial=0))
    if not (data.timezone or data.load.timezone):
        _refuse_another_clock(set(grid.offset.tolist()), saved.facts.get("utc_offsets", []), input)
    today = (grid.date == grid.date[now]).nonzero()[0]
    for name, values in grid.values.items():
        needed = today[today <= now] if name in SERIES else today
        if np.isnan(values[needed]).any():
            raise InputError(
                f"{input} has no {name} for {_stamp(grid, needed[np.isnan(values[needed]).argmax()])}. Today needs its "
                f"measurements from midnight to now ({_stamp(grid, now)}), and its prices and any forecasts to its end."
            )
    whole = whole_dates(grid, list(grid.values))
    days = cut_days(grid, data, np.append(whole[whole < grid.date[now]], grid.date[now]))
    earlier, notes = len(days.instances) - 1, [note for note in grid.notes if "missing" in note]
    if any(name in grid.values and f"{name}_forecast" not in grid.values for name in SERIES):
        if not earlier:
            raise InputError(
                f"{input} needs load_forecast_kw and pv_forecast_kw, or whole earlier days to forecast from."
            )
        if earlier < FORECAST_DAYS:
            notes.append(f"The forecast rests on {earlier} earlier days, where training used {FORECAST_DAYS}.")

    step = int(now - today[0])
    for name in SERIES:
        days.instances.outcome[name][-1, step + 1 :] = days.instances.known[f"{name}_forecast"][-1, step + 1 :]
    problem = assemble(days, plant, observation, None, saved.facts, step, first_day=-1)
    steps = rollout(problem, problem.model(), saved.policy(problem), problem.example, first_step=step).steps
    made = (~np.isnan(steps["cost"][0])).nonzero()[0]
    if not len(made):
        raise InputError(
            "The policy's decision for now breaks a constraint, as a pure-rl policy's can. Nothing was written."
        )
    plan = pd.DataFrame({"timestamp": [_stamp(grid, at) for at in today[made]]} | schedule(steps, 0 * made, made))
    power = round(plan["battery_kw"][0], 2)
    action = "hold the battery" if power == 0 else f"{'discharge' if power > 0 else 'charge'} at {abs(power):g} kW"
    return plan, [*notes, f"At {plan['timestamp'][0]}, from a level of {plant.initial_level_kwh:g} kWh: {action}."]


def _now(grid: Timeline, input: Path, last_row: int) -> int:
    """The step in which the last measured row starts."""
    measured = ~np.isnan([grid.values[name] for name in SERIES if name in grid.values]).any(axis=0)
    steps = np.flatnonzero(measured & (grid.start <= last_row))
    if not len(steps):
        raise InputError(f"{input} has no row with both load and PV measured.")
    return int(steps[-1])


def _refuse_another_clock(offsets: set[int], trained: list[int], input: Path) -> None:
    """The policy knows the time of day. Summer time moves an offset by an hour, but UTC may be no local time at all."""
    offset = max(offsets)
    if trained and not offsets & {*trained} and (0 in (offset, *trained) or abs(offset - trained[0]) > 60):
        raise InputError(
            f"{input} is stamped in UTC{offset / 60:+g}, but the policy's days began at midnight in "
            f"UTC{trained[0] / 60:+g}. Set data.timezone to the zone of the training data."
        )


def _stamp(grid: Timeline, at: int) -> str:
    zone = timezone(timedelta(minutes=int(grid.offset[at])))
    return datetime.fromtimestamp(60 * int(grid.start[at]), UTC).astimezone(zone).isoformat()
