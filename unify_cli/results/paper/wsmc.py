"""Figs. 5 and 8 to 11 and Table 9. Each has a function for its data, and each figure another that draws it."""

from typing import Any

import pandas as pd

from unify_cli.results.paper.sources import NAMES, SETTINGS, Sources, spread
from unify_cli.results.plots import band, colour, draw_stand_in, log_scale, new_figure

UNIFY = "all-at-once"
PUBLISHED = {  # cost / oracle, and run time / UNIFY's
    UNIFY: ("1.97 ± 0.08", ""),
    "saa-10": ("5.82 ± 2.03", "25.12 ± 8.29"),
    "saa-20": ("3.66 ± 0.85", "56.13 ± 27.55"),
    "saa-30": ("3.18 ± 0.23", "102.90 ± 47.62"),
    "saa-50": ("2.79 ± 0.04", "238.06 ± 80.61"),
    "saa-75": ("2.60 ± 0.05", "471.08 ± 75.78"),
    "saa-100": ("2.48 ± 0.11", "861.78 ± 334.81"),
    "pto-10": ("3.62 ± 0.12", "31.14 ± 9.83"),
    "pto-20": ("2.41 ± 0.08", "62.25 ± 22.96"),
    "pto-30": ("2.09 ± 0.07", "98.99 ± 37.71"),
    "pto-50": ("1.89 ± 0.10", "268.44 ± 54.90"),
    "pto-75": ("1.81 ± 0.08", "590.85 ± 165.96"),
    "pto-100": ("1.77 ± 0.08", "1053.32 ± 324.26"),
}


def demands(sources: Sources) -> pd.DataFrame:
    """The numbers of Figure 5."""
    return sources.runs["wsmc-default"][0].table("virtual_demand")


def draw_demands(data: pd.DataFrame) -> Any:
    """Figure 5: one product's virtual and real demand."""
    title = f"Product {data['product'][0]} of a generated problem, on the test instances"
    return draw_stand_in(data["x"], data["virtual_demand"], data["true_demand"], UNIFY, "demand", "Feature x", title)


def rate_errors(sources: Sources) -> pd.DataFrame:
    """The numbers of Figure 8."""
    return sources.runs["wsmc-default"][0].table("rate_error")


def draw_rate_errors(data: pd.DataFrame) -> Any:
    """Figure 8: the error of the predicted rates."""
    figure, axes = new_figure(height=2.8)
    axes.bar(data["product"], data["mape_percent"], color=colour("pto"))
    axes.set(xlabel="Product", ylabel="Mean absolute error (%)", xlim=(0, len(data) + 1))
    axes.set_title("PTO's rate against the true rate, on a generated problem", fontsize=9)
    return figure


def costs(sources: Sources) -> pd.DataFrame:
    """The numbers of Figure 9."""
    every = sources.table("wsmc-default", "costs").groupby("method")["cost"].agg(mean_cost="mean", std_cost="std")
    return every.reindex(["oracle", UNIFY, "pto-1"]).reset_index()


def draw_costs(data: pd.DataFrame) -> Any:
    """Figure 9: the cost by method."""
    figure, axes = new_figure(width=4.6)
    colours = [colour(method) if method != "oracle" else "#555555" for method in data["method"]]
    labels = [
        f"{name}\n{mean:,.0f}"
        for name, mean in zip(("Oracle", "UNIFY", "PTO, 1 scenario"), data["mean_cost"], strict=True)
    ]
    axes.bar(labels, data["mean_cost"] / 1000, 0.6, yerr=data["std_cost"] / 1000, color=colours, capsize=4)
    axes.set(ylabel="Cost per instance (thousands)", xlabel="Method and its mean cost")
    axes.set_title("Mean and standard deviation, on generated problems", fontsize=9)
    axes.grid(False, axis="x")
    return figure


def _relative(sources: Sources, settings: str) -> pd.DataFrame:
    """Each method's expected cost over the oracle's, and its time over that of UNIFY with these settings."""
    rows = sources.table("wsmc-default", "summary")
    unify = sources.table(f"wsmc-{settings}", "summary").query("method == @UNIFY")
    rows = pd.concat([unify, rows[rows["method"] != UNIFY]], ignore_index=True)
    rows["ratio"] = rows["expected_cost"] / rows["run"].map(
        rows[rows["method"] == "oracle"].set_index("run")["mean_cost"]
    )
    rows["time"] = rows["decide_ms"] / rows["run"].map(unify.set_index("run")["decide_ms"])
    return rows.groupby("method").agg(
        ratio=("ratio", "mean"), ratio_std=("ratio", "std"), time=("time", "mean"), time_std=("time", "std")
    )


