import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLE

from unify_cli.use_cases.ems.pages.sizing import Capital
from unify_cli.use_cases.ems.pages.yearly import over_a_year

YEAR = pd.date_range("2023-01-01", "2023-12-31")
QUICK = ["data=csv", "budget=0.01", "plant.currency=EUR"]


def text_of(path):
    page = Path(path).read_text(encoding="utf-8")
    assert not re.search(r"<script|<link|<img|src=|url\(|https?:", page)  # it needs nothing but itself
    return " ".join(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL).split())


def test_the_customers_page_has_the_runs_own_bills_and_no_year_from_a_spring(unify):
    keys = [f"data.path={SAMPLE}", "data.step_minutes=60", "plant.site_name=<script>Tom & Co"]
    unify("train", *QUICK, *keys, "baselines=[no-battery,self-consumption]", "plots=false", "output_dir=run")
    text, bill = text_of("run/customer.html"), pd.read_csv("run/summary.csv", index_col="method")["bill"].round(2)
    assert "&lt;script&gt;Tom &amp; Co" in text and "cannot give a figure for a whole year" in text
    assert f"would have saved €{bill['no-battery'] - bill['sequential']:,.2f}" in text
    assert f"€{abs(bill['self-consumption'] - bill['sequential']):,.2f} more" in text
    assert "The days used: 6 to 14 Apr 2024" in text


def test_the_yearly_interval_holds_the_true_sum():
    """Savings follow the seasons, and the weather of a week."""
    rng, held = np.random.default_rng(0), 0
    seasons = 10 + 8 * np.sin(2 * np.pi * np.arange(365) / 365)
    for trial in range(100):
        daily = pd.Series(seasons + rng.normal(0, 3, 53).repeat(7)[:365], YEAR)
        estimate = over_a_year(daily[np.arange(365) // 7 % 4 == trial % 4], by_month=False)
        held += estimate.low < 3652.5 < estimate.high
        assert estimate.high - estimate.low < 0.8 * 3652.5
    assert held >= 90


def test_a_season_that_is_there_twice_counts_once():
    dates = pd.date_range("2023-01-01", "2024-03-31")
    daily = pd.Series(np.where(dates.month <= 3, 10.0, 0.0), dates)
    assert over_a_year(daily, by_month=True).mean == pytest.approx(900, rel=0.03)
    assert over_a_year(daily[dates.month % 4 == 1], by_month=True) is not None
    assert over_a_year(daily[dates.month <= 8], by_month=True) is None


def test_payback_and_present_value_match_the_formulas_of_an_annuity():
    capital = Capital.default(per_kwh=400, per_kw=100, fixed=500, years=10, discount_rate=0.05)
    assert capital.cost(10, 5) == 5000 and capital.payback(800, 5000) == pytest.approx(6.25)
    assert capital.present_value(800, 5000) == pytest.approx(800 * 7.721735 - 5000)
    assert np.isnan(Capital.default(per_kwh=1, fade=0.2).payback(800, 5000))  # all its years add up to 4,000
    assert Capital.default(per_kwh=1, upkeep=0.06).payback(800, 5000) == pytest.approx(10)


def test_sizes_come_in_order_with_one_recommendation(unify):
    keys = [f"data.path={ROOT / 'data' / 'generated_year.csv'}", "plant.capacity_kwh=400,40", "capital.per_kwh=150"]
    printed = unify("size", *QUICK, *keys, "workers=1", "output_dir=sizes")
    table = pd.read_csv("sizes/sizes.csv")
    assert table[["capacity_kwh", "power_kw", "recommended"]].values.tolist() == [[40, 20, True], [400, 200, False]]
    for size in table.itertuples():
        summary = pd.read_csv(f"sizes/{size.run}/savings.csv")
        assert size.yearly_saving == pytest.approx(365.25 * summary["saved"].mean(), rel=0.03)
    assert "We recommend 40 kWh with 20 kW" in printed and "We recommend 40 kWh" in text_of("sizes/sizing.html")
    assert "40 kWh and 20 kW would save It would save about €" in text_of("sizes/battery_40kWh_20kW.html")
    assert "capital.per_kwh" in unify("size", *QUICK, *keys[:2], code=2)
