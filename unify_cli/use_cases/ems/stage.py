"""One step of the plant as a PuLP model. Every policy and baseline is derived from it.

    minimise    hours * (buy * import - sell * export + wear * discharge + fuel * generator) + peak charge
    subject to  discharge - charge + import - export + generator + pv - curtailed = load
                next level = level + hours * (efficiency * charge - discharge / efficiency), within the band

A feature that is switched off leaves no trace in the model.
"""

from dataclasses import dataclass, field
from typing import Any

import pulp

from unify_cli import Array, Stage
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.tariff import KWH_PER_MWH

TIGHT = 1e-4  # a token price, which keeps the recorded peaks as low as the imports allow


def stage(
    level: float,
    load: float,
    pv: float,
    buy: float,
    sell: float | None = None,
    value: Array | None = None,
    pv_over: float = 0.0,
    pv_spare: float = 0.0,
    below: float = 0.0,
    above: float = 0.0,
    peak: float = 0.0,
    day_peak: float = 0.0,
    highest: Array | None = None,
    peak_counts: float = 1.0,
    day_ends: float = 0.0,
    month_ends: float = 0.0,
    lift: float | None = None,
    reserve: float = 0.0,
    *,
    plant: Site,
    hours: float,
    largest_flow: float,
    exports_can_pay_more: bool,
) -> Stage:
    """One step. `value` is the paper's one virtual value of stored energy (its Eq. 26), where the plant has it.

    With a peak charge there are two more virtual parameters. The peak may rise by `lift` as if that were free, and
    the battery is refilled to `reserve` as fast as the peak allows.

    `below` and `above` widen the band while a starting level recovers. `largest_flow` bounds the grid's flow.
    """
    step = _Step(plant, hours, largest_flow)
    step.add_battery(level, below, above)
    step.add_grid(buy, sell, exports_can_pay_more)
    step.add_generator()
    step.add_pv(load, pv, pv_over, pv_spare)
    step.add_excess(buy, buy if sell is None else sell)
    step.model += step.supply == load
    virtual = 0 if value is None else -float(value[0]) * step.next_state["level"]
    if plant.has_peak_charge:
        rise = step.add_peak_charge(peak, peak_counts, month_ends)
        if lift is not None:
            virtual += step.add_peak_guard(rise, lift, reserve)
    if highest is not None:
        step.add_ranked_peak_charge(day_peak, highest.tolist(), peak_counts, day_ends, month_ends)

    step.model += step.cost + virtual
    return Stage(step.model, step.controls, step.cost, step.next_state, step.report, step.exclusive)


