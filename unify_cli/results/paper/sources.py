"""The runs that the figures are drawn from."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from unify_cli.results.folder import RunFolder

SETTINGS = {"paper": "The paper's settings", "default": "Our defaults"}
NAMES = {
    "sequential": "UNIFY sequential",
    "all-at-once": "UNIFY all-at-once",
    "safety-layer": "Safety layer",
    "pure-rl": "Pure RL",
    "tuning": "TUNING",
    "myopic": "Myopic",
    "pto": "PTO",
    "saa": "SAA",
}


@dataclass
class Sources:
    """The finished runs by group, and the budgets that they had."""

    runs: dict[str, list[RunFolder]]
    generated_days: bool
    ems: dict[str, Any]
    wsmc: dict[str, Any]

    @property
    def days(self) -> str:
        """What the EMS runs were made on, in words."""
        return "generated days" if self.generated_days else "the authors' days"

    def table(self, group: str, name: str) -> pd.DataFrame:
        """One table of all runs in a group, with each run's number and mode."""
        frames = [
            run.table(name).assign(run=number, mode=run.config()["mode"]) for number, run in enumerate(self.runs[group])
        ]
        return pd.concat(frames, ignore_index=True)


def spread(mean: float, deviation: float, decimals: int) -> str:
    """A mean with its deviation, where it has one."""
    return " ± ".join(f"{number:z.{decimals}f}" for number in (mean, deviation) if pd.notna(number))
