"""Figs. 4, 6 and 7 and Table 8. Each has a function for its data, and each figure another that draws it."""

from typing import Any

import numpy as np
import pandas as pd

from unify_cli.results.paper.sources import NAMES, SETTINGS, Sources, spread
from unify_cli.results.plots import band, colour, new_figure

EPOCH = 9600  # stage solves in one of the paper's batches
PUBLISHED = {  # gap, epoch time and decision time
    "all-at-once": ("0.002 ± 0.002", "9.86 ± 5.09", "171 ± 55"),
    "sequential": ("0.004 ± 0.003", "19.28 ± 1.57", "224 ± 50"),
    "tuning": ("0.003 ± 0.002", "", ""),
    "safety-layer": ("0.118 ± 0.063", "19.16 ± 15.59", "291 ± 78"),
    "pure-rl": ("0.117 ± 0.071", "7.05 ± 1.31", "159 ± 39"),
}


def battery_flows(sources: Sources) -> pd.DataFrame:
    """The numbers of Figure 4."""
    runs = [run for run in sources.runs["ems-default"] if run.config()["mode"] == "sequential"]
    schedule = pd.concat([run.table("schedule") for run in runs])
    flows = schedule[schedule["method"].isin(["myopic", "sequential"])].groupby(["method", "hour"])["battery_kw"]
    return flows.agg(mean_kw="mean", std_kw=lambda values: values.std(ddof=0)).reset_index().assign(data=sources.days)


def draw_battery_flows(data: pd.DataFrame) -> Any:
    """Figure 4: the battery's flow over a day."""
    figure, axes = new_figure()
    for method, rows in data.groupby("method"):
        mean, deviation = rows["mean_kw"], rows["std_kw"]
        axes.plot(rows["hour"], mean, "--" if method == "myopic" else "-", color=colour(method), label=NAMES[method])
        band(axes, rows["hour"], mean - deviation, mean + deviation, method)
    axes.set(
        xlabel="Hour of day (h)", ylabel="Battery flow (kW, discharge positive)", xlim=(0, 24), xticks=range(0, 25, 3)
    )
    axes.set_title(f"Mean and one standard deviation over the test days ({data['data'].iloc[0]})", fontsize=9)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def curves(modes: tuple[str, ...], with_tuning: bool, sources: Sources) -> pd.DataFrame:
    """The cost of the best checkpoint so far, on the test days that TUNING is run on."""
    frames = []
    for settings in SETTINGS:
        group = f"ems-{settings}"
        curve, summary = sources.table(group, "test_curve"), sources.table(group, "summary")
        tuning = summary[summary["method"] == "tuning"].iloc[0]
        curve["failed_percent"] = 100 * sources.table(group, "learning_curve")["failure_rate"]
        points = curve[curve["mode"].isin(modes)].groupby(["mode", "steps"])
        frame = points.agg(
            seconds=("seconds", "mean"),
            ratio=("ratio", "mean"),
            ratio_low=("ratio", "min"),
            ratio_high=("ratio", "max"),
            failed_percent=("failed_percent", "mean"),
            failed_low=("failed_percent", "min"),
            failed_high=("failed_percent", "max"),
        )
        frame = frame.reset_index().rename(columns={"mode": "method"})
        if with_tuning:
            seconds = sources.table(group, "equal_time").query("method == 'tuning'")["seconds"].iloc[0]
            frame.loc[len(frame)] = {"method": "tuning", "seconds": seconds, "ratio": tuning["ratio"]}
        frames.append(frame.assign(settings=settings, days=tuning["instances"]))
    return pd.concat(frames, ignore_index=True).assign(data=sources.days)


