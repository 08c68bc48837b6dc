"""What stored energy would be worth if a forecast came true. The policy starts from these values and corrects them.

They only inform the network. The stage model alone decides, so the plant is simplified here: it has no generator, and
a peak is a soft cap.
"""

from dataclasses import dataclass

import numpy as np

from unify_cli import Array, Instances
from unify_cli.use_cases.ems.forecast import Correction
from unify_cli.use_cases.ems.inputs import day_mean
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.recursion import interpolation, marginal_values
from unify_cli.use_cases.ems.tariff import KWH_PER_MWH

SCENARIOS = (-1.0, 0.0, 1.0)  # the load's errors, in deviations; the PV errs the other way


@dataclass(frozen=True)
class ForecastValues:
    """The values until the end of tomorrow, on the forecast and on a better and a worse day."""

    plant: Site
    hours: float
    correction: Correction
    past_peak: float = 0.0  # the price of a kWh that is imported past a peak

    def scenarios(self, days: Instances, peak: float | None = None) -> Array:
        """[scenarios, days, steps, cells], with tomorrow's prices as they are known at each step."""
        published = days.known["published"][:, :, None] > 0
        found = []
        for error in SCENARIOS:
            values = self._values_of(days, error, peak, edition=0)
            if published.any():
                values = np.where(published, self._values_of(days, error, peak, edition=1), values)
            found.append(values)
        return np.array(found)

    def of_tranches(self, days: Instances, scenarios: Array, spread: Array) -> Array:
        """[days, steps, tranches]: the mean of the scenarios' values. `spread` is that of each day's prices."""
        plant, buy, sell = self.plant, days.known["buy"], days.known["sell"]
        edges = (plant.edges() - plant.band[0]) / (plant.band[1] - plant.band[0])
        mean = scenarios.mean(axis=0) @ interpolation((edges[1:] + edges[:-1]) / 2)
        # Far beyond today's prices a value changes no decision, and would only be hard to correct.
        highest = np.maximum(buy, sell).max(axis=1, keepdims=True) / plant.efficiency + spread / 2
        lowest = np.minimum(buy, sell).min(axis=1, keepdims=True) * plant.efficiency - spread / 2
        return np.asarray(np.clip(mean, lowest[..., None], highest[..., None]), np.float32)

    def _values_of(self, days: Instances, error: float, peak: float | None, edition: int) -> Array:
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
        if peak is not None:
            counts = both_days(known["peak_counts"], known["peak_counts_tomorrow"]) > 0
            cap, past_cap = np.where(counts, np.minimum(cap, peak), cap), self.past_peak

        least, most = np.full(net.shape, -float(plant.most_charge)), np.full(net.shape, float(plant.most_discharge))
        least = np.maximum(least, np.minimum(net - cap, 0))  # no command charges past its cap
        if not plant.charge_from_grid:
            least = np.clip(net, least, 0)
        if not plant.export_from_battery:
            most = np.clip(net, 0, most)
        final = day_mean(days, (buy + sell)[:, -days.horizon :])[:, 0] / 2 if plant.carry_over else np.zeros(len(days))
        numbers = (
            self.hours / (plant.band[1] - plant.band[0]),
            float(plant.efficiency),
            plant.wear_per_mwh / KWH_PER_MWH,
            past_cap,
            _or_endless(plant.export_limit_kw),
            0.0 if plant.curtailment else -excess,
        )
        return np.asarray(marginal_values(net, buy, sell, cap, least, most, days.lengths, final, numbers, days.horizon))


def _or_endless(limit: float | None) -> float:
    return np.inf if limit is None else float(limit)
