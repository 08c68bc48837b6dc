"""The load and PV that a site's methods expect: the data's forecast, with what the training days say of its faults."""

from dataclasses import dataclass

import numpy as np

from unify_cli import Array, Arrays, Forecaster, Instances, View
from unify_cli.use_cases.ems.days import SERIES, with_noise
from unify_cli.use_cases.ems.inputs import day_mean, guarded_ratio
from unify_cli.use_cases.ems.plant import Site

KIND_OF_DAY = np.array([0, 0, 0, 0, 0, 1, 2])  # by weekday: a working day, Saturday or Sunday


@dataclass(frozen=True)
class Correction:
    """What is fitted on the training days, as JSON. A mean of the last days misses how weekends differ."""

    factors: list[list[list[float]]]  # [today or tomorrow, today's weekday, hour]: the load over today's forecast
    load_error: float  # the deviation of a day's load, relative to what was expected
    pv_error: float

    @staticmethod
    def none() -> "Correction":
        """Takes the forecast as it is."""
        return Correction(np.ones((2, 7, 24)).tolist(), load_error=0.0, pv_error=0.0)

    @staticmethod
    def fit(train: Instances, step_minutes: int) -> "Correction":
        """Fit it to these days."""
        load, forecast = (
            _by_hour(train, values, step_minutes) for values in (train.outcome["load"], train.known["load_forecast"])
        )
        kind = KIND_OF_DAY[_weekday(train)]
        usual = np.ones((7, 24))  # each weekday's load over its forecast
        size = np.ones((7, 24))  # each weekday's load over that of all days
        for weekday in range(7):
            alike = kind == KIND_OF_DAY[weekday]
            usual[weekday] = _ratio(load[alike], forecast[alike])
            size[weekday] = _ratio(load[alike], np.broadcast_to(load.mean(axis=0), load[alike].shape))
        tomorrow = usual * np.roll(size, -1, axis=0) / size

        expected = forecast * usual[_weekday(train)]
        pv, pv_forecast = train.outcome["pv"], train.known["pv_forecast"]
        return Correction(
            [usual.tolist(), tomorrow.tolist()], _daily_error(load, expected), _daily_error(pv, pv_forecast)
        )

    def expected(self, days: Instances, step_minutes: int) -> Arrays:
        """The load to expect today, and tomorrow at the same clock time, and the day's usual flows."""
        hour = days.clock * step_minutes // 60
        today, tomorrow = np.array(self.factors)[:, _weekday(days)[:, None], hour] * days.known["load_forecast"]
        usual = {f"{name}_usual": day_mean(days, abs(days.known[f"{name}_forecast"])) for name in SERIES}
        return {"load_expected": today, "load_tomorrow": tomorrow} | usual


class RecentErrors:
    """How today's measurements have differed from what was expected, over the last few hours."""

    HOURS = (1, 3, 8)
    LOAD, PV = 0, len(HOURS)  # where each one's windows begin in the results

    def __init__(self, plant: Site, step_minutes: int) -> None:
        # A command that is fixed ahead sees only finished intervals.
        first = 1 if plant.timing == "ahead" else 0
        counts = np.array(self.HOURS) * (60 // step_minutes)
        self.lags = np.arange(first + counts.max())
        self.weights = ((self.lags[:, None] >= first) & (self.lags[:, None] < first + counts)) / counts

    def known(self, days: Instances) -> Arrays:
        """For each step and window, what was expected, and the day's usual amount."""
        back = np.arange(days.horizon)[:, None] - self.lags
        expected, usual = [], []
        for name, expectation in (("load", "load_expected"), ("pv", "pv_forecast")):
            expected.append((days.known[expectation][:, np.maximum(back, 0)] * (back >= 0)) @ self.weights)
            usual += [days.known[f"{name}_usual"]] * len(self.HOURS)
        return {"expected_lately": np.concatenate(expected, axis=2), "usual_lately": np.stack(usual, axis=2)}

    def __call__(self, view: View) -> tuple[Array, Array]:
        """[batch, windows]: what was seen over what was expected, and less it. Times before midnight add nothing."""
        is_today = self.lags <= view.step[:, None]
        seen = np.concatenate([(view.recent(name, len(self.lags)) * is_today) @ self.weights for name in SERIES], 1)
        expected = view["expected_lately"]
        return guarded_ratio(seen, expected, view["usual_lately"]), seen - expected


class GivenForecast(Forecaster):
    """The forecast as it comes with the data. Scenarios add `noise`, or else the errors of a training day."""

    def __init__(self, plant: Site, noise: float | None) -> None:
        self.plant, self.noise = plant, noise

    def fit_mean(self, train: Instances, names: list[str]) -> Arrays:
        """There is nothing to fit."""
        return {}

    def mean(self, fitted: Arrays, instances: Instances, names: list[str]) -> Arrays:
        """The data's forecast."""
        flows = self.plant.flows(*(instances.known[f"{name}_forecast"] for name in SERIES))
        return {name: flows[name] for name in names}

    def sample(
        self, fitted: Arrays, instance: Instances, names: list[str], count: int, rng: np.random.Generator
    ) -> Arrays:
        """Futures of load and PV, with the inputs that follow from them."""
        series: list[str] = list(SERIES)
        if self.noise is None:
            futures = super().sample(fitted, instance, series, count, rng)
        else:
            means = self.mean(fitted, instance, series)
            futures = {name: with_noise(np.repeat(means[name], count, axis=0), self.noise, rng) for name in series}
        return self.plant.flows(futures["load"], futures["pv"])

    def next_known(self, view: View) -> Arrays:
        """Tomorrow's prices, as published or else as guessed, and the times that count for its peak."""
        if "published" not in view.names:
            return {}
        lanes, edition = np.arange(len(view)), view["published"].astype(int)
        known = {name: view.whole(f"{name}_tomorrow")[lanes, :, edition] for name in ("buy", "sell")}
        if self.plant.has_peak_charge:
            known["peak_counts"] = view.whole("peak_counts_tomorrow")
        return known


def _weekday(days: Instances) -> Array:
    return days.known["weekday"][:, 0].astype(int)


def _by_hour(days: Instances, values: Array, step_minutes: int) -> Array:
    """[days, 24]: the mean of each hour and its neighbours."""
    by_clock = np.take_along_axis(values, days.steps_by_clock(1440 // step_minutes), axis=1)
    hourly = by_clock.reshape(len(days), 24, -1).mean(axis=2)
    return np.asarray((np.roll(hourly, 1, axis=1) + 2 * hourly + np.roll(hourly, -1, axis=1)) / 4)


def _ratio(values: Array, reference: Array) -> Array:
    """The ratio of their means over days. It is drawn towards 1 as far as chance could explain the difference."""
    if len(values) < 3:
        return np.ones(values.shape[1])
    scale = np.maximum(reference.mean(axis=0), 1e-9)
    difference = (values - reference).mean(axis=0) / scale
    chance = (values - reference).var(axis=0, ddof=1) / len(values) / scale**2
    trusted = difference**2 / (difference**2 + 2 * chance + 1e-12)
    return np.clip(1 + trusted * difference, 0.1, 10)


def _daily_error(values: Array, expected: Array) -> float:
    errors = (values - expected).sum(axis=1)
    return float(min(errors.std() / (abs(expected).sum(axis=1).mean() + 1e-9), 0.7))
