"""The command that a site's policy gives, and the simulated inverter that applies it.

With `net` as the interval's real load less PV, the inverter sets

    battery_kw = max(clip(net, battery_min_kw, battery_max_kw), net - import_cap_kw)

as far as its power and its level allow. Under a convex tariff the stage's best flow has this form as a function of
`net`. So a command can be read off a few solves at assumed loads, before the interval's load is known.
"""

from dataclasses import dataclass, replace

import numpy as np

from unify_cli import Array, Arrays, Decide, Decision, Instances, Policy, StageModel, View
from unify_cli.use_cases.ems.days import SERIES
from unify_cli.use_cases.ems.plant import Site

COMMAND = ("battery_min_kw", "battery_max_kw", "import_cap_kw")
SUNNIER = 1.3  # times the forecast: the surplus for which a command leaves room below an export or inverter limit
WORTH_A_TIER = 1.3  # times the limit of a tier: a policy that wants a cap above this gets the next tier
ROUNDING = 1e-6  # as a share of the battery's power


def command(least: Array, most: Array, cap: Array | float = np.inf) -> Decision:
    """A decision that is a command. `cap` is infinite where imports are not capped."""
    return Decision.of(dict(zip(COMMAND, (least, most, np.full(len(least), cap)), strict=True)))


def action(least: Array, most: Array, cap: Array) -> Array:
    """Commands in a word or two."""
    words = np.select(
        [most < 0, least > 0, (least < 0) & (most > 0), least < 0, most > 0],
        ["charge", "discharge", "follow meter", "store surplus", "cover load"],
        "hold",
    )
    return np.where((words == "hold") & np.isfinite(cap), "shave peak", words)


