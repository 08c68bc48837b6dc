"""The command for the interval that starts now, and the expected plan as far as prices are known."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from unify_cli import Decider, InputError, Saved
from unify_cli.use_cases.ems.as_trained import as_trained
from unify_cli.use_cases.ems.columns import CsvData
from unify_cli.use_cases.ems.installation import Observation
from unify_cli.use_cases.ems.inverter import COMMAND
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.problem import assemble
from unify_cli.use_cases.ems.readings import Reading, read_columns
from unify_cli.use_cases.ems.report import schedule
from unify_cli.use_cases.ems.situation import Situation, days_to_decide, level_read, peaks_read, situation_at
from unify_cli.use_cases.ems.timeline import site_zone

LEVEL, PEAK = "plant.initial_level_kwh", "plant.initial_peak_kw"


def decide(
    saved: Saved,
    input: Path | None,
    data: CsvData,
    plant: Site,
    observation: Observation,
    given: Mapping[str, Any],
    now: str | None = None,
    max_age_minutes: Annotated[int, Field(ge=0, le=7 * 1440)] = 360,
    plan_hours: Annotated[float, Field(ge=0, le=48)] = 48,
) -> tuple[pd.DataFrame, list[str], dict[str, Any]]:
    """The plan, the lines to print, and the same for JSON. The last three parameters are keys of the command."""
    data, readings = _read(saved, input, data, plant, given)
    seen = saved.facts.get("files", {}).get("seen", {})
    situation = situation_at(now, readings, data, plant, seen, max_age_minutes)
    if site_zone(readings, data) is None:
        _refuse_another_clock(situation, saved.facts.get("utc_offsets", []))
    plant = _as_it_stands(plant, given, situation, readings)
    plan = _plan(saved, data, plant, observation, situation, plan_hours)

    first = plan.iloc[0]
    notes = _how_stamps_were_read(readings) + [f"Assumed: {line}" for line in situation.assumed]
    notes.append(f"At {first['timestamp']}, from a level of {plant.initial_level_kwh:g} kWh: {_in_words(first)}.")
    if now is None and situation.timeline.start[situation.now + 1] < time.time() / 60:
        notes.append("That interval is over. For the one that starts now, add now=clock.")

    rows = json.loads(plan.to_json(orient="records", double_precision=6))
    summary = {"status": "ok"} | {key: rows[0][key] for key in ("timestamp", "valid_until", "action", *COMMAND)}
    summary |= {"battery_kw": rows[0]["battery_kw"], "initial_level_kwh": plant.initial_level_kwh}
    if plant.has_peak_charge:
        summary["initial_peak_kw"] = float(np.max(plant.initial_peak_kw, initial=0))
    summary |= {"assumed": situation.assumed, "plan": rows}
    plan["assumed"] = [" ".join(situation.assumed), *[""] * (len(plan) - 1)]
    return plan, notes, summary


def _read(
    saved: Saved, source: Path | None, data: CsvData, plant: Site, given: Mapping[str, Any]
) -> tuple[CsvData, dict[str, Reading]]:
    """The readings, with those of the level and the month's imports unless keys give them."""
    data, files = as_trained(saved, data, given, source)
    if data.file_of("load") is None:
        raise InputError("input is needed: add input=FILE.")
    data = data.model_copy(update={"step_minutes": saved.facts["step_minutes"], "noise": 0})
    extra = [] if LEVEL in given else ["level"]
    if plant.has_peak_charge and PEAK not in given:
        extra += ["grid_import", "battery"]
    readings = read_columns(data, plant.needs_price, files, tuple(extra))

    # With or without an export price, the tariff is another one.
    trained = saved.facts.get("files", {}).get("series")
    if trained and "export_price" in trained and "export_price" not in readings and plant.needs_price:
        raise InputError("The policy was trained with an export price, and there is none. Set data.export_price.path.")
    if trained and "export_price" not in trained and not data.export_price.is_given:
        readings.pop("export_price", None)
    return data, readings


def _as_it_stands(plant: Site, given: Mapping[str, Any], situation: Situation, readings: dict[str, Reading]) -> Site:
    """The plant with its level and its month's peaks, from the keys or else from the readings."""
    measured = float(given[LEVEL]) if LEVEL in given else level_read(situation, readings.get("level"), plant)
    level = plant.within_capacity(measured, plant.capacity_kwh)
    if not 0 <= level <= plant.capacity_kwh:
        raise InputError(f"A level of {level:g} kWh cannot be that of a battery of {plant.capacity_kwh:g} kWh.")
    if level != measured:
        situation.assumed.append(f"The level of {measured:g} kWh is taken to be {level:g}.")
    if "load" not in readings and "battery" not in readings:
        situation.assumed.append("The grid's readings include no battery. If they do, add a column battery_kw.")

    state: dict[str, Any] = {"initial_level_kwh": level}
    if plant.has_peak_charge and PEAK not in given:
        state["initial_peak_kw"] = peaks_read(situation, plant, readings)
    return plant.model_copy(update=state)


def _plan(
    saved: Saved, data: CsvData, plant: Site, observation: Observation, situation: Situation, hours: float
) -> pd.DataFrame:
    """The policy's decisions from now on, should the forecast come true."""
    timeline = situation.timeline
    last_wanted = situation.now + max(round(hours * 60 / timeline.step) - 1, 0)
    with_tomorrow = plant.carry_over and timeline.date[last_wanted] > situation.today
    days, today, last_step = days_to_decide(situation, data, with_tomorrow)
    step = situation.now - int(timeline.date.searchsorted(situation.today))
    count = min(last_step, last_wanted) - situation.now + 1

    problem = assemble(days, plant, observation, None, saved.facts, step, today)
    steps = Decider(saved, problem).plan(problem.example, step, count).steps
    rows, made = (~np.isnan(steps["cost"])).nonzero()
    if not len(made) or (rows[0], made[0]) != (0, step):
        raise InputError("The policy's decision for now breaks a constraint, as a pure-rl policy's can.")
    stamps = [timeline.stamp(situation.now + ahead) for ahead in range(len(made) + 1)]
    return pd.DataFrame({"timestamp": stamps[:-1]} | schedule(steps, rows, made) | {"valid_until": stamps[1:]})


def _refuse_another_clock(situation: Situation, trained: list[int]) -> None:
    """The policy knows the time of day. Summer time moves an offset by an hour, but UTC may be no local time at all."""
    offsets = set(situation.timeline.offset.tolist())
    if not trained or offsets & set(trained):
        return
    offset = max(offsets)
    if 0 in (offset, *trained) or abs(offset - trained[0]) > 60:
        raise InputError(
            f"The readings are stamped in UTC{offset / 60:+g}, but the policy's days began at midnight in "
            f"UTC{trained[0] / 60:+g}. Set data.timezone to the zone of the training data."
        )


def _how_stamps_were_read(readings: dict[str, Reading]) -> list[str]:
    ending = [name for name, reading in readings.items() if reading.parts[0].form.stamps == "end"]
    return [f"The stamps of {' and '.join(ending)} are read as the ends of their intervals."] if ending else []


def _in_words(row: pd.Series) -> str:
    least, most, cap = (round(row[name], 2) for name in COMMAND)
    words = str(row["action"])
    if least == most != 0:
        words += f" at {abs(most):g} kW"
    elif least != most:
        words += f", with the battery between {least:g} and {most:g} kW"
    return words if np.isnan(cap) else f"{words}, and keep imports below {cap:g} kW"
