"""A site's default features: what stored energy is worth on the forecast, and how far the forecast has been out.

Prices are relative to their spread on the day, and energies to the battery's size. Whatever follows from the
forecast and the published prices is worked out once for each step, since training reads it millions of times.
"""

import numpy as np

from unify_cli import Array, Arrays, Instances, View
from unify_cli.use_cases.ems.features import price_spread, soft
from unify_cli.use_cases.ems.forecast import Correction, RecentErrors
from unify_cli.use_cases.ems.forecast_values import interpolation, marginal_values
from unify_cli.use_cases.ems.inputs import day_mean, real_steps
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.tariff import KWH_PER_MWH

SCENARIOS = (-1.0, 0.0, 1.0)  # the load's errors, in deviations; the PV errs the other way
LEVELS = np.array([0.03, 0.15, 0.4, 0.7, 0.97])  # at which the network sees each scenario's values
PEAK_HOURS = 6  # an import past the peak is priced as if it went on for so long
FLOW_HOURS = (2, 6, 24)
LEAST_DOUBT = 0.1  # of the day's spread of prices
LEAST_DOUBT_ALONE = 0.4  # without carry-over, where a day's last hours need larger corrections
SLACK = 0.1  # the share of the battery by which a bad day's reserve may be short before the peak is lifted

# The entries of `forecast_values`: each scenario's values at LEVELS, how far the scenarios differ, the share of the
# battery that the worst one needs to hold the cap, and from there on each tranche's mean value.
DOUBT = len(SCENARIOS) * len(LEVELS)
RESERVE = DOUBT + 1
TRANCHES = RESERVE + 1


