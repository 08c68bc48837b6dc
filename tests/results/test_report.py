import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY_EMS
from scipy import stats

from unify_cli.results import plots, tables
from unify_cli.results.statistics import compare


def test_the_report_matches_statistics_worked_from_the_runs(unify):
    keys = (*TINY_EMS, "baselines=[myopic,oracle]", "hydra/launcher=basic", "output_dir=sweep")
    unify("train", "-m", *keys, "mode=sequential", "seed=0,1,2")
    unify("train", "-m", *keys, "mode=safety-layer", "seed=0,2")
    report = pd.read_csv("sweep/report.csv", dtype={"missing_seeds": str}).set_index("method")
    costs = [
        pd.read_csv(path).pivot(index="instance", columns="method", values="cost")
        for path in Path("sweep").glob("ems-seq*/costs.csv")
    ]
    for column, values in (
        ("mean_cost", [c["sequential"].mean() for c in costs]),
        ("vs_myopic", sum(c["sequential"] - c["myopic"] for c in costs) / 3),
    ):
        expected = [np.mean(values), *stats.ttest_1samp(values, 0).confidence_interval()]
        assert list(report.loc["sequential", [column, f"{column}_low", f"{column}_high"]]) == pytest.approx(expected)
    assert report["missing_seeds"]["safety-layer"] == "1" and report["best"]["sequential"]
    assert not re.search(r'(src|href)="(?!data:)', Path("sweep/report.html").read_text())

    # Test costs have no say in which setting is best.
    for path in Path("sweep").glob("ems-safety*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"validation": {"cost": 1, "failure_rate": 0}}))
    next(Path("sweep").glob("ems-seq*/summary.csv")).write_text("damaged")
    assert "cannot be read" in unify("report", "dir=sweep")
    report = pd.read_csv("sweep/report.csv").set_index("method")
    assert report["best"]["safety-layer"] and report["mean_cost"]["safety-layer"] > report["mean_cost"]["sequential"]


def test_failed_episodes_enter_no_mean_and_ratios_need_a_positive_oracle():
    assert compare(np.array([3, np.nan, 6]), np.array([2.0, 100, 6])) == {
        "mean_cost": 4.5,
        "ratio": 4.5 / 4,
        "gap": 0.25,
        "failed": 1,
    }
    assert np.isnan(compare(np.array([3.0, 1]), np.array([2.0, -1]))["gap"])


def test_a_users_text_stays_text():
    table = pd.DataFrame({"@name": ["=1+1", "<b>", "50%_a", "-3"], "cost": [-1.5, 2, 3, 4]})
    assert tables.to_csv(table).splitlines() == ["'@name,cost", "'=1+1,-1.5", "<b>,2.0", "50%_a,3.0", "-3,4.0"]
    assert "&lt;b&gt;" in tables.to_html(table) and r"\<b\>" in tables.to_markdown(table)
    assert r"50\%\_a" in tables.to_latex(table) and r"\textless{}b\textgreater{}" in tables.to_latex(table)

    def draw():
        figure, axes = plots.new_figure()
        axes.set_title(r"$\frac{$ <b>")  # not valid as mathematics
        return figure

    assert plots.render(draw)["png"].startswith(b"\x89PNG")
