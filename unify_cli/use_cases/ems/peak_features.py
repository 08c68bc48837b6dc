"""What a policy sees under a peak charge, and the centres of its two further virtual parameters.

If the site will need the energy E[h] within the next h hours, then holding its imports at a cap takes

    level >= E[h] - cap * h,    for every h.

Solved for the cap, that is the peak that the present level can hold. Solved for the level, it is the reserve that
holds the present peak. Both are worked out for three kinds of day. The network corrects the middle day's peak and the
worst day's reserve: a peak is paid for at once, while a reserve only forgoes some trading.
"""

import numpy as np

from unify_cli import Array, Arrays, Instances, View
from unify_cli.use_cases.ems.features import price_spread
from unify_cli.use_cases.ems.forecast import Correction, RecentErrors
from unify_cli.use_cases.ems.forecast_values import ForecastValues
from unify_cli.use_cases.ems.inputs import real_steps
from unify_cli.use_cases.ems.plant import Site

HOURS = np.array([1, 3, 6, 10, 15, 24, 36, 48])
LOADS, PVS = np.array([[1.0], [1.1], [1.25]]), np.array([[1.0], [0.5], [0.15]])  # of each kind, over the forecast
BUFFER = 0.05  # the share of the battery that every kind of day leaves unused
LASTING = 3  # hours, for which the latest error of the load is expected to last
TRUST = 0.7  # the power of the PV's latest error that is expected for the rest of today
PEAK_HOURS = 100  # in the values, an import past the peak costs as if it went on for so long; the reserve does the rest
VALUE_SPREAD = 0.15  # of the day's spread of prices
LIFT_SPREAD = 0.3  # of the day's mean load
LEVEL_SPREAD = 0.2  # of the battery


