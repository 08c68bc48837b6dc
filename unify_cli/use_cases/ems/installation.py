"""A plant with what was fitted for it on the training days. It turns any days into a Problem."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from unify_cli import Array, Instances, Problem, Split, State, Value, Virtual
from unify_cli.use_cases.ems import inputs
from unify_cli.use_cases.ems.features import PaperFeatures, SiteFeatures, TraderFeatures, mid_price
from unify_cli.use_cases.ems.forecast import Correction, GivenForecast, RecentErrors
from unify_cli.use_cases.ems.inverter import Inverter
from unify_cli.use_cases.ems.peak_features import PeakFeatures
from unify_cli.use_cases.ems.planned_features import PlannedFeatures
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.remix import remix
from unify_cli.use_cases.ems.stage import stage
from unify_cli.use_cases.ems.tariff import KWH_PER_MWH

Observation = Literal["planned", "relative", "paper"]
MOST_COPIES = 40  # remixed days for each real one
RUN_DAYS, MONTH_DAYS = 7, 30  # the length of a remixed run, without and with a peak charge
Features = TraderFeatures | SiteFeatures | PlannedFeatures | PeakFeatures
# The known inputs that `equipped` adds.
FOR_FEATURES = ("price_spread", "value_spread", "outlook", "forecast_values", "flows_ahead")
DERIVED = (*FOR_FEATURES, "expected_lately", "usual_lately", "below", "above")


@dataclass(frozen=True)
class Installation:
    """`correction` is None for the paper's plant with its one price, which needs no more than the forecast."""

    plant: Site
    step_minutes: int
    observation: Observation
    noise: float | None  # of scenarios; None takes the training days' errors
    worth: float  # of a kWh that is left after a run of days
    correction: Correction | None
    peaks: Array | None  # with a peak charge: the caps under which stored energy is valued

    @cached_property
    def hours(self) -> float:
        """The length of a step."""
        return self.plant.hours(self.step_minutes)

    @cached_property
    def inverter(self) -> Inverter:
        """What applies the commands."""
        return Inverter(self.plant, self.hours)

    @cached_property
    def features(self) -> Features:
        """What a policy observes, unless it is to see just what the paper's does."""
        if self.correction is None:
            return TraderFeatures(self.plant)
        if self.peaks is not None:
            return PeakFeatures(self.plant, self.step_minutes, self.correction, self.peaks)
        if self.observation == "planned":
            return PlannedFeatures(self.plant, self.step_minutes, self.correction)
        return SiteFeatures(self.plant, self.step_minutes)

    @property
    def observed(self) -> PaperFeatures | Features:
        """What a policy observes."""
        return PaperFeatures() if self.observation == "paper" else self.features

    def equipped(self, days: Instances, with_features: bool = True, first_step: int = 0) -> Instances:
        """Days that have their prices, with the rest of what the stage and a policy read."""
        days = days.replacing(
            outcome=self.plant.flows(days.outcome["load"], days.outcome["pv"]),
            position=days.position if self.plant.carry_over else None,
        )
        known = days.known | (self.features.known(days) if with_features else {})
        if self.correction is not None:
            known |= RecentErrors(self.plant, self.step_minutes).known(days)
        return days.replacing(known=known | inputs.recovery(days, self.plant, self.hours, first_step))

    def coarse(self, days: Instances) -> tuple["Installation", Instances]:
        """The same site and days in steps of an hour, for tuning and training. They are not equipped."""
        level = float(np.clip(self.plant.initial_level_kwh, *self.plant.band))
        site = replace(self, plant=self.plant.model_copy(update={"initial_level_kwh": level}))
        days = days.replacing(known={name: values for name, values in days.known.items() if name not in DERIVED})
        if self.plant.step_hours != "from-data" or not isinstance(self.observed, PlannedFeatures | PeakFeatures):
            return site, days  # other features count in steps
        return replace(site, step_minutes=60), inputs.coarsened(days, 60 // self.step_minutes)

    def remixed(self, train: Instances, steps: int, rng: np.random.Generator) -> Problem:
        """A problem of about so many steps to practise on. Its peak has one price, which keeps the cost smooth."""
        site, days = self.coarse(train)
        site = replace(site, plant=site.plant.with_plain_peak_charge())
        length = MONTH_DAYS if self.plant.has_peak_charge else RUN_DAYS if self.plant.carry_over else 1
        count = min(steps / days.lengths.mean(), MOST_COPIES * len(train))
        return site.problem(site.equipped(remix(days, max(round(count / length), 2), length, rng)))

    def problem(self, data: Split | Instances, for_planning: bool = False, **extensions: Any) -> Problem:
        """The problem of these equipped days. One `for_planning` is spared the virtual parameters of a peak."""
        plant = self.plant
        parts = list(vars(data).values()) if isinstance(data, Split) else [data]
        buy = np.concatenate([part.known["buy"].ravel() for part in parts])
        sell = np.concatenate([part.known.get("sell", part.known["buy"]).ravel() for part in parts])
        exports_can_pay_more = bool((sell > buy).any()) or any(map(_pays_more_tomorrow, parts))
        low, high = self._value_range(buy, sell)
        rough_value = self.features.centre if self.correction is None else mid_price
        centre, spread = (0.0, 1.0) if self.observation == "paper" else (self.features.centre, self.features.spread)

        level = State(plant.initial_level_kwh, *plant.band, self.worth, rough_value)
        virtual = {} if for_planning else self._peak_virtuals()
        if plant.tranches == 1:  # the paper's Eq. 26
            centre = centre if self.observation == "paper" else rough_value
            virtual["value"] = Virtual(low, high, np.array([self.worth]), (1,), centre=centre, spread=spread)
        else:
            # With a peak charge, the policy may keep more than the forecast's values ask for.
            shift = self.features.level_spread if isinstance(self.features, PeakFeatures) else 0.0
            level = replace(level, learn=Value(plant.edges(), centre, spread, low, high, shift))
        largest_flow = self._largest_flow(parts)
        starts_in_band = plant.band[0] <= plant.initial_level_kwh <= plant.band[1]
        return Problem(
            stage=partial(
                stage,
                plant=plant,
                hours=self.hours,
                largest_flow=largest_flow,
                exports_can_pay_more=exports_can_pay_more,
            ),
            data=data,
            virtual=virtual,
            state={"level": level} | self._peak_states(),
            observe=self.observed.now,
            observe_ahead=self.observed.ahead,
            forecaster=GivenForecast(plant, self.noise),
            idle={"battery_kw": 0.0},
            deploy=self.inverter.deploy,
            forgets=starts_in_band and plant.excess_price_per_mwh is not None and not plant.has_peak_charge,
            **extensions,
        )

    def _peak_virtuals(self) -> dict[str, Virtual]:
        if not isinstance(features := self.features, PeakFeatures):
            return {}
        most_lift, spread = features.peaks[-1] + self.plant.most_charge, features.level_spread
        return {
            "lift": Virtual(0.0, most_lift, 0.0, centre=features.lift_centre, spread=features.lift_spread),
            "reserve": Virtual(
                *self.plant.band, 0.0, centre=features.reserve_centre, spread=spread, softness=spread / 2
            ),
        }

    def _peak_states(self) -> dict[str, State]:
        if self.peaks is None:
            return {}
        plant = self.plant
        daily_peaks = np.array(np.atleast_1d(plant.initial_peak_kw) if plant.initial_peak_kw else [0.0], float)
        states = {"peak": State(daily_peaks.max(), 0.0, self.peaks[-1], learn=False)}
        if plant.has_plain_peak_charge:
            return states
        # One number stands for the mean of the highest days.
        earlier = daily_peaks[:-1] if isinstance(plant.initial_peak_kw, list) else daily_peaks.repeat(plant.peak_days)
        ranked = np.sort(np.append(earlier, np.zeros(plant.peak_days)))[::-1][: plant.peak_days]
        today = daily_peaks[-1] if isinstance(plant.initial_peak_kw, list) else 0.0
        states["day_peak"] = State(today, 0.0, self.peaks[-1], learn=False)
        states["highest"] = State(ranked.cumsum(), 0.0, plant.peak_days * self.peaks[-1], learn=False)
        return states

    def _largest_flow(self, parts: list[Instances]) -> float:
        """A bound on the grid's flow, with room for any scenario."""
        arrays = [part.known | part.outcome for part in parts]
        flow = max(abs(part[name]).max() for part in arrays for name in ("load", "pv", "load_forecast", "pv_forecast"))
        plant = self.plant
        largest = 4 * float(flow) + max(plant.most_charge, plant.most_discharge) + plant.generator_kw
        if self.peaks is None:
            return largest
        return 2 * max(largest, self.peaks[-1], np.max(plant.initial_peak_kw, initial=0))

    def _value_range(self, buy: Array, sell: Array) -> tuple[float, float]:
        """Wide enough to force either direction at any price, and to keep energy for a limit's sake."""
        plant = self.plant
        stored, used = sell.max() / plant.efficiency, (buy.min() - plant.wear_per_mwh / KWH_PER_MWH) * plant.efficiency
        if isinstance(self.observed, PlannedFeatures) and plant.has_nothing_to_wait_for and 0 <= stored < used:
            # Following the meter is then best, and any value between these two prices does that.
            return float(0.99 * stored + 0.01 * used), float(0.01 * stored + 0.99 * used)
        generator = plant.generator_price_per_mwh / KWH_PER_MWH if plant.generator_kw else 0.0
        prices = [buy.min(), buy.max(), sell.min(), sell.max(), generator, 0.0]
        margin = 0.25 * (max(prices) - min(prices)) + plant.wear_per_mwh / KWH_PER_MWH + 1e-3
        low, high = (min(prices) - margin) / plant.efficiency, (max(prices) + margin) / plant.efficiency
        if plant.excess_price_per_mwh is not None:
            excess = 0.99 * plant.efficiency * plant.excess_price_per_mwh / KWH_PER_MWH
            if plant.import_limit_kw is not None:
                high = max(excess + min(buy.min(), 0.0), high)
            if plant.export_limit_kw is not None:
                low = min(max(sell.max(), 0.0) - excess, 0.0)
        return float(low), float(high)


def _pays_more_tomorrow(days: Instances) -> bool:
    return "buy_tomorrow" in days.known and bool((days.known["sell_tomorrow"] > days.known["buy_tomorrow"]).any())
