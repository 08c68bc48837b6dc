"""Amounts and dates as a customer reads them, and the templates that hold the pages' words."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from unify_cli.use_cases.ems.pages.charts import unbroken

SYMBOLS = {"EUR": "€", "GBP": "£", "USD": "$"}
MOST_SPANS = 16


def money(amount: float, currency: str | None, digits: int | None = None) -> str:
    """An amount with its currency. Small ones keep their cents, unless `digits` says how many decimals to show."""
    digits = (2 if abs(amount) < 100 else 0) if digits is None else digits
    sign = "\u2212" if round(amount, digits) < 0 else ""
    figure = f"{abs(amount):,.{digits}f}"
    symbol = SYMBOLS.get(currency or "", currency or "")
    return f"{sign}{symbol}{figure}" if len(symbol) < 2 else f"{sign}{figure}\u00a0{symbol}"


def about(amount: float, currency: str | None) -> str:
    """An estimate, to three significant figures."""
    places = 2 - math.floor(math.log10(abs(amount))) if amount else 0
    return money(round(amount, min(places, 0)), currency, digits=0)


def quantity(value: float) -> str:
    """A power, an energy or a count, with a decimal only where it is small."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:,.1f}".removesuffix(".0")


def spans(dates: pd.DatetimeIndex) -> str:
    """Dates as unbroken runs, such as "22 Jan 2019 to 28 Jan 2019"."""
    runs = unbroken(dates)
    if len(runs) > MOST_SPANS:
        return f"{len(runs)} stretches from {day(runs[0][0])} to {day(runs[-1][1])}"
    return "; ".join(span(first, last) for first, last in runs)


def span(first: pd.Timestamp, last: pd.Timestamp) -> str:
    """One run of dates, without repeating the month or the year."""
    if first == last:
        return day(first)
    if first.year != last.year:
        return f"{day(first)} to {day(last)}"
    return f"{first.day} to {day(last)}" if first.month == last.month else f"{first.day} {first:%b} to {day(last)}"


def day(date: pd.Timestamp) -> str:
    """Such as "5 Jan 2024"."""
    return f"{date.day} {date:%b %Y}"


def rendered(template: str, currency: str | None, **values: Any) -> str:
    """A page from its template in this folder. Every value is escaped, unless the template marks it as safe."""
    import jinja2  # deciding does without it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["money"] = lambda amount, digits=None: money(amount, currency, digits)
    environment.filters["figure"] = lambda amount, digits: money(amount, None, digits)
    environment.filters |= {"about": partial(about, currency=currency), "quantity": quantity}
    return environment.get_template(template).render(currency=currency, **values)
