"""The WSMC as a Problem, and production plans from a saved policy."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unify_cli import Decider, InputError, Instances, Problem, Saved, Split, Virtual
from unify_cli.use_cases.wsmc import report
from unify_cli.use_cases.wsmc.baselines import FittedNegativeBinomial, FittedPoisson, Floor, Quantile
from unify_cli.use_cases.wsmc.distributions import PoissonRegression
from unify_cli.use_cases.wsmc.features import FeatureFormat
from unify_cli.use_cases.wsmc.files import CsvData, read_features, read_history
from unify_cli.use_cases.wsmc.generated import GeneratedData, generate
from unify_cli.use_cases.wsmc.history import History
from unify_cli.use_cases.wsmc.sets import Sets


def build(data: GeneratedData | CsvData) -> Problem:
    """The problem to train on. Its `facts` are all that deciding needs later."""
    history = read_history(data) if isinstance(data, CsvData) else generate(data)
    split = Split.of(history.instances, data)
    demand = split.train.outcome["demand"]
    facts = {"sets": history.sets.as_json(), "whole": demand.dtype.kind == "i", "most_units": float(demand.max())}
    if isinstance(data, CsvData):
        columns = zip(history.features, history.instances.known["x"][:, 0].T, strict=True)
        facts["ranges"] = {name: [values.min(), values.max()] for name, values in columns}
        facts["day_first"] = history.day_first
    return _assemble(history, split, facts)


def rebuild(saved: Saved, instances: Instances) -> Problem:
    """The problem on the instances to decide for. The sets were saved with the policy, so it needs no file."""
    features, products = saved.layout["features"], saved.layout["products"]
    history = History(Sets.from_json(saved.facts["sets"]), instances, features, products)
    return _assemble(history, instances, saved.facts)


def decide(saved: Saved, input: Path, data: FeatureFormat) -> tuple[pd.DataFrame, list[str]]:
    """The units of each set to produce, for each row of features in the file `input`."""
    x = read_features(input, saved.layout["features"], data, saved.facts)
    # The problem takes only the shape of the demand from this. A policy never sees it.
    rows = Instances({"x": x}, {"demand": np.zeros((len(x), len(saved.layout["products"])))})
    decision = Decider(saved, rebuild(saved, rows)).decide(rows)

    sets = Sets.from_json(saved.facts["sets"])
    units = np.rint(decision.values["units"]).astype(int)
    row, column = units.nonzero()
    plan = pd.DataFrame({"row": row, "set": np.array(sets.names)[sets.useful][column], "units": units[row, column]})
    notes = [f"Planned {len(x)} rows. Sets with no units are left out."]
    if unproved := np.count_nonzero(decision.status):
        notes.append(f"{unproved} plans were not proved optimal within solver.time_limit.")
    return plan, notes


def _assemble(history: History, data: Split | Instances, facts: dict[str, Any]) -> Problem:
    if not len(history.sets.useful):
        raise InputError("Every set costs more than buying its products, so there is nothing to plan.")
    return Problem(
        stage=history.sets.stage,
        data=data,
        virtual={"demand": Virtual(low=0, integer=facts["whole"])},
        forecaster=PoissonRegression(),
        control_ranges={"units": (0, facts["most_units"])},
        baselines={
            "fitted-poisson": partial(FittedPoisson, history.sets),
            "fitted-negbin": partial(FittedNegativeBinomial, history.sets),
            "floor": partial(Floor, history.sets, history.true_dispersion),
            "quantile": Quantile,
        },
        references=("floor",),
        report=partial(report.add, history),
        notes=history.notes,
        layout={"features": history.features, "products": history.products},
        facts=facts,
    )
