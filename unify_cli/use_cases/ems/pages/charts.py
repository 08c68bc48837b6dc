"""Small charts as SVG, for pages that need no other file and print sharply. Colours are classes of the page's style."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from unify_cli import Array

WIDTH = 720
LEFT, RIGHT, TOP, BOTTOM = 58, 8, 30, 24  # margins
LETTER = 6.3  # about the width of a letter of the legend


@dataclass(frozen=True)
class Trace:
    """Values with their name in the legend, and their class in the style sheet."""

    label: str
    style: str
    values: Array


class Chart:
    """A plot area with a title, a legend and a vertical axis that covers `extent` and zero."""

    def __init__(
        self, title: str, height: int, extent: Array, legend: Sequence[Trace] = (), bottom: int = BOTTOM
    ) -> None:
        self.svg = ElementTree.Element("svg", viewBox=f"0 0 {WIDTH} {height}", role="img")
        ElementTree.SubElement(self.svg, "title").text = title
        self.floor = height - bottom
        ticks = _ticks(min(np.nanmin(extent), 0), max(np.nanmax(extent), 0), count=max((self.floor - TOP) // 32, 2))
        self.low, self.high = ticks[0], ticks[-1]
        for tick in ticks:
            self.add(
                "line", "zero" if tick == 0 else "rule", x1=LEFT, x2=WIDTH - RIGHT, y1=self.y(tick), y2=self.y(tick)
            )
            self.text(f"{tick:,.10g}".replace("-", "\u2212"), LEFT - 6, self.y(tick) + 4, "end")
        self.text(title, 0, 13, "start title")

        right = float(WIDTH - RIGHT)
        for trace in reversed(legend):
            right -= LETTER * len(trace.label)
            self.text(trace.label, right, 13, "start")
            self.add("rect", f"key {trace.style}", x=right - 15, y=4, width=11, height=10)
            right -= 26

    def x(self, share: float) -> float:
        """The place of a share of the plot's width."""
        return LEFT + share * (WIDTH - LEFT - RIGHT)

    def y(self, value: float) -> float:
        """The height at which a value is drawn."""
        return self.floor - (value - self.low) / (self.high - self.low) * (self.floor - TOP)

    def add(self, tag: str, style: str, **attributes: float | str) -> ElementTree.Element:
        """Draw one element."""
        spelt = {name: value if isinstance(value, str) else f"{value:.1f}" for name, value in attributes.items()}
        return ElementTree.SubElement(self.svg, tag, {"class": style} | spelt)

    def text(self, words: str, x: float, y: float, style: str = "middle") -> None:
        """Write words. They are escaped, so they stay text."""
        self.add("text", style, x=x, y=y).text = words

    def bar(self, style: str, centre: float, width: float, start: float, end: float) -> None:
        """A bar from one value to another."""
        top, bottom = sorted((self.y(start), self.y(end)))
        self.add("rect", style, x=centre - width / 2, y=top, width=width, height=bottom - top)

    def __str__(self) -> str:
        return ElementTree.tostring(self.svg, encoding="unicode")


def stacked_bars(title: str, labels: Sequence[str], stacks: Sequence[Sequence[Trace]]) -> str:
    """For each label, the stacks side by side. Negative parts hang below zero."""
    parts = [np.array([trace.values for trace in stack]) for stack in stacks]
    extent = np.array([np.clip(part, *limits).sum(axis=0) for part in parts for limits in ((0, None), (None, 0))])
    chart = Chart(title, 230, extent, [trace for stack in stacks for trace in stack])
    slot = (WIDTH - LEFT - RIGHT) / len(labels)
    width = min(0.72 * slot / len(stacks), 44)
    for index, label in enumerate(labels):
        centre = chart.x((index + 0.5) / len(labels))
        if index % (1 if len(labels) <= 12 else math.ceil(len(labels) / 9)) == 0:
            chart.text(label, centre, chart.floor + 16)
        for place, stack in enumerate(stacks):
            reached = {True: 0.0, False: 0.0}  # above zero, and below
            for trace in stack:
                value = float(trace.values[index])
                start = reached[value > 0]
                chart.bar(
                    trace.style, centre + (place - (len(stacks) - 1) / 2) * width, width - 2, start, start + value
                )
                reached[value > 0] += value
    return str(chart)