@dataclass(frozen=True)
class Inverter:
    """Turns any policy's decisions into commands, and carries them out."""

    plant: Site
    hours: float

    def deploy(self, policy: Policy) -> Policy:
        """The policy as it runs at the site."""
        return _Deployed(self, policy)

    def apply(self, given: Arrays, view: View) -> Array:
        """The battery's flow under this command, at the real load and PV."""
        least, most, cap = (given[name] for name in COMMAND)
        net = view["load"] - view["pv"]
        wanted = np.maximum(net.clip(least, most), net - cap)
        return self._within_reach(wanted, view)

    def paid_peak(self, view: View, at_least: Array | float = 0.0) -> Array:
        """The cap that adds nothing to this month's charge, if the month's peak will be `at_least` in any case."""
        if "highest" not in view.state:
            return np.maximum(view["peak"], at_least)
        plant, days = self.plant, self.plant.peak_days
        highest = np.pad(view["highest"], ((0, 0), (1, 0)))  # the sums of the 0, 1, ... highest earlier days
        billed = np.maximum(highest[:, -1], highest[:, -2] + view["day_peak"]) / days
        paid = plant.paid_for(np.maximum(billed, at_least))
        # The mean must stay paid for, however many days reach the cap beside the highest earlier ones.
        cap = ((days * paid[:, None] - highest[:, :-1]) / np.arange(days, 0, -1)).min(axis=1)
        return np.maximum(np.maximum(cap, view["day_peak"]), 0.0 if plant.has_only_tiers else at_least)

    def lifted(self, view: View, wanted: Array) -> Array:
        """The cap for a policy that wants this one. With tiers, a little more would cost a whole tier's fee."""
        if not self.plant.has_only_tiers:
            return self.paid_peak(view, wanted)
        return self.paid_peak(view, wanted / WORTH_A_TIER)

    def cap(self, view: View, peak: Array | float = np.inf) -> Array:
        """The cap that keeps imports within the grid's limit, and at `peak` whenever they count towards it."""
        limit = np.full(len(view), np.inf if self.plant.import_limit_kw is None else self.plant.import_limit_kw)
        if not self.plant.has_peak_charge:
            return limit
        return np.where(view["peak_counts"] > 0, np.minimum(limit, peak), limit)

    def from_plan(self, view: View, battery: Array, net: Array, peak: Array | float) -> Decision:
        """The command that gives the flow `battery` if load less PV comes out as `net`, and keeps its intent if not."""
        charge, discharge = self.plant.most_charge, self.plant.most_discharge
        rounding = ROUNDING * discharge
        grid, cap = net - battery, self.cap(view, peak)
        # A plan that imports would store any surplus, and one that exports would cover any load.
        least = np.where(grid < -rounding, battery, -charge)
        most = np.where(grid > rounding, battery, discharge)
        # At the cap, the cap itself does the discharging, or limits the charging.
        most = np.where(grid > cap - rounding, np.where(battery < -rounding, -charge, 0.0), most)
        return command(self._rounded(least), self._rounded(most), cap)

    def from_probes(self, decide: Decide, view: View) -> Decision:
        """The command of a policy without memory, from what it would do at a surplus, at none and at a deficit."""
        plant, zero = self.plant, np.zeros(len(view))
        surplus = self._surplus_to_probe(view)
        deficit = zero + min(_given(plant.most_discharge, plant.import_limit_kw, plant.inverter_kw))
        loads, pvs, assumed = [zero, zero, deficit], [surplus, zero, zero], {}
        if plant.has_peak_charge:
            # The first three ignore the peak. A fourth imports just the peak, and shows how far the policy lifts it.
            peak = self.paid_peak(view)
            loads, pvs = [*loads, peak], [*pvs, zero]
            assumed = {
                "peak": np.concatenate([peak] * 4),
                "peak_counts": np.concatenate([zero, zero, zero, view["peak_counts"]]),
            }
        assumed |= plant.flows(np.concatenate(loads), np.concatenate(pvs))
        probed = decide(view.assuming(assumed, copies=len(loads)))
        at_surplus, at_zero, at_deficit, *at_peak = self._rounded(probed.values["battery_kw"]).reshape(len(loads), -1)

        # A battery that takes the whole of a probe would take more too.
        rounding = ROUNDING * plant.most_discharge
        least = np.where(abs(at_surplus + surplus) < rounding, -plant.most_charge, at_surplus)
        most = np.where(abs(at_deficit - deficit) < rounding, plant.most_discharge, at_deficit)
        least = np.where(at_zero > 0, at_zero, np.minimum(least, at_zero))
        most = np.where(at_zero < 0, at_zero, np.maximum(most, at_zero))

        status = probed.status.reshape(len(loads), -1).max(axis=0)
        virtual = {name: values[-len(view) :] for name, values in probed.virtual.items()}
        cap = self.cap(view)
        if at_peak:
            cap = self.cap(view, self.lifted(view, peak + np.maximum(-at_peak[0], virtual.get("lift", 0.0))))
        return replace(command(least, most, cap), status=status, virtual=virtual)

    def _surplus_to_probe(self, view: View) -> Array:
        """As much as the battery can take. Past an export or inverter limit it must take some, whatever its value."""
        plant = self.plant
        if plant.export_limit_kw is None and plant.inverter_kw is None:
            return np.full(len(view), plant.most_charge)
        usual = min(_given(plant.most_charge, plant.export_limit_kw, plant.inverter_kw))
        sunny = SUNNIER * view["pv_forecast"]
        past_a_limit = np.zeros(len(view))
        if plant.inverter_kw is not None:
            past_a_limit = np.where(sunny > plant.inverter_kw, sunny, 0.0)
        if plant.export_limit_kw is not None:
            past_a_limit = np.maximum(past_a_limit, sunny - view["load_forecast"])
        return np.maximum(past_a_limit, max(usual, plant.most_charge / 100))

    def _within_reach(self, wanted: Array, view: View) -> Array:
        """The flow nearest to the wanted one that the stage's limits on the battery allow."""
        plant, load, pv = self.plant, view["load"], view["pv"]
        least, most = np.full(len(view), -plant.most_charge), np.full(len(view), plant.most_discharge)
        usable = pv
        if plant.inverter_kw is not None:
            usable = np.minimum(pv, plant.inverter_kw)
            least, most = np.maximum(least, -plant.inverter_kw - pv), np.minimum(most, plant.inverter_kw - usable)
        if not plant.charge_from_grid:
            least = np.maximum(least, np.minimum(usable, load) - pv)
        if not plant.export_from_battery:
            most = np.minimum(most, np.maximum(load - usable, 0))

        low = plant.band[0] - (view["below"] if "below" in view.names else 0)
        high = plant.band[1] + (view["above"] if "above" in view.names else 0)
        drawn = np.array([view["level"] - high, view["level"] - low]) / self.hours
        until_full, until_empty = np.where(drawn > 0, drawn * plant.efficiency, drawn / plant.efficiency)
        return np.minimum(np.maximum(np.minimum(np.maximum(wanted, least), most), until_full), until_empty)

    def _rounded(self, flow: Array) -> Array:
        """Without the solver's rounding errors around zero, which would turn holding into charging."""
        return np.where(abs(flow) < ROUNDING * self.plant.most_discharge, 0.0, flow)