class PlannedFeatures:
    """The features, and the centre of the learnt values. `peaks` are the caps at which values are worked out."""

    def __init__(self, plant: Site, step_minutes: int, correction: Correction, peaks: Array | None) -> None:
        self.plant, self.correction, self.peaks = plant, correction, peaks
        self.per_hour = 60 // step_minutes
        self.room = plant.band[1] - plant.band[0]
        self.hours = plant.hours(step_minutes)
        self.errors = RecentErrors(plant, step_minutes)

    def known(self, days: Instances) -> Arrays:
        """The arrays that the other methods read. Each step's entries use only what is known at its start."""
        spread = price_spread(days.known["buy"], days.known["sell"], real_steps(days))
        caps = [np.inf] if self.peaks is None else self.peaks
        return {
            "price_spread": spread,
            "forecast_values": np.stack([self._forecast_values(days, spread, cap) for cap in caps], axis=2),
            "outlook": self._outlook(days, spread),
        }

    def centre(self, view: View) -> Array:
        """Each tranche's value on the forecast."""
        return self._padded(self._at_peak(view)[:, TRANCHES:])

    def spread(self, view: View) -> Array:
        """The size of a usual correction. Where the scenarios agree, little is left to correct."""
        least = LEAST_DOUBT if self.plant.carry_over else LEAST_DOUBT_ALONE
        return view["price_spread"] * (least + self._at_peak(view)[:, DOUBT])

    def peak_centre(self, view: View) -> Array:
        """The value of a kW in each segment of the peak: its whole price, where a bad day would need it."""
        level = self._filled(view) if "level" in view.state else np.full(len(view), 0.5)
        # Where even a full battery is not enough, the reserve is 1.
        short = view["forecast_values"][:, :-1, RESERVE] - np.minimum(level + SLACK, 0.99)[:, None]
        return self._padded(self.plant.price_of_a_kw * np.clip(1 + 2 * short, 0, 1.2))

    def ahead(self, view: View) -> Array:
        """What can be seen without any measurement of today."""
        return np.column_stack([view["outlook"], view["forecast_values"][:, -1, :TRANCHES]])

    def now(self, view: View) -> Array:
        """The outlook, today's errors, and the state."""
        load_ratio, load_error = self.errors.of(view, "load", "load_expected")
        pv_ratio, pv_error = self.errors.of(view, "pv", "pv_forecast")
        columns = [view["outlook"], self._at_peak(view)[:, :TRANCHES], load_ratio, pv_ratio, self._filled(view)]
        columns.append(soft(4 * np.column_stack([load_error, pv_error]) / self.room))
        # What is left of today, in batteries, if its errors go on as they have.
        load_left, pv_left = view["outlook"][:, :1], view["outlook"][:, 1:2]
        columns.append(soft(load_left * load_ratio - pv_left * pv_ratio))
        if self.peaks is not None:
            columns += [view["forecast_values"][:, :-1, RESERVE], np.sqrt(abs(view["peak"]) / self.peaks[-1])]
        return np.column_stack(columns)

    def _filled(self, view: View) -> Array:
        return (view["level"] - self.plant.band[0]) / self.room

    def _padded(self, values: Array) -> Array:
        """The level's and the peak's values are given side by side, so the one with fewer segments repeats its last."""
        if self.peaks is None:
            return values
        segments = max(self.plant.tranches, len(self.peaks) - 1)
        return values[:, np.minimum(np.arange(segments), values.shape[1] - 1)]

    def _at_peak(self, view: View) -> Array:
        """The entries for the month's peak so far, between those of the caps around it."""
        values = view["forecast_values"]
        if self.peaks is None or "peak" not in view.state:
            return values[:, -1]
        place = np.interp(view["peak"], self.peaks, np.arange(len(self.peaks)))
        lower, lanes = np.minimum(place.astype(int), len(self.peaks) - 2), np.arange(len(view))
        share = (place - lower)[:, None]
        return np.asarray((1 - share) * values[lanes, lower] + share * values[lanes, lower + 1])

    def _forecast_values(self, days: Instances, spread: Array, cap: float) -> Array:
        """[days, steps, entries] under one cap, with the entries that the constants above list."""
        plant, known = self.plant, days.known
        buy, sell, spread = known["buy"][:, :, None], known["sell"][:, :, None], spread[:, :, None]
        published = known["published"][:, :, None] > 0
        scenarios = []
        for error in SCENARIOS:
            values = self._values_of(days, error, cap, edition=0)
            if published.any():
                values = np.where(published, self._values_of(days, error, cap, edition=1), values)
            scenarios.append(values)

        at_levels = [(values @ interpolation(LEVELS) - buy) / spread for values in scenarios]
        glimpses = np.arcsinh(4 * np.concatenate(at_levels, axis=2))
        doubt = np.ptp(np.clip(at_levels, -2, 1), axis=0).mean(axis=2, keepdims=True)
        reserve = (scenarios[-1] > buy + plant.price_of_a_kw / PEAK_HOURS / 2).mean(axis=2, keepdims=True)
        edges = (plant.edges() - plant.band[0]) / self.room
        centre = np.mean(scenarios, axis=0) @ interpolation((edges[1:] + edges[:-1]) / 2)
        # Far beyond today's prices a value changes no decision, and would only be hard to correct.
        highest = np.maximum(buy, sell).max(axis=1, keepdims=True) / plant.efficiency + spread / 2
        lowest = np.minimum(buy, sell).min(axis=1, keepdims=True) * plant.efficiency - spread / 2
        return np.concatenate([glimpses, doubt, reserve, np.clip(centre, lowest, highest)], axis=2, dtype=np.float32)

    def _values_of(self, days: Instances, error: float, peak: float, edition: int) -> Array:
        """One scenario's values by cell, with tomorrow's prices as guessed (edition 0) or as published (1)."""
        plant, known = self.plant, days.known

        def both_days(today: Array, tomorrow: Array) -> Array:
            return np.concatenate([today, tomorrow], axis=1, dtype=float) if plant.carry_over else today.astype(float)

        load = both_days(known["load_expected"], known["load_tomorrow"]) * (1 + error * self.correction.load_error)
        pv = both_days(known["pv_forecast"], known["pv_forecast"]) * (1 - error * self.correction.pv_error)
        net = load - pv
        buy = both_days(known["buy"], known["buy_tomorrow"][:, :, edition])
        sell = both_days(known["sell"], known["sell_tomorrow"][:, :, edition])
        cap = np.full(net.shape, _or_endless(plant.import_limit_kw))
        past_cap = excess = (plant.excess_price_per_mwh or 1e4) / KWH_PER_MWH
        if self.peaks is not None:
            counts = both_days(known["peak_counts"], known["peak_counts_tomorrow"]) > 0
            cap, past_cap = np.where(counts, np.minimum(cap, peak), cap), plant.price_of_a_kw / PEAK_HOURS

        least, most = np.full(net.shape, -float(plant.most_charge)), np.full(net.shape, float(plant.most_discharge))
        if not plant.charge_from_grid:
            least = np.clip(net, least, 0)
        if not plant.export_from_battery:
            most = np.clip(net, 0, most)
        final = day_mean(days, (buy + sell)[:, -days.horizon :])[:, 0] / 2 if plant.carry_over else np.zeros(len(days))
        numbers = (
            self.hours / self.room,
            float(plant.efficiency),
            plant.wear_per_mwh / KWH_PER_MWH,
            past_cap,
            _or_endless(plant.export_limit_kw),
            0.0 if plant.curtailment else -excess,
        )
        return np.asarray(marginal_values(net, buy, sell, cap, least, most, days.lengths, final, numbers, days.horizon))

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
        if self.peaks is not None:
            columns += [np.sqrt(known["days_left"] + 1 - day_share), known["peak_counts"]]
            columns.append(np.log(spread / self.plant.price_of_a_kw))
            columns.append(soft(known["load_usual"] / self.peaks[-1]))
        return np.stack(np.broadcast_arrays(*columns), axis=2, dtype=np.float32)


def _or_endless(limit: float | None) -> float:
    return np.inf if limit is None else float(limit)