@dataclass
class _Step:
    """A stage under construction. Each part of the plant adds its variables, its supply and its cost."""

    plant: Site
    hours: float
    largest_flow: float
    model: Any = field(default_factory=lambda: pulp.LpProblem("ems"))
    supply: Any = 0  # kW
    imported: Any = 0  # kW, as the meter counts it
    cost: Any = 0
    controls: dict[str, Any] = field(default_factory=dict)
    next_state: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    exclusive: list[tuple[Any, Any]] = field(default_factory=list)

    def add_battery(self, level: float, below: float, above: float) -> None:
        plant, new = self.plant, self.model.add_variable
        if plant.efficiency == 1 and not plant.wear_per_mwh:
            battery = drawn = new("battery", -plant.most_charge, plant.most_discharge)
        else:
            charge = new("charge", 0, plant.most_charge)
            discharge = new("discharge", 0, plant.most_discharge)
            battery = discharge - charge
            drawn = discharge * (1 / plant.efficiency) - charge * plant.efficiency
            self.cost += self.hours * plant.wear_per_mwh / KWH_PER_MWH * discharge
            self.exclusive.append((charge, discharge))
        low, high = plant.band
        next_level = level - self.hours * drawn
        self.model += next_level >= low - below
        self.model += next_level <= high + above
        self.supply += battery
        self.controls["battery_kw"] = battery
        self.next_state["level"] = next_level

    def add_grid(self, buy: float, sell: float | None, exports_can_pay_more: bool) -> None:
        new = self.model.add_variable
        most_in, most_out = self.plant.import_limit_kw, self.plant.export_limit_kw
        if sell is None:
            grid = new("grid", None if most_out is None else -most_out, most_in)
            self.cost += self.hours * buy * grid
        else:
            # Where it would pay to import and export at once, the two must exclude each other, which needs bounds.
            bound = self.largest_flow if exports_can_pay_more else None
            imported = new("import", 0, bound if most_in is None else most_in)
            exported = new("export", 0, bound if most_out is None else most_out)
            grid = imported - exported
            self.cost += self.hours * (buy * imported - sell * exported)
            if exports_can_pay_more:
                self.exclusive.append((imported, exported))
        self.supply += grid
        self.imported += grid
        self.report["grid_kw"] = grid

    def add_generator(self) -> None:
        if self.plant.generator_kw:
            generator = self.model.add_variable("generator", 0, self.plant.generator_kw)
            self.supply += generator
            self.cost += self.hours * self.plant.generator_price_per_mwh / KWH_PER_MWH * generator
            self.controls["generator_kw"] = generator

    def add_pv(self, load: float, pv: float, pv_over: float, pv_spare: float) -> None:
        """The PV, and the limits that tie the battery to it. `Site.flows` defines `pv_over` and `pv_spare`."""
        plant, battery = self.plant, self.controls["battery_kw"]
        curtailed = 0
        if plant.curtailment or plant.inverter_kw is not None:
            curtailed = self.model.add_variable("curtailed", 0, pv if plant.curtailment else pv_over)
            self.report["curtailed_kw"] = curtailed
        self.supply += pv - curtailed
        if plant.inverter_kw is not None:
            self.model += battery + pv - curtailed <= plant.inverter_kw
            self.model += battery + pv - curtailed >= -plant.inverter_kw
        if not plant.charge_from_grid:
            self.model += curtailed - battery <= pv_spare + pv_over
        if not plant.export_from_battery:
            shortfall = load - (pv - pv_over) + pv_spare
            self.model += battery <= shortfall

    def add_excess(self, buy: float, sell: float) -> None:
        """Flows past the grid's limits, at a penalty, so that no step is left without a decision."""
        if self.plant.excess_price_per_mwh is None:
            return
        penalty = self.plant.excess_price_per_mwh / KWH_PER_MWH
        if self.plant.import_limit_kw is not None:
            self.report["unmet_kw"] = unmet = self.model.add_variable("unmet", 0)
            self.supply += unmet
            self.imported += unmet
            self.cost += self.hours * (buy + penalty) * unmet
        if self.plant.export_limit_kw is not None:
            self.report["surplus_kw"] = surplus = self.model.add_variable("surplus", 0)
            self.supply -= surplus
            self.cost += self.hours * (penalty - sell) * surplus

    def add_peak_charge(self, peak: float, counts: float, month_ends: float) -> Any:
        """`peak` is the month's highest import so far. Its rise is paid for when it happens, and is returned."""
        plant, largest = self.plant, self.largest_flow
        rise = self.model.add_variable("rise", 0, largest)
        self.model += peak + rise >= self.imported - largest * (1 - counts)
        forgotten = self._forgotten(peak + rise, month_ends, "peak")
        self.next_state["peak"] = peak + rise - forgotten
        # Where the month's charge is not just a price on this peak, that price is a deposit, paid back at the end.
        self.cost += plant.price_of_a_kw * (rise if plant.has_plain_peak_charge else rise - forgotten)
        return rise

    def add_peak_guard(self, rise: Any, lift: float, reserve: float) -> Any:
        """The objective's terms for the two virtual parameters. They are no real cost."""
        price, new = self.plant.price_of_a_kw, self.model.add_variable
        forgiven, missing = new("forgiven", 0, lift), new("missing", 0)
        self.model += forgiven <= rise
        self.model += self.next_state["level"] + missing >= reserve
        # The reserve comes before any price of energy, but is never worth a higher peak.
        return price / (2 * self.hours) * missing - (1 - TIGHT) * price * forgiven

    def add_ranked_peak_charge(
        self, day_peak: float, highest: list[float], counts: float, day_ends: float, month_ends: float
    ) -> None:
        """A charge on the mean of the highest daily peaks, or by tier. It is paid at the month's end.

        `day_peak` is today's highest import so far, and `highest[k]` the sum of the k + 1 highest peaks of earlier
        days. When a day ends, that sum becomes the larger of itself and of today's peak plus the sum of the k highest.
        """
        plant, new = self.plant, self.model.add_variable
        largest = plant.peak_days * self.largest_flow
        rise = new("day_rise", 0, largest)
        today = day_peak + rise
        self.model += today >= self.imported - largest * (1 - counts)
        gains = [new(f"gain_{rank}", 0, largest * day_ends) for rank in range(plant.peak_days)]
        sums = [before + gain for before, gain in zip(highest, gains, strict=True)]
        for total, of_fewer in zip(sums, [0.0, *highest], strict=False):
            self.model += total >= of_fewer + today - 2 * largest * (1 - day_ends)

        past_day = self._forgotten(today, day_ends, "day_peak")
        past_month = [self._forgotten(total, month_ends, f"highest_{rank}") for rank, total in enumerate(sums)]
        self.next_state["day_peak"] = today - past_day
        self.next_state["highest"] = [total - past for total, past in zip(sums, past_month, strict=True)]
        self.cost += TIGHT * (rise - past_day + pulp.lpSum(gains) - pulp.lpSum(past_month))

        billed = past_month[-1] * (1 / plant.peak_days)  # nothing until the month ends
        self.cost += plant.tax_factor * plant.peak_price_per_kw * billed
        if plant.peak_tiers:
            chosen = [new(f"tier_{index}", 0, month_ends, "Integer") for index in range(len(plant.peak_tiers))]
            limits = [limit for limit, _ in plant.peak_tiers[:-1]] + [self.largest_flow]
            self.model += pulp.lpSum(chosen) == month_ends
            self.model += billed <= pulp.lpDot(limits, chosen)
            self.cost += plant.tax_factor * pulp.lpDot([fee for _, fee in plant.peak_tiers], chosen)

    def _forgotten(self, amount: Any, ends: float, name: str) -> Any:
        """A variable that is the whole amount where `ends` is 1, and else nothing."""
        largest = self.plant.peak_days * self.largest_flow
        forgotten = self.model.add_variable(f"forgotten_{name}", 0, largest * ends)
        self.model += amount - forgotten >= 0
        self.model += amount - forgotten <= largest * (1 - ends)
        return forgotten
