"""Writes the small generated samples in data/, which show each input format."""

from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(__file__).resolve().parent.parent / "data"


def site(days: int, start: str = "2024-03-11", seed: int = 0) -> pd.DataFrame:
    """A workshop with a PV roof, in steps of 15 minutes, with hourly prices."""
    rng = np.random.default_rng(seed)
    first = pd.Timestamp(start, tz="Europe/Berlin")
    stamps = pd.date_range(first, first + pd.DateOffset(days=days), freq="15min", inclusive="left")
    hour, day = (stamps.hour + stamps.minute / 60).to_numpy(), pd.factorize(stamps.date)[0]
    working = (stamps.day_of_week < 5) & (hour >= 7) & (hour < 17)
    load = (7 + 30 * working * rng.uniform(0.7, 1.2, days)[day]) * rng.lognormal(0, 0.12, len(stamps))
    season = 0.65 - 0.35 * np.cos(2 * np.pi * (stamps.day_of_year.to_numpy() + 10) / 365)
    sun = np.clip(0.6 + 0.25 * np.convolve(rng.normal(size=days + 1), [0.8, 0.6], "valid"), 0.1, 1)[day] * season
    pv = 170 * sun * np.maximum(np.cos((hour - 13) / (9 + 6 * season) * np.pi), 0) ** 2 * (abs(hour - 13) < 7)
    whole = np.floor(hour)
    price = (
        rng.uniform(50, 80, days)[day] + 30 * np.exp(-((whole - 8) ** 2) / 4) + 50 * np.exp(-((whole - 19) ** 2) / 5)
    )
    price += rng.normal(0, 4, (days, 24))[day, whole.astype(int)] - 130 * sun * np.exp(-((whole - 13) ** 2) / 8)
    columns = {"load_kw": load, "pv_kw": pv * rng.uniform(0.85, 1, len(stamps)), "price_per_mwh": price}
    return pd.DataFrame(
        {"timestamp": [stamp.isoformat() for stamp in stamps]} | {k: v.round(1) for k, v in columns.items()}
    )


def hourly(quarters: pd.DataFrame) -> pd.DataFrame:
    """The means of each four rows, which keeps a year's file small."""
    hours = quarters.groupby(np.arange(len(quarters)) // 4)
    means = hours.mean(numeric_only=True).round(1)
    return pd.concat([hours["timestamp"].first().str.replace(":00+", "+"), means], axis=1)


def bakery(periods: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    visitors, temperature = rng.integers(80, 400, periods), rng.uniform(-5, 30, periods).round(1)
    rates = {
        "bread": visitors / 6,
        "rolls": visitors / 3,
        "cake": visitors / 20 + 10 - temperature / 4,
        "pie": visitors / 25,
    }
    return pd.DataFrame(
        {"visitors": visitors, "temperature": temperature} | {f"demand_{k}": rng.poisson(v) for k, v in rates.items()}
    )


SETS = """\
set,cost,bread,rolls,cake,pie
bread tray,5,4,,,
roll tray,4,,12,,
mixed tray,5,2,8,,
cake tin,6,,,2,
sweet tray,7,,,2,1
pie dish,5,,,,2
penalty,,9,3,20,16
"""

if __name__ == "__main__":
    days = site(35)
    days.to_csv(DATA / "generated_site.csv", index=False)
    today = days[-8 * 96 :].copy()
    today.loc[today.index[-55:], ["load_kw", "pv_kw"]] = np.nan
    today.to_csv(DATA / "generated_site_today.csv", index=False)
    hourly(site(365, start="2023-01-01", seed=1)).to_csv(DATA / "generated_year.csv", index=False)
    bakery(300).to_csv(DATA / "generated_history.csv", index=False)
    bakery(3, seed=1)[["visitors", "temperature"]].to_csv(DATA / "generated_features.csv", index=False)
    (DATA / "generated_sets.csv").write_text(SETS)