def scenarios(methods: tuple[str, ...], sources: Sources) -> pd.DataFrame:
    """The numbers of Figures 10 and 11."""
    rows = _relative(sources, "default").reset_index()
    rows[["method", "scenarios"]] = rows["method"].str.extract(r"^(.*?)(?:-(\d+))?$")
    rows = rows.astype({"scenarios": float}).query(
        "(method in @methods and scenarios > 1) or method in [@UNIFY, 'floor']"
    )
    paper = _relative(sources, "paper").loc[[UNIFY], ["ratio", "ratio_std"]].assign(method=f"{UNIFY}, paper's settings")
    return pd.concat([rows.sort_values(["method", "scenarios"]), paper], ignore_index=True)


def draw_scenarios(data: pd.DataFrame) -> Any:
    """Figures 10 and 11: cost and time by the number of scenarios."""
    figure, (cost, time) = new_figure(2, 5.2, sharex=True, height_ratios=[3, 2])
    sampled, level = data.dropna(subset="scenarios"), data[data["scenarios"].isna()].set_index("method")["ratio"]
    for (method, rows), marker in zip(sampled.groupby("method"), "os", strict=False):
        for axes, column in ((cost, "ratio"), (time, "time")):
            mean, deviation = rows[column], rows[f"{column}_std"].fillna(0)
            axes.plot(rows["scenarios"], mean, marker=marker, markersize=4, color=colour(method), label=NAMES[method])
            band(axes, rows["scenarios"], mean - deviation, mean + deviation, method)
    cost.axhline(level[UNIFY], color=colour(UNIFY), linewidth=2.2, label="UNIFY, our defaults")
    cost.axhline(
        level[f"{UNIFY}, paper's settings"],
        color=colour(UNIFY),
        linestyle="--",
        label="UNIFY, the paper's settings, cut short",
    )
    if "floor" in level:
        cost.axhline(level["floor"], color=colour("floor"), linestyle=":", linewidth=1, label="Floor")
    time.axhline(1, color=colour(UNIFY), linewidth=2.2)
    title = "Generated problems: mean and standard deviation"
    if set(sampled["method"]) == {"pto"}:
        ahead = sampled[sampled["ratio"] < level[UNIFY]]["scenarios"]
        if len(ahead):
            for axes in (cost, time):
                axes.axvline(ahead.min(), color="#444444", linestyle="-.", label="PTO first beats UNIFY")
        else:
            title += f"\nPTO beats UNIFY's defaults at no count up to {sampled['scenarios'].max():.0f}"
    log_scale(cost, "y")
    cost.set_title(title, fontsize=9)
    cost.set(ylabel="Expected cost / oracle's cost")
    time.set(xlabel="Scenarios", ylabel="Decision time / UNIFY's", ylim=(0, None))
    figure.legend(*cost.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def table9(sources: Sources) -> tuple[pd.DataFrame, list[str]]:
    """Table 9: the WSMC methods, as published and as measured."""
    measured = {title: _relative(sources, settings) for settings, title in SETTINGS.items()}
    methods = sorted(
        measured[SETTINGS["default"]].index.drop("oracle"),
        key=lambda name: (name != UNIFY, name == "floor", name[:3] != "saa", len(name), name),
    )
    rows = []
    for method in methods:
        kind, _, count = method.rpartition("-")
        label = f"{NAMES[kind]}, K = {count}" if kind in NAMES else method.capitalize()
        row = {"Method": "UNIFY" if method == UNIFY else label}
        for index, (measure, column) in enumerate((("Cost", "ratio"), ("Time", "time"))):
            row[f"{measure}: published"] = PUBLISHED.get(method, ("", ""))[index]
            for title, table in measured.items():
                row[f"{measure}: {title.lower()}"] = spread(table[column][method], table[f"{column}_std"][method], 2)
        rows.append(row)
    wsmc = sources.wsmc
    return pd.DataFrame(rows), [
        "Cost is the expected cost over the oracle's mean cost, and time is the decision time over UNIFY's: the mean "
        "and standard deviation over generated problems. PTO and SAA with K scenarios have no settings to differ in.",
        f"{len(wsmc['problems'])} problems (wsmc.problems; the paper has 4) "
        f"of {wsmc['instances']} test instances (wsmc.instances; the paper has 50). The paper's settings train "
        f"for {wsmc['paper_budget'] * 10_000:,.0f} epochs (wsmc.paper_budget; the paper has 10,000), "
        f"and our defaults for {wsmc['budget']:.0%} of their steps (wsmc.budget).",
    ]
