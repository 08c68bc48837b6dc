"""Model predictive control as an engineer would run it at a site.

At every step it solves the stage model over the rest of today and all of tomorrow, and turns the first step of that
plan into a command. It sees what the learned policy sees: the corrected forecast, today's errors so far, and
tomorrow's prices once they are published. Its settings are tuned one at a time, on hourly means of validation days.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np

from unify_cli import Array, Arrays, Context, Decide, Decision, Instances, RollingPlanner, StageModel, View, rollout
from unify_cli.use_cases.ems.forecast import RecentErrors
from unify_cli.use_cases.ems.installation import Installation
from unify_cli.use_cases.ems.inverter import Controller, command
from unify_cli.use_cases.ems.rules import down_to, peak_floor

MOST_TUNING_DAYS = 62


@dataclass(frozen=True)
class MpcSettings:
    """The first value of each is the untuned one."""

    correction_hours: float = 3.0  # how long the latest errors of load and PV are expected to last
    margin: float = 0.0  # in deviations of a day's error: more load and less PV than expected
    caution: float = 0.002  # for each hour ahead, imports are taken to cost this share less and exports to earn more
    end_value: float = 1.0  # of energy at the plan's end, times the mean of the prices
    reserve: float = 0.0  # the share of the battery that plans leave alone
    peak_floor: float = 0.0  # a peak that plans may use for free, times the forecast's mean load


CHOICES = {
    "correction_hours": (0.0, 1.0, 3.0, 10.0),
    "margin": (-0.5, 0.0, 0.5, 1.0),
    "caution": (0.0, 0.002, 0.01, 0.04),
    "end_value": (0.0, 1.0, 1.5),
    "reserve": (0.0, 0.1, 0.25, 0.5),
    "peak_floor": (0.0, 0.6, 0.9, 1.2, 1.6),
}


class TunedMpc(Controller):
    """The site's `pto` baseline."""

    def __init__(self, site: Installation, context: Context) -> None:
        self.site, self.context = site, context
        self.settings = MpcSettings(reserve=0.1, peak_floor=0.9) if site.plant.has_peak_charge else MpcSettings()

    def fit(self) -> None:
        """Move each setting up or down its list of choices, for as long as the cost falls."""
        validation = self.context.problem.split.validation
        hourly, days = self.site.coarse(validation[-MOST_TUNING_DAYS:])
        problem = hourly.problem(hourly.equipped(days, with_features=False))
        trial = TunedMpc(hourly, replace(self.context, problem=problem))
        model, costs = problem.model(self.context.limits), {}

        def cost(settings: MpcSettings) -> float:
            if settings not in costs:
                trial.settings = settings
                costs[settings] = rollout(problem, model, trial, problem.example, record=False).cost.sum()
            return float(costs[settings])

        for name in self._tuned():
            for direction in (1, -1):
                place = CHOICES[name].index(getattr(self.settings, name))
                for value in CHOICES[name][place::direction][1:]:
                    candidate = replace(self.settings, **{name: value})
                    if cost(candidate) >= cost(self.settings):
                        break
                    self.settings = candidate
        chosen = ", ".join(
            f"{name}={value:g}" for name, value in asdict(self.settings).items() if name in self._tuned()
        )
        self.notes = [f"pto is MPC, tuned on {len(days)} validation days to {chosen}."]

    def start(self, model: StageModel, instances: Instances) -> Decide:
        """Plan with a stage that has one price for a peak, and that leaves out the reserve."""
        plant = self.site.plant.with_plain_peak_charge()
        if self.settings.reserve:
            reserved = plant.min_level + self.settings.reserve * (plant.max_level - plant.min_level)
            plant = plant.model_copy(update={"min_level": reserved})
        problem = replace(self.site, plant=plant).problem(self.context.problem.data, for_planning=True)
        planner = _Planner(replace(self.context, problem=problem), self.site, self.settings)
        plan = planner.start(model, instances)
        inverter, lowest = self.site.inverter, plant.band[0]

        def decide(view: View) -> Decision:
            assumed = planner.flows_now(view)
            if self.settings.reserve:
                assumed["level"] = np.maximum(view["level"], lowest)
            if plant.has_peak_charge:
                assumed["peak"] = peak_floor(inverter, view, self.settings.peak_floor, pv_share=0.0)
            planned = plan(view.assuming(assumed))
            return replace(self._command(view, assumed, planned), status=planned.status, gap=planned.gap)

        return decide

    def _tuned(self) -> list[str]:
        """The settings that can matter here, the most important first."""
        plant = self.site.plant
        names = ["peak_floor", "reserve"] if plant.has_peak_charge else []
        names += ["correction_hours", "caution", "margin"]
        if plant.import_limit_kw is not None and not plant.has_peak_charge:
            names.append("reserve")
        return [*names, "end_value"] if plant.carry_over else names

    def _command(self, view: View, assumed: Arrays, planned: Decision) -> Decision:
        inverter, battery = self.site.inverter, planned.values["battery_kw"]
        peak: Array | float = np.inf
        if "peak" in assumed:
            peak = np.maximum(assumed["peak"], inverter.lifted(view, planned.values["grid_kw"]))
        # The generator and curtailment are settled afterwards, so what is left for the battery and the grid is:
        net = battery + planned.values["grid_kw"]
        least, most, cap = inverter.from_plan(view, battery, net, peak).values.values()
        if self.site.plant.timing == "measured":
            least = most = battery
        if self.settings.reserve:  # only the cap may draw on it, and it is refilled as soon as the cap allows
            most = np.minimum(most, down_to(inverter, view, self.settings.reserve))
        return command(np.minimum(least, most), most, cap)


