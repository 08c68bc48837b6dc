"""The comparison of many runs as CSV, Markdown, LaTeX and one self-contained HTML page."""

import base64
import html
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd

from unify_cli.results import plots, tables
from unify_cli.results.comparison import Setting, compare_settings, gather, shown_metrics
from unify_cli.results.folder import write_derived

MOST_CURVES = 12
MOST_ROWS = 60  # in the plot of test costs
ABOUT_SETTINGS = (
    "Figures are means over seeds, with 95% intervals over the seeds. The best setting is the one with the lowest "
    "validation cost among those of the same task, which is the same problem and instances."
)
ABOUT_DIFFERENCES = (
    "A paired difference is the setting's cost less the baseline's on the same test instances (expected cost where "
    "it is known), with a 95% interval over the instances, or over blocks of them where one hands its state to the "
    "next. Below zero, the setting is cheaper."
)
PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>unify report</title><link rel="icon" href="data:,"><style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 96rem; margin: 2rem auto; padding: 0 1rem; }}
div {{ overflow-x: auto; }} table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px; }}
th, td {{ padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: right; white-space: nowrap; }}
th:first-child, td:first-child {{ text-align: left; white-space: normal; min-width: 18rem; }}
img {{ width: 46rem; max-width: 100%; display: block; margin: 1rem 0; }} p {{ max-width: 50rem; color: #444; }}
</style></head><body><h1>Runs below {title}</h1>
{body}
</body></html>
"""


@dataclass
class Section:
    """A table with its title and the notes below it."""

    title: str
    table: pd.DataFrame
    notes: list[str]


def write(root: Path, target: Path) -> str:
    """Write the report on the runs below `root` into `target`, and return it as text."""
    settings, problems = gather(root)
    table = compare_settings(settings)
    sections = [Section("Settings", _overview(table, shown_metrics(settings)), [ABOUT_SETTINGS, *problems])]
    differences = _paired(table)
    if len(differences.columns) > 1:
        sections.append(Section("Paired differences", differences, [ABOUT_DIFFERENCES]))

    markdown = [f"## {each.title}\n\n{tables.to_markdown(each.table, each.notes)}" for each in sections]
    latex = [tables.to_latex(each.table, each.notes) for each in sections]
    body = [*map(_html_section, sections), *_html_plots(table, settings)]
    files = {
        "report.csv": tables.to_csv(table),
        "report.md": "\n".join(markdown),
        "report.tex": "\n\\bigskip\n\n".join(latex),
        "report.html": PAGE.format(title=html.escape(root.name), body="\n".join(body)),
    }
    write_derived(target, files)
    text = [tables.to_text(each.table) + "\n" for each in sections]
    return "\n".join([*text, *problems, f"The report is in {target / 'report.html'}, and as .csv, .md and .tex"])


def _html_section(section: Section) -> str:
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in section.notes)
    return f"<h2>{section.title}</h2><div>{tables.to_html(section.table)}</div>{paragraphs}"


def _html_plots(table: pd.DataFrame, settings: list[Setting]) -> list[str]:
    """For each task, the test costs, and the learning curves of the best settings."""
    parts = []
    for task, rows in table[table["seeds"] > 0].groupby("task"):
        parts.append(f"<h2>Plots of task {task}</h2>" if table["task"].nunique() > 1 else "<h2>Plots</h2>")
        parts.append(_image("Test cost by setting", partial(_draw_costs, rows)))
        best = set(rows.sort_values("validation_cost")["setting"][:MOST_CURVES])
        trained = [setting for setting in settings if setting.trainer and "evaluated" not in setting.request]
        if curves := [setting for setting in trained if setting.label in best]:
            parts.append(_image("Learning curves", partial(_draw_curves, curves)))
    return parts


def _image(title: str, draw: Callable[[], Any]) -> str:
    try:
        image = base64.b64encode(plots.render(draw)["png"]).decode()
    except Exception as error:  # whatever stops a drawing, the tables stand
        return f"<p>{title} could not be drawn: {html.escape(str(error))}</p>"
    return f'<img alt="{title}" src="data:image/png;base64,{image}">'


def _with_interval(table: pd.DataFrame, column: str) -> list[str]:
    """A column as "mean ± half the interval", or the mean alone where there is no interval."""
    cells = []
    for mean, high in zip(table[column], table[f"{column}_high"], strict=True):
        numbers = [float(number) for number in (mean, high - mean) if pd.notna(number)]
        cells.append(" ± ".join(tables.shown(number, column, like=mean) for number in numbers))
    return cells


def _overview(table: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """The columns worth showing. report.csv has them all."""
    shown = table[["setting", "task", "best", "seeds", "missing_seeds", "validation_cost"]].copy()
    shown["best"] = table["best"].map({True: "best", False: ""})
    for name in dict.fromkeys(["mean_cost", *metrics]):
        if name in table and table[name].notna().any():
            shown[name] = _with_interval(table, name) if f"{name}_high" in table else table[name]
    for name in ("failed", "train_seconds", "decide_ms"):
        shown[name] = table[name]
    needed = {"task": table["task"].nunique() > 1, "missing_seeds": table["missing_seeds"].any()}
    needed["failed"] = table["failed"].any()
    return shown.drop(columns=[name for name, is_needed in needed.items() if not is_needed])


def _paired(table: pd.DataFrame) -> pd.DataFrame:
    names = [name for name in table if name.startswith("vs_") and f"{name}_high" in table]
    return pd.DataFrame({"setting": table["setting"]} | {name: _with_interval(table, name) for name in names})


def _wrapped(label: str) -> str:
    return textwrap.fill(textwrap.shorten(label, 140) if " " in label else label[-80:], 44)


def _draw_costs(rows: pd.DataFrame) -> Any:
    rows = rows.sort_values("validation_cost")[:MOST_ROWS]
    labels = [_wrapped(label) for label in rows["setting"]]
    lines = max(label.count("\n") + 1 for label in labels)
    figure, axes = plots.new_figure(height=1.1 + 0.18 * (1 + lines) * len(rows), width=7.4)
    for place, row in enumerate(rows.itertuples()):
        half = row.mean_cost_high - row.mean_cost
        colour = plots.colour(row.method)
        axes.errorbar(row.mean_cost, place, xerr=half if pd.notna(half) else None, fmt="o", capsize=3, color=colour)
    axes.set_yticks(range(len(rows)), labels)
    axes.set(
        xlabel="Mean test cost, with its 95% interval over seeds",
        ylim=(len(rows) - 0.5, -0.5),
        title="Settings in order of validation cost",
    )
    return figure


def _draw_curves(settings: list[Setting]) -> Any:
    figure, axes = plots.new_figure(height=3.4 + 0.2 * len(settings), width=7.4)
    styles = {setting.mode: cycle(["-", "--", ":", "-."]) for setting in settings}
    for setting in settings:
        curves = pd.concat([run.curve for run in setting.runs.values()]).groupby(level=0)
        seconds = curves["seconds"].mean()
        cost = curves["validation_cost"]
        style = next(styles[setting.mode])
        axes.plot(seconds, cost.mean(), style, color=plots.colour(setting.mode), label=_wrapped(setting.label))
        plots.band(axes, seconds, cost.min(), cost.max(), setting.mode)
    axes.set(
        xlabel="Training time (s)", ylabel="Mean validation cost", title="Learning curves, with the range over seeds"
    )
    figure.legend(loc="outside lower center", ncols=2)
    return figure
