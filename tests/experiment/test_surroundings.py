"""A run is known by the problem that it solved, and works where people run it."""

import errno
import fcntl
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from helpers import summary

from unify_cli.commands.main import main

SHOP = """
import json
from helpers import store, store_problem

def build():
    side = json.load(open("side.json"))

    def stage(stock, price, need, keep):
        {body}

    return store_problem(12, 2, stage, notes=["Zużycie (kW)"], report={report})

def broken_plot(results):
    results.figures["own"] = lambda: 1 / 0

def broken_report(results):
    raise ValueError("no such column")
"""
COMPILED = "return store(stock, price + side['fee'], need, keep)"
RARELY = "return store(stock, price + side['fee'] * (3.1 < price < 3.19), need, keep)"
REBUILT = RARELY.replace("(3.1 < price < 3.19)", "(str(price)[:3] == '3.1')")
KEYS = ("train", "use_case=shop", "--config-dir=.", "trainer.steps=200", "baselines=[myopic]")


def shop(body=COMPILED, report=None, fee=0):
    Path("use_case").mkdir(exist_ok=True)
    Path("use_case/shop.yaml").write_text("build: shop.py:build")
    Path("shop.py").write_text(SHOP.format(body=body, report=report), encoding="utf-8")
    Path("side.json").write_text(f'{{"fee": {fee}}}')


@pytest.mark.parametrize("body", [COMPILED, RARELY, REBUILT], ids=["compiled", "in a branch", "rebuilt"])
def test_a_changed_side_file_makes_another_problem(unify, body):
    keys = (*KEYS, "plots=false", "mode=sequential", "trainer.pairs=2", "trainer.checks=1")
    shop(body)
    unify(*keys, "output_dir=runs/one")
    assert "finished already" in unify(*keys, "output_dir=runs/one")
    shop(body, fee=1)
    assert "another config, data or code" in unify(*keys, "output_dir=runs/one", code=2)
    unify(*keys, "seed=1", "output_dir=runs/two")
    assert summary("runs/two")["mean_cost"]["myopic"] > summary("runs/one")["mean_cost"]["myopic"]  # not the cached
    unify("report", "dir=runs")
    report = pd.read_csv("runs/report.csv")
    assert list(report["seeds"]) == [1, 1] and list(report["task"]) == [1, 2]


def test_a_plot_that_fails_costs_nothing_else(unify):
    shop(report="broken_plot")
    with matplotlib.rc_context({"text.usetex": True, "text.latex.preamble": r"\nosuchcommand"}):
        printed = unify(*KEYS, "output_dir=run")
    assert "plots/own.png could not be drawn: ZeroDivisionError" in printed
    assert {path.stem for path in Path("run/plots").iterdir()} == {"cost_by_method", "learning_curve", "trajectories"}


def test_a_report_that_fails_leaves_the_tables():
    shop(report="broken_report")
    with pytest.raises(ValueError, match="no such column"):
        main([*KEYS, "output_dir=run"])
    assert list(summary("run").index) == ["sequential", "myopic"]


def test_the_backend_that_a_notebook_names_is_not_needed():
    code = "from unify_cli.results import plots; plots.render(lambda: plots.new_figure()[0])"
    environment = os.environ | {"MPLBACKEND": "module://a_backend_that_is_not_installed"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.parametrize("command", ["train", "check"])
def test_output_with_a_narrow_encoding(monkeypatch, command):
    shop()
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    assert main([command, *KEYS[1:], "plots=false"]) == 0
    assert rb"Zu\u017cycie" in output.buffer.getvalue()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(unify, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    shop()
    monkeypatch.setattr(fcntl, "flock", refuse)
    unify(*KEYS, "plots=false", "output_dir=run")
    assert "finished already" in unify(*KEYS, "plots=false", "output_dir=run")


def test_terminating_a_sweep_stops_its_workers():
    keys = ["data.days=6", "baselines=[]", "trainer.steps=10000000000", "seed=0,1", "hydra.launcher.n_jobs=2"]
    command = [sys.executable, "-m", "unify_cli", "train", "-m", *keys, "output_dir=sweep"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            while len(list(Path("sweep").glob("*/run.json"))) < 2:
                assert process.poll() is None
                time.sleep(0.05)
            process.terminate()
            # The workers share the pipe, so it ends only when all of them have.
            printed = process.communicate(timeout=120)[1]
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 1 and "To go on, repeat the command" in printed