class PeakFeatures:
    """The features and the centres. `peaks` are the caps under which the values of stored energy are worked out."""

    def __init__(self, plant: Site, step_minutes: int, correction: Correction, peaks: Array) -> None:
        self.plant, self.peaks = plant, peaks
        self.per_hour, self.hours = 60 // step_minutes, plant.hours(step_minutes)
        self.room = plant.band[1] - plant.band[0]
        self.level_spread = LEVEL_SPREAD * self.room  # the size of a usual correction of a level
        self.errors = RecentErrors(plant, step_minutes)
        self.values = ForecastValues(plant, self.hours, correction, plant.price_of_a_kw / PEAK_HOURS)

    def known(self, days: Instances) -> Arrays:
        """The arrays that the other methods read. Each step's entries use only what is known at its start."""
        spread = price_spread(days.known["buy"], days.known["sell"], real_steps(days))
        values = [self.values.of_tranches(days, self.values.scenarios(days, cap), spread) for cap in self.peaks]
        flows = self._flows_ahead(days)
        return {
            "price_spread": spread,
            "forecast_values": np.stack(values, axis=2),
            "flows_ahead": flows,
            "outlook": self._outlook(days, flows, spread),
        }

    def centre(self, view: View) -> Array:
        """Each tranche's value on the forecast, between those under the caps around the month's peak."""
        values = view["forecast_values"]
        if "peak" not in view.state:
            return values[:, -1]
        place = np.interp(view["peak"], self.peaks, np.arange(len(self.peaks)))
        lower, lanes = np.minimum(place.astype(int), len(self.peaks) - 2), np.arange(len(view))
        below, above = values[lanes, lower], values[lanes, lower + 1]
        return np.asarray(below + (place - lower).astype(np.float32)[:, None] * (above - below))

    def spread(self, view: View) -> Array:
        """The size of a usual correction of the values."""
        return VALUE_SPREAD * view["price_spread"]

    def lift_centre(self, view: View) -> Array:
        """How far the peak must rise for the present level to hold it."""
        if "peak" not in view.state:
            return np.zeros(len(view))
        return view.once(self._needs)[0][:, 1] - view["peak"]

    def lift_spread(self, view: View) -> Array:
        """The size of a usual correction of that."""
        return LIFT_SPREAD * self._usual(view)

    def reserve_centre(self, view: View) -> Array:
        """The level that holds the present peak."""
        if "peak" not in view.state:
            return np.full(len(view), self.plant.band[0] + self.room / 2)
        return self.plant.band[0] + self.room * view.once(self._needs)[1][:, 2]

    def ahead(self, view: View) -> Array:
        """What can be seen without any measurement of today."""
        return view["outlook"]

    def now(self, view: View) -> Array:
        """The outlook, today's errors, the state, and what each kind of day would need."""
        caps, reserves = view.once(self._needs)
        ratios, _ = view.once(self.errors)
        powers = np.arcsinh(np.column_stack([caps, view["peak"]]) / self._usual(view)[:, None])
        filled = (view["level"] - self.plant.band[0]) / self.room
        return np.column_stack([view["outlook"], np.log(np.maximum(ratios, 0.1)), powers, reserves, filled])

    def _usual(self, view: View) -> Array:
        return np.maximum(view["load_usual"], self.room / 1000)

    def _needs(self, view: View) -> tuple[Array, Array]:
        """[batch, kinds of day]: the cap that the level can hold, and the share of the battery that holds the peak."""
        ratios, differences = view.once(self.errors)
        load, pv_today, pv_later, hours, recharge, lasting = view["flows_ahead"].transpose(1, 2, 0)[:, :, None]
        pv = pv_today * np.clip(ratios[:, RecentErrors.PV + 1], 0.1, 1.35) ** TRUST + pv_later
        certain = lasting * differences[:, RecentErrors.LOAD] - recharge + BUFFER * self.room
        energy = load * LOADS - pv * PVS + certain  # [horizons, kinds of day, batch]

        efficiency = self.plant.efficiency
        stored = efficiency * (view["level"] - self.plant.band[0])
        caps = ((energy - stored) / np.maximum(hours, 1)).max(axis=0)
        reserves = (energy - view["peak"] * hours).max(axis=0) / (efficiency * self.room)
        return np.maximum(caps, 0).T, np.clip(reserves, -0.2, 1.3).T

    def _flows_ahead(self, days: Instances) -> Array:
        """[days, steps, the sums that `_needs` names, horizons], over the coming steps that count for this month."""
        known, is_real = days.known, real_steps(days)
        counts, tomorrow = known["peak_counts"], known["peak_counts_tomorrow"]
        nothing, pv, load = np.zeros(counts.shape), known["pv_forecast"], known["load_tomorrow"]
        # Today, tomorrow, and tomorrow again for the day after.
        in_month = np.concatenate([is_real & (known["days_left"] >= day) for day in range(3)], axis=1)
        counted = np.concatenate([counts, tomorrow, tomorrow], axis=1)
        flows = [[known["load_expected"], load, load], [pv, nothing, nothing], [nothing, pv, pv]]
        series = [np.concatenate(flow, axis=1) * counted for flow in flows]
        series += [counted, self.plant.most_charge * (1 - counted)]
        totals = np.pad((np.stack(series, axis=1) * in_month[:, None]).cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))

        steps = np.arange(days.horizon)[:, None]
        until = np.minimum(steps + HOURS * self.per_hour, 3 * days.horizon)
        sums = self.hours * (totals[:, :, until] - totals[:, :, steps]).transpose(0, 2, 1, 3)
        lasting = LASTING * (1 - np.exp(-sums[:, :, 3:4] / LASTING))
        return np.concatenate([sums, lasting], axis=2, dtype=np.float32)

    def _outlook(self, days: Instances, flows: Array, spread: Array) -> Array:
        """[days, steps, features]"""
        known = days.known
        usual = np.maximum(known["load_usual"], self.room / 1000)
        day_share = days.clock / (24 * self.per_hour)
        columns = [wave(2 * np.pi * turns * day_share) for turns in (1, 2) for wave in (np.sin, np.cos)]
        columns += [np.sqrt(known["days_left"] + 1 - day_share), known["peak_counts"]]
        columns += [np.log(usual / self.room), np.arcsinh(known["pv_usual"] / usual), np.log(spread)]
        one_day, two_days = (flows[:, :, 0, HOURS.tolist().index(hours)] / (24 * usual) for hours in (24, 48))
        columns += [one_day, two_days - one_day]
        for name in ("load_yesterday", "pv_yesterday"):
            columns += [np.log(np.maximum(known[name][:, :, part], 0.1)) for part in (0, 1)]
        return np.stack(np.broadcast_arrays(*columns), axis=2, dtype=np.float32)
