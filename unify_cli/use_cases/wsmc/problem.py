"""The WSMC as a Problem, and production plans from a saved policy."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unify_cli import InputError, Instances, Problem, Saved, Split, Virtual, evaluate
from unify_cli.use_cases.wsmc import report
from unify_cli.use_cases.wsmc.baselines import Distribution, Floor, Quantile
from unify_cli.use_cases.wsmc.distributions import PoissonRegression
from unify_cli.use_cases.wsmc.features import FeatureFormat
from unify_cli.use_cases.wsmc.files import CsvData, read_features, read_history
from unify_cli.use_cases.wsmc.generated import GeneratedData, generate
from unify_cli.use_cases.wsmc.history import History
from unify_cli.use_cases.wsmc.sets import Sets


def build(data: GeneratedData | CsvData) -> Problem:
    history = read_history(data) if isinstance(data, CsvData) else generate(data)
    split = Split.of(history.instances, data)
    demand, x = split.train.outcome["demand"], history.instances.known["x"][:, 0]
    facts = {"sets": history.sets.as_json(), "whole": demand.dtype.kind == "i", "most_units": float(demand.max())}
    if isinstance(data, CsvData):
        facts["ranges"] = {name: [x[:, at].min(), x[:, at].max()] for at, name in enumerate(history.features)}
        facts["day_first"] = history.day_first
    return assemble(history, split, facts, None if isinstance(data, CsvData) else data.distribution)


def assemble(history: History, split: Split, facts: dict[str, Any], distribution: Distribution | None) -> Problem:
    sets = history.sets
    if not len(sets.useful):
        raise InputError("Every set costs more than buying its products, so there is nothing to plan.")
    return Problem(
        stage=sets.stage,
        data=split,
        virtual={"demand": Virtual(low=0, integer=facts["whole"])},
        forecaster=PoissonRegression(),
        control_ranges={"units": (0, facts["most_units"])},
        baselines={"floor": partial(Floor, distribution), "quantile": Quantile},
        references=("floor",),
        report=partial(report.add, history, distribution),
        notes=history.notes,
        layout={"features": history.features, "products": history.products},
        facts=facts,
    )


def decide(saved: Saved, input: Path, data: FeatureFormat) -> tuple[pd.DataFrame, list[str]]:
    """The sets were saved with the policy, so the training files are not needed."""
    sets, features, products = Sets.from_json(saved.facts["sets"]), saved.layout["features"], saved.layout["products"]
    x = read_features(input, features, data, saved.facts)
    rows = Instances({"x": x}, {"demand": np.zeros((len(x), len(products)))})
    problem = assemble(History(sets, rows, features, products), Split(rows, rows, rows), saved.facts, None)
    result = evaluate(problem, saved.policy(problem), rows, saved.limits)
    units = np.rint(result.steps["units"][:, 0]).astype(int)
    row, column = units.nonzero()
    plan = pd.DataFrame({"row": row, "set": np.array(sets.names)[sets.useful][column], "units": units[row, column]})
    notes = [f"Planned {len(x)} rows. Sets with no units are left out."]
    if result.unproved.any():
        notes.append(f"{result.unproved.sum()} plans were not proved optimal within solver.time_limit.")
    return plan, notes