def bars_with_ranges(title: str, labels: Sequence[tuple[str, str]], ranges: Array, marked: int | None) -> str:
    """A bar for each row of (value, low, high), under a label of two lines. The `marked` one stands out."""
    chart = Chart(title, 220, ranges, bottom=BOTTOM + 14)
    width = min(0.6 * (WIDTH - LEFT - RIGHT) / len(labels), 56)
    for index, (label, (value, low, high)) in enumerate(zip(labels, ranges, strict=True)):
        centre = chart.x((index + 0.5) / len(labels))
        chart.bar("with" if index == marked else "without", centre, width, 0, value)
        if not np.isnan(low):
            ends = "".join(f"M{centre - 5:.1f},{chart.y(end):.1f}h10" for end in (low, high))
            chart.add("path", "range", d=f"{ends}M{centre:.1f},{chart.y(low):.1f}V{chart.y(high):.1f}")
        if index % math.ceil(len(labels) / 12) == 0:
            chart.text(label[0], centre, chart.floor + 16)
            chart.text(label[1], centre, chart.floor + 30)
    return str(chart)


def over_days(title: str, height: int, traces: Sequence[Trace], days: Sequence[tuple[str, int]]) -> str:
    """Steps over some days, each given by its name and its number of steps. A style with `area` is filled."""
    chart = Chart(title, height, np.array([trace.values for trace in traces]), traces if len(traces) > 1 else ())
    count = sum(steps for _, steps in days)
    begun = 0
    for name, steps in days:
        chart.add("line", "rule", x1=chart.x(begun / count), x2=chart.x(begun / count), y1=TOP, y2=chart.floor + 5)
        chart.text(name, chart.x((begun + steps / 2) / count), chart.floor + 16)
        begun += steps
    for trace in traces:
        moves = [f"V{chart.y(value):.1f}H{chart.x((step + 1) / count):.1f}" for step, value in enumerate(trace.values)]
        if "area" in trace.style:
            chart.add("path", trace.style, d=f"M{LEFT},{chart.y(0):.1f}{''.join(moves)}V{chart.y(0):.1f}Z")
        else:
            chart.add("path", f"line {trace.style}", d=f"M{LEFT},{chart.y(trace.values[0]):.1f}{''.join(moves)}")
    return str(chart)


def calendar(learnt: pd.DatetimeIndex, held_out: pd.DatetimeIndex) -> str:
    """A strip for each year, which shows what each day was used for."""
    years = sorted({*learnt.year, *held_out.year})
    legend = [Trace("Used to learn", "without", np.zeros(0)), Trace("Set aside for these figures", "with", np.zeros(0))]
    chart = Chart("The days in the data", TOP + 20 * len(years) + BOTTOM, np.zeros(1), legend)
    for element in chart.svg.findall("line") + chart.svg.findall("text[@class='end']"):
        chart.svg.remove(element)  # it has no vertical axis
    for month, name in enumerate(pd.date_range("2001-01-01", periods=12, freq="MS").strftime("%b")):
        chart.text(name, chart.x((month + 0.5) / 12), chart.floor + 14)
    for row, year in enumerate(years):
        chart.text(str(year), LEFT - 6, TOP + 20 * row + 12, "end")
        chart.add("rect", "empty", x=LEFT, y=TOP + 20 * row, width=WIDTH - LEFT - RIGHT, height=16)
        for trace, dates in zip(legend, (learnt, held_out), strict=True):
            for first, last in unbroken(dates[dates.year == year]):
                begin, end = chart.x((first.day_of_year - 1) / 366), chart.x(last.day_of_year / 366)
                chart.add("rect", trace.style, x=begin, y=TOP + 20 * row, width=end - begin, height=16)
    return str(chart)


def unbroken(dates: pd.DatetimeIndex) -> list[tuple[pd.Timestamp, pd.Timestamp]]:
    """The first and the last of each run of consecutive dates."""
    dates = dates.sort_values()
    run = (dates.to_series().diff().dt.days != 1).cumsum().to_numpy()
    return [(dates[run == number][0], dates[run == number][-1]) for number in np.unique(run)]


def _ticks(low: float, high: float, count: int) -> Array:
    """Round values that cover the range, in about so many steps."""
    rough = (high - low) / count if high - low > 1e-9 else 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    step = power * next(factor for factor in (1, 2, 5, 10) if factor * power >= 0.8 * rough)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return np.arange(first, max(last, first + 1) + 1) * step