def draw_curves(data: pd.DataFrame) -> Any:
    """Figures 6 and 7: the test cost as training goes on."""
    fails = "pure-rl" in set(data["method"])
    height_ratios, height = ([2, 1], 4.9) if fails else ([1], 3.6)
    figure, panels = new_figure(
        len(height_ratios), height, 7.4, 2, squeeze=False, sharex="col", sharey="row", height_ratios=height_ratios
    )
    for column, (settings, title) in enumerate(SETTINGS.items()):
        axes, shown = panels[0, column], data[data["settings"] == settings]
        for (method, rows), marker in zip(shown.groupby("method"), "os^D", strict=False):
            style = {"color": colour(method), "marker": marker, "markersize": 2.5}
            if method == "tuning":
                axes.axhline(rows["ratio"].iloc[0], color=colour(method), linestyle="--", label="TUNING")
                axes.axvline(rows["seconds"].iloc[0], color=colour(method), linestyle=":", label="TUNING's time")
                continue
            axes.plot(rows["seconds"], rows["ratio"], label=NAMES[method], **style)
            band(axes, rows["seconds"], rows["ratio_low"], rows["ratio_high"], method)
            if method == "pure-rl":
                panels[1, column].plot(rows["seconds"], rows["failed_percent"], **style)
                band(panels[1, column], rows["seconds"], rows["failed_low"], rows["failed_high"], method)
        axes.axhline(1, color=colour("oracle"), linewidth=0.8, label="Oracle")
        policies = "one policy per day" if settings == "paper" else "one policy; range over seeds"
        axes.set_title(f"{title}\n({policies}; days: {shown['days'].iloc[0]:.0f})", fontsize=9)
        panels[-1, column].set(xlabel="Training time per policy (s)", xlim=(0, None))
    panels[0, 0].set(ylabel="Cost / oracle's cost")
    if fails:
        panels[1, 0].set(ylabel="Pure RL's failed\nepisodes (%)", ylim=(-5, 105))
    figure.suptitle(f"Energy management on {data['data'].iloc[0]}", fontsize=10)
    figure.legend(*panels[0, 1].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def table8(sources: Sources) -> tuple[pd.DataFrame, list[str]]:
    """Table 8: the EMS methods, as published and as measured."""
    measured = {settings: _measures(sources, f"ems-{settings}") for settings in SETTINGS}
    rows = [
        {"Measure": measure, "Method": NAMES[method], "Published": published[index]}
        | {title: measured[settings][method][index] for settings, title in SETTINGS.items()}
        for index, measure in enumerate(("Gap", "Epoch time (s)", "Decision time per day (ms)"))
        for method, published in PUBLISHED.items()
        if (method, index) != ("tuning", 1)
    ]
    ems = sources.ems
    return pd.DataFrame(rows), [
        f"Ours are on {sources.days}. Gaps are the mean and standard deviation over days, without failed ones. "
        f"An epoch is {EPOCH:,} stage solves, validation included. TUNING's decision time includes its MILP.",
        "The published gaps have another denominator: by our reading a reference about 2% dearer than the true "
        "optimum. Against the optimum, the authors' recorded costs have gaps of 0.027 (all-at-once), "
        "0.036 (sequential) and 0.147 (safety layer).",
        f"The paper's settings: one policy for each of {ems['paper_days']} days (ems.paper_days; the paper has 100), "
        f"for {ems['paper_budget']:.0%} of the paper's epochs (ems.paper_budget).",
        f"Our defaults: one policy for each of {len(ems['seeds'])} seeds (ems.seeds), "
        f"with {ems['budget']:.0%} of its training (ems.budget), on {ems['days']} unseen days (ems.days); "
        f"TUNING on the first {ems['tuning_days']} (ems.tuning_days).",
    ]


def _measures(sources: Sources, group: str) -> dict[str, tuple[str, str, str]]:
    costs, summary, curve = (sources.table(group, name) for name in ("costs", "summary", "learning_curve"))
    oracle = costs[(costs["method"] == "oracle") & (costs["run"] == 0)]["cost"].to_numpy()
    costs["gap"] = costs["cost"] / oracle[costs.groupby(["run", "method"]).cumcount()] - 1
    ends = curve.groupby("run").last()
    measures = {}
    for method in PUBLISHED:
        own = costs[(costs["method"] == method) & ((costs["run"] == 0) | (method != "tuning"))]
        epoch = (ends["seconds"] / np.maximum(ends["steps"], 1) * EPOCH)[ends["mode"] == method]
        decision = summary[summary["method"] == method]["decide_ms"].drop_duplicates()
        failure_rate = own["cost"].isna().mean()
        failed = f" ({failure_rate:.0%} failed)" if failure_rate > 0 else ""
        gap = (spread(own["gap"].mean(), own["gap"].std(), 4) + failed).strip()
        measures[method] = (gap, spread(epoch.mean(), epoch.std(), 3), spread(decision.mean(), decision.std(), 2))
    return measures