class _Planner(RollingPlanner):
    def __init__(self, context: Context, site: Installation, settings: MpcSettings) -> None:
        super().__init__(context)
        self.site, self.plant, self.settings = site, site.plant, settings
        self.errors = RecentErrors(site.plant, site.step_minutes)

    def flows_now(self, view: View) -> Arrays:
        """This step's load and PV as the plan takes them. It also notes the errors, for the steps ahead."""
        ratios, differences = self.errors(view)
        self._load_error, self._pv_ratio = differences[:, [RecentErrors.LOAD]], ratios[:, [RecentErrors.PV]]
        if self.plant.timing == "measured":
            return self.plant.flows(view["load"], view["pv"])
        flows = self._corrected(view["load_expected"][:, None], view["pv_forecast"][:, None])
        return {name: values[:, 0] for name, values in flows.items()}

    def look_ahead(self, instances: Instances) -> Callable[[View], Arrays]:
        known = instances.known

        def inputs_ahead(view: View) -> Arrays:
            rows, ahead = view.rows[:, None], view.step[:, None] + np.arange(self.horizon(view).max())
            steps, is_tomorrow = ahead % view.steps[:, None], ahead >= view.steps[:, None]
            edition = view["published"].astype(int)[:, None]

            def both_days(today: str, tomorrow: Array | float) -> Array:
                return np.where(is_tomorrow, tomorrow, known[today][rows, steps])

            load = both_days("load_expected", known["load_tomorrow"][rows, steps])
            inputs = self._corrected(load, known["pv_forecast"][rows, steps])
            buy = both_days("buy", known["buy_tomorrow"][rows, steps, edition])
            sell = both_days("sell", known["sell_tomorrow"][rows, steps, edition])
            # Using or storing a kWh now is surer than the same later, which also settles the plan's many ties.
            doubt = np.minimum(self.settings.caution * self._hours_ahead(ahead), 1.0) * np.maximum(buy - sell, 0) / 2
            inputs |= {"buy": buy - doubt, "sell": sell + doubt}
            if self.plant.has_peak_charge:
                inputs["peak_counts"] = both_days("peak_counts", known["peak_counts_tomorrow"][rows, steps])
                inputs["month_ends"] = both_days("month_ends", 0.0)
            inputs |= {name: both_days(name, known[name][rows, -1]) for name in ("below", "above") if name in known}
            return {name: values[:, None] for name, values in inputs.items()}

        return inputs_ahead

    def end_value(self, view: View) -> Arrays:
        values = super().end_value(view)
        if self.plant.carry_over:
            mean_price = (view.whole("buy") + view.whole("sell")).mean(axis=1) / 2
            values["level"] = self.settings.end_value * self.plant.efficiency * mean_price
        return values

    def _corrected(self, load: Array, pv: Array) -> Arrays:
        """Expected flows from this step on, with the margin and with the latest errors fading out."""
        settings, correction = self.settings, self.site.correction
        assert correction is not None
        lasting = np.zeros(load.shape[1])
        if settings.correction_hours:
            lasting = np.exp(-(self._hours_ahead(load) + 0.5) / settings.correction_hours)
        corrected_load = np.maximum(load + lasting * self._load_error, np.minimum(load, 0))
        corrected_pv = pv * (1 + lasting * (self._pv_ratio - 1))
        margin = settings.margin * (1 - lasting)
        return self.plant.flows(
            corrected_load * (1 + margin * correction.load_error), corrected_pv * (1 - margin * correction.pv_error)
        )

    def _hours_ahead(self, steps: Array) -> Array:
        return np.arange(steps.shape[1]) * self.site.step_minutes / 60
