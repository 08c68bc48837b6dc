"""The look of every figure, and the plots that any use case gets."""

import io
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

# Okabe and Ito's palette, then Paul Tol's: both are made for colour-blind readers.
COLOURS = {
    "sequential": "#0072B2",
    "all-at-once": "#56B4E9",
    "safety-layer": "#CC79A7",
    "pure-rl": "#882255",
    "pto": "#D55E00",
    "saa": "#009E73",
    "tuning": "#E69F00",
    "oracle": "#000000",
    "myopic": "#999933",
    "constant": "#44AA99",
    "no-battery": "#999999",
    "self-consumption": "#DDCC77",
    "floor": "#666666",
    "quantile": "#332288",
    "sddp": "#AA3377",
}
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "text.parse_math": False,  # a name with dollar signs stays text
}
_STYLING = threading.RLock()  # matplotlib keeps its style in one global place


def colour(method: str) -> str:
    """The colour that a method has in every plot."""
    spare = ("#AA4499", "#117733", "#88CCEE", "#CC6677")
    return COLOURS.get(method) or COLOURS.get(method.rstrip("-0123456789")) or spare[zlib.crc32(method.encode()) % 4]


def new_figure(
    rows: int = 1, height: float = 3.4, width: float = 6.4, columns: int = 1, **options: Any
) -> tuple[Any, Any]:
    """A figure and its axes, outside pyplot's global state."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def drawn(draw: Callable[[], Any]) -> Any:
    """The figure that `draw` makes, in this package's style."""
    with _style():
        return draw()


def render(draw: Callable[[], Any], formats: Sequence[str] = ("png",)) -> dict[str, bytes]:
    """The figure that `draw` makes, as a file of each format."""
    images = {}
    with _style():
        figure = draw()
        for kind in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind)
            images[kind] = buffer.getvalue()
    return images


def png_maker(draw: Callable[[], Any]) -> Callable[[], bytes]:
    """A function that renders the figure as a PNG file."""
    return lambda: render(draw)["png"]


@contextmanager
def _style() -> Iterator[None]:
    """Matplotlib's own defaults with `STYLE`. A user's matplotlibrc may ask for what is not installed, as LaTeX."""
    import matplotlib.style  # slow to import

    with _STYLING, matplotlib.style.context(["default", STYLE]):
        yield


def log_scale(axes: Any, which: str) -> None:
    """Make the axis "x" or "y" logarithmic, with plain numbers as labels, since mathematical text is off."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(
        LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7))
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def band(axes: Any, x: Any, low: Any, high: Any, method: str) -> None:
    """Shade the range from `low` to `high` in a method's colour."""
    axes.fill_between(x, low, high, color=colour(method), alpha=0.2, linewidth=0)


def learning_curve(curve: pd.DataFrame, method: str) -> Any:
    """The validation cost over the training time, and the failures if there are any."""
    fails = bool(curve["failure_rate"].any())
    rows, height = (2, 4.6) if fails else (1, 3.2)
    figure, axes = new_figure(rows, height, sharex=True, squeeze=False)
    line = {"marker": "o", "color": colour(method), "markersize": 3}
    axes[0, 0].plot(curve["seconds"], curve["validation_cost"], **line)
    axes[0, 0].set(ylabel="Mean validation cost", title=f"Learning curve of {method}")
    if fails:
        axes[1, 0].plot(curve["seconds"], 100 * curve["failure_rate"], **line)
        axes[1, 0].set(ylabel="Failed episodes (%)")
    axes[-1, 0].set(xlabel="Training time (s)")
    return figure


def draw_stand_in(x: Any, virtual: Any, outcome: Any, method: str, name: str, x_label: str, title: str) -> Any:
    """A method's virtual values against `x`, beside the outcome `name` that they stand in for."""
    figure, axes = new_figure()
    axes.scatter(x, virtual, 14, colour(method), label=f"Virtual {name}")
    axes.scatter(x, outcome, 16, "#444444", marker="x", linewidths=0.9, label=f"True {name}")
    axes.set(xlabel=x_label, ylabel=f"{name.capitalize()} (units)", title=title)
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def cost_by_method(results: Any) -> Any:
    """Each method's mean cost above the oracle's on the same instances, so that those scored on fewer compare too."""
    has_oracle = "oracle" in results.rollouts
    means, labels = [], []
    for method in results.shown:
        cost = results.cost(method)
        oracle = results.cost("oracle") if has_oracle else np.zeros(len(cost))
        cost = cost[: len(oracle)]
        means.append(pd.Series(cost - oracle[: len(cost)]).mean())
        remarks = [f"first {len(cost)}"] if len(cost) < len(results.instances) else []
        if failed := np.isnan(cost).sum():
            remarks.append(f"{failed} failed")
        labels.append(method + (f" ({', '.join(remarks)})" if remarks else ""))
    figure, axes = new_figure(height=1.2 + 0.35 * len(means))
    bars = axes.barh(labels, np.nan_to_num(means), color=[colour(method) for method in results.shown])
    axes.bar_label(bars, [_short(mean) for mean in means], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.14)
    axes.grid(False, axis="y")
    axes.set(
        xlabel="Mean cost above the oracle's" if has_oracle else "Mean cost",
        title="Cost by method on the test instances",
    )
    return figure


def _short(number: float) -> str:
    if np.isnan(number):
        return ""
    return f"{number:z,.0f}" if abs(number) >= 1000 else f"{number:z.4g}"