class Controller(Policy):
    """A policy whose decisions are commands already. Where they are fixed ahead, it sees an estimate as the load."""


class _Deployed(Policy):
    def __init__(self, inverter: Inverter, policy: Policy) -> None:
        self.inverter, self.policy, self.plant = inverter, policy, inverter.plant
        self.may_fail = policy.may_fail

    def start(self, model: StageModel, instances: Instances) -> Decide:
        decide = self.policy.start(model, instances)
        stage_inputs = list(model.plain.ranges)

        def carry_out(view: View) -> Decision:
            decision = self._ahead(decide, view) if self.plant.timing == "ahead" else self._measured(decide, view)
            if decision.cost is not None or COMMAND[0] not in decision.values:
                return decision
            battery = self.inverter.apply(decision.values, view)
            settled = model.settle({name: view[name] for name in stage_inputs}, {"battery_kw": battery})
            return replace(
                settled,
                values=settled.values | decision.values,
                status=np.maximum(settled.status, decision.status),
                gap=settled.gap + decision.gap,
                virtual=decision.virtual,
            )

        return carry_out

    def _ahead(self, decide: Decide, view: View) -> Decision:
        """The policy never meets the interval's real load or PV."""
        if self.policy.memoryless and not isinstance(self.policy, Controller):
            return self.inverter.from_probes(decide, view)
        expected = self.plant.flows(*(_expected(view, name) for name in SERIES))
        decision = decide(view.assuming(expected))
        if COMMAND[0] in decision.values:
            return decision
        battery, net = decision.values["battery_kw"], expected["load"] - expected["pv"]
        peak = self.inverter.lifted(view, net - battery) if self.plant.has_peak_charge else np.inf
        planned = self.inverter.from_plan(view, battery, net, peak)
        return replace(planned, status=decision.status, gap=decision.gap, virtual=decision.virtual)

    def _measured(self, decide: Decide, view: View) -> Decision:
        """The decision as it stands, unless it passes a cap that its stage does not hold."""
        inverter, is_ranked = self.inverter, "highest" in view.state
        shown = view.assuming({"peak": inverter.paid_peak(view)}) if is_ranked else view
        decision = decide(shown)
        values = decision.values
        if COMMAND[0] in values or not (is_ranked or np.any(values.get("unmet_kw", 0.0))):
            return decision
        battery = values["battery_kw"]
        if "grid_kw" not in values:  # only the controls were given
            return replace(decision, values={"battery_kw": battery}, cost=None)
        imported = values["grid_kw"] + values.get("unmet_kw", 0.0)
        peak = inverter.lifted(view, shown["peak"] + decision.virtual.get("lift", 0.0)) if is_ranked else np.inf
        battery = battery + np.maximum(imported - inverter.cap(view, peak), 0)
        battery = inverter.apply(command(battery, battery).values, view)
        return replace(decision, values={"battery_kw": battery}, cost=None)


def _expected(view: View, name: str) -> Array:
    """The forecast, with the error of the last finished interval of today."""
    forecast = view.recent(f"{name}_forecast", 2)
    error = np.where(view.step > 0, view.recent(name, 2)[:, 1] - forecast[:, 1], 0.0)
    return np.maximum(forecast[:, 0] + error, np.minimum(forecast[:, 0], 0))


def _given(*limits: float | None) -> list[float]:
    return [limit for limit in limits if limit is not None]
