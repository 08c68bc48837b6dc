"""A site's default features: what stored energy is worth on the forecast, and how far the forecast has been out.

Prices are relative to their spread on the day, and energies to the battery's size. Whatever follows from the
forecast and the published prices is worked out once for each step, since training reads it millions of times.
"""

import numpy as np

from unify_cli import Array, Arrays, Instances, View
from unify_cli.use_cases.ems.features import price_spread, soft
from unify_cli.use_cases.ems.forecast import Correction, RecentErrors
from unify_cli.use_cases.ems.forecast_values import ForecastValues
from unify_cli.use_cases.ems.inputs import day_mean, real_steps
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.recursion import interpolation

LEVELS = np.array([0.03, 0.15, 0.4, 0.7, 0.97])  # at which the network sees each scenario's values
FLOW_HOURS = (2, 6, 24)
LEAST_DOUBT = 0.1  # of the day's spread of prices
LEAST_DOUBT_ALONE = 0.4  # without carry-over, where a day's last hours need larger corrections


class PlannedFeatures:
    """The features, and the centre of the learnt values."""

    def __init__(self, plant: Site, step_minutes: int, correction: Correction) -> None:
        self.plant = plant
        self.per_hour, self.hours = 60 // step_minutes, plant.hours(step_minutes)
        self.room = plant.band[1] - plant.band[0]
        self.errors = RecentErrors(plant, step_minutes)
        self.values = ForecastValues(plant, self.hours, correction)

    def known(self, days: Instances) -> Arrays:
        """The arrays that the other methods read. Each step's entries use only what is known at its start."""
        spread = price_spread(days.known["buy"], days.known["sell"], real_steps(days))
        scenarios = self.values.scenarios(days)
        # Each scenario's values at some levels, against the present price, and how far the scenarios differ.
        glimpses = (scenarios @ interpolation(LEVELS) - days.known["buy"][..., None]) / spread[..., None]
        doubt = np.ptp(np.clip(glimpses, -2, 1), axis=0).mean(axis=2)
        outlook = [self._outlook(days, spread), *np.arcsinh(4 * glimpses), doubt[..., None]]
        least = LEAST_DOUBT if self.plant.carry_over else LEAST_DOUBT_ALONE
        return {
            "forecast_values": self.values.of_tranches(days, scenarios, spread),
            "value_spread": spread * (least + doubt),
            "outlook": np.concatenate(outlook, axis=2, dtype=np.float32),
        }

    def centre(self, view: View) -> Array:
        """Each tranche's value on the forecast."""
        return view["forecast_values"]

    def spread(self, view: View) -> Array:
        """The size of a usual correction. Where the scenarios agree, little is left to correct."""
        return view["value_spread"]

    def ahead(self, view: View) -> Array:
        """What can be seen without any measurement of today."""
        return view["outlook"]

    def now(self, view: View) -> Array:
        """The outlook and today's errors. A tranche's value is the same wherever the level is, so that is left out."""
        outlook, (ratios, differences) = view["outlook"], self.errors(view)
        # What is left of today, in batteries, if its errors go on as they have.
        load_left, pv_left = outlook[:, :1], outlook[:, 1:2]
        net_left = load_left * ratios[:, : RecentErrors.PV] - pv_left * ratios[:, RecentErrors.PV :]
        return np.concatenate([outlook, ratios, soft(4 / self.room * differences), soft(net_left)], axis=1)

    def _outlook(self, days: Instances, spread: Array) -> Array:
        """[days, steps, features]. The first two are the load and the PV that are left of today, in batteries."""
        known, steps = days.known, np.arange(days.horizon)
        in_batteries = real_steps(days) * self.hours / self.room
        load, pv = known["load_expected"] * in_batteries, known["pv_forecast"] * in_batteries
        columns = [flow.sum(axis=1, keepdims=True) - flow.cumsum(axis=1) for flow in (load, pv)]

        tomorrow = 1.0 if self.plant.carry_over else 0.0
        for today, next_day in ((load, known["load_tomorrow"] * in_batteries), (pv, pv)):
            total = np.concatenate([today, tomorrow * next_day], axis=1).cumsum(axis=1)
            for hours in FLOW_HOURS:
                until = steps + hours * self.per_hour
                until = np.where(until < days.lengths[:, None], until, until - days.lengths[:, None] + days.horizon)
                reached = np.take_along_axis(total, np.minimum(until, 2 * days.horizon - 1), axis=1)
                columns.append(soft(reached - total[:, steps]))

        day_share = (days.clock + 1) / (24 * self.per_hour)  # at the step's end, which the values are for
        angle, weekday = 2 * np.pi * day_share, known["weekday"]
        columns += [day_share, np.sin(angle), np.cos(angle), np.minimum(1 - day_share, 0.1)]
        columns += [weekday == 4, weekday == 5, weekday == 6, known["published"]]
        buy, sell = known["buy"], known["sell"]
        columns += [buy / spread, sell / spread, (buy - day_mean(days, buy)) / spread]
        if self.plant.carry_over:  # for days that stand alone, these only let the network memorise the training days
            columns += [known[name][:, :, part] for name in ("load_yesterday", "pv_yesterday") for part in (0, 1)]
        return np.stack(np.broadcast_arrays(*columns), axis=2, dtype=np.float32)
