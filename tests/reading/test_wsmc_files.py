from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from unify_cli import InputError, TableFormat
from unify_cli.use_cases.wsmc.files import read_sets

SETS = [["set", "cost", "bread", "rolls"], ["tray", 5, 1.125, None], ["basket", 2, None, 8], ["penalty", None, 9, 3]]


def saved(rows, name):
    if name.endswith("csv"):
        pd.DataFrame(rows).to_csv(name, header=False, index=False)
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(name)
    return Path(name)


def test_sets_in_a_workbook_need_no_decimal_mark():
    sets = read_sets(saved(SETS, "sets.xlsx"), TableFormat())
    assert sets.covers.toarray().tolist() == [[1.125, 0], [0, 8]] and sets.penalty.tolist() == [9, 3]


@pytest.mark.parametrize("name", ["sets.csv", "sets.xlsx"])
@pytest.mark.parametrize("row", [1, 3], ids=["units", "penalty"])
@pytest.mark.parametrize("cell", ["#REF!", "n/a", "-", True])
def test_a_cell_that_is_not_a_number_is_not_read_as_none(name, row, cell):
    rows = [list(each) for each in SETS]
    rows[row][3] = cell
    with pytest.raises(InputError, match=f"line {row + 1}, column 'rolls'.*is not a number"):
        read_sets(saved(rows, name), TableFormat(decimal="."))


def test_plans_follow_the_weekday_and_the_weather(unify):
    rng, dates = np.random.default_rng(0), pd.date_range("2024-01-01", periods=280)
    weather = rng.choice(["Sun", "rain"], len(dates))
    rate = 20 + 60 * (dates.day_of_week == 5) + 30 * (weather == "Sun")
    history = {"Date": dates.strftime("%d/%m/%Y"), "Weather": weather, "demand_bread": rng.poisson(rate)}
    pd.DataFrame(history).to_excel("history.xlsx", index=False)
    Path("sets.csv").write_text("set,cost,bread\nloaf,1,1\npenalty,,2\n")  # so the best plan is the median demand
    files = ["data=csv", "data.path=history.xlsx", "data.sets=sets.csv"]
    unify("train", "use_case=wsmc", *files, "budget=0.1", "baselines=[pto]", "plots=false", "output_dir=run")

    # These dates read both ways, so the history's order is used: a Friday and two Saturdays in November.
    Path("next.csv").write_text("weather,date\nrain,01/11/2024\nRAIN,02/11/2024\nsun,09/11/2024\n")
    unify("decide", "run=run", "input=next.csv", "output=plan.csv")
    np.testing.assert_allclose(pd.read_csv("plan.csv")["units"], [20, 80, 110], rtol=0.15)

    Path("next.csv").write_text("weather,date\nsnow,01/11/2024\n")
    assert "'snow' is not one of the history's categories" in unify(
        "decide", "run=run", "input=next.csv", "output=plan.csv", code=2
    )
