"""What the model observes. Prices are relative to the current one and energies to the battery's size."""

import numpy as np

from unify_cli import Array, Arrays, Instances, View
from unify_cli.use_cases.ems.plant import Site
from unify_cli.use_cases.ems.tariff import KWH_PER_MWH


class PaperFeatures:
    """Section 5.7 of the paper: both forecasts, and for a sequential policy the step and the level."""

    def ahead(self, view: View) -> Array:
        """What can be seen before the day begins."""
        return np.column_stack([view["pv_forecast"], view["load_forecast"]])

    def now(self, view: View) -> Array:
        """What can be seen in this step."""
        pv, load = view.whole("pv_forecast"), view.whole("load_forecast")
        return np.column_stack([pv, load, np.eye(pv.shape[1])[view.step], view["level"]])


class TraderFeatures:
    """With one price for both directions, the battery's best use depends on the prices alone."""

    LEADS = (1, 2, 3, 4, 5, 6, 8, 10)
    WINDOWS = (5, 10, 20)

    def __init__(self, plant: Site) -> None:
        self.generator_price = plant.generator_price_per_mwh / KWH_PER_MWH

    def known(self, days: Instances) -> Arrays:
        """Worked out once for every step, since training reads them millions of times."""
        buy, lengths = days.known["buy"], days.lengths
        steps = np.arange(buy.shape[1])
        spread = buy.std(axis=1, keepdims=True) + 0.01 * abs(buy).mean(axis=1, keepdims=True) + 1e-9

        def rise(lead: int) -> Array:
            later = buy[:, np.minimum(steps + lead, steps[-1])]
            return np.where(steps + lead < lengths[:, None], later - buy, -buy) / spread

        signs = np.array([np.sign(rise(lead)) for lead in range(1, max(self.WINDOWS) + 1)])
        outlook = [np.tanh(4 * rise(lead)) for lead in self.LEADS]
        outlook += [(signs[:window] == side).mean(axis=0) for window in self.WINDOWS for side in (-1, 1)]
        first_change = np.take_along_axis(signs, (signs != 0).argmax(axis=0)[None], axis=0)[0]
        margin = (buy - self.generator_price) / spread
        outlook += [first_change, np.minimum(lengths[:, None] - steps, 10), np.tanh(margin), np.sign(margin)]
        return {"outlook": np.stack(outlook, axis=2, dtype=np.float32), "price_spread": spread}

    def ahead(self, view: View) -> Array:
        """What can be seen before the day begins."""
        return view["outlook"]

    def now(self, view: View) -> Array:
        """What can be seen in this step."""
        return np.column_stack([view["outlook"], view["level"], view["load"] - view["pv"]])

    def centre(self, view: View) -> Array:
        """The value that an output of 0 stands for."""
        return view["buy"]

    def spread(self, view: View) -> Array:
        """The change of value that an output of 1 stands for."""
        return view["price_spread"]


class SiteFeatures:
    """`use_case.observation=relative`: today's prices and the flows ahead, with no values worked out in advance."""

    PRICE_HOURS = (0.25, 1, 2, 3, 4, 6, 8, 12)
    FLOW_HOURS = (1, 3, 6, 12)
    ERROR_HOURS = (0.25, 1, 3, 8)

    def __init__(self, plant: Site, step_minutes: int) -> None:
        self.plant, self.per_hour = plant, 60 // step_minutes
        self.per_step = plant.hours(step_minutes) / (plant.band[1] - plant.band[0])  # kW to batteries a step

    def known(self, days: Instances) -> Arrays:
        """The day's spread of prices."""
        return {"price_spread": price_spread(days.known["buy"], days.known["sell"])}

    def centre(self, view: View) -> Array:
        """The value that an output of 0 stands for."""
        return mid_price(view)

    def spread(self, view: View) -> Array:
        """The change of value that an output of 1 stands for."""
        return view["price_spread"]

    def ahead(self, view: View) -> Array:
        """What can be seen before the day begins."""
        return np.column_stack(self._outlook(view, *self._next_day(view)))

    def now(self, view: View) -> Array:
        """What can be seen in this step."""
        windows = [self._steps(hours) for hours in self.ERROR_HOURS]
        errors, corrected = [], []
        for name in ("load", "pv"):
            forecast = view.whole(f"{name}_forecast")
            seen, expected = (
                view.recent(key, windows[-1]).cumsum(axis=1)[:, np.subtract(windows, 1)] / windows
                for key in (name, f"{name}_forecast")
            )
            guard = 0.1 * abs(forecast).mean(axis=1, keepdims=True) + 1e-6
            ratio = np.clip((seen + guard) / (np.maximum(expected, 0) + guard), 0, 4)
            errors += [*ratio.T, *((seen - expected) * self.per_step * self.per_hour).T]
            # Today's errors so far are a guide to those that are left.
            corrected.append(forecast * (1 + 0.8 * (ratio[:, 1:3].mean(axis=1, keepdims=True) - 1)))
        later, counts = self._next_day(view)
        flows = self._flows(np.subtract(*corrected).take(later) * counts)
        net = (view["load"] - view["pv"]) * self.per_step * self.per_hour
        level = (view["level"] - self.plant.band[0]) / (self.plant.band[1] - self.plant.band[0])
        return np.column_stack([*self._outlook(view, later, counts), *errors, *flows, net, np.tanh(20 * net), level])

    def _steps(self, hours: float) -> int:
        return max(round(hours * self.per_hour), 1)

    def _next_day(self, view: View) -> tuple[Array, Array]:
        """Where the next 24 hours lie in a flat `view.whole`, taking tomorrow to be like today, and which count."""
        steps = view.step[:, None] + np.arange(1, 24 * self.per_hour + 1)
        today = steps < view.steps[:, None]
        starts = np.arange(len(view))[:, None] * view.whole("buy").shape[1]
        return starts + steps % view.steps[:, None], today | self.plant.carry_over

    def _outlook(self, view: View, later: Array, counts: Array) -> list[Array]:
        day_share, spread = view.clock / (24 * self.per_hour), view["price_spread"]
        angle, weekday = 2 * np.pi * day_share, view["weekday"]
        features = [day_share, np.sin(angle), np.cos(angle), np.minimum(1 - day_share, 0.1)]
        features += [weekday == 4, weekday == 5, weekday == 6, view["sell"] / spread, view["buy"] / spread]
        # Buying and selling mostly move together. Where one is fixed, the other still shows.
        prices = (view.whole("buy") + view.whole("sell")).take(later)
        rise = (prices - (view["buy"] + view["sell"])[:, None]) / (2 * spread[:, None]) * counts
        leads = [self._steps(hours) - 1 for hours in self.PRICE_HOURS]
        features += [*np.tanh(2 * rise[:, leads]).T]
        for window in (self._steps(3), self._steps(8), rise.shape[1]):
            features += [np.tanh(rise[:, :window].max(axis=1)), np.tanh(rise[:, :window].min(axis=1))]
        # What could be stored more cheaply, and what will be needed or sold more dearly.
        net = (view.whole("load_forecast") - view.whole("pv_forecast")).take(later) * counts
        cheaper, dearer = rise < 0, rise > 0
        features += [soft(np.count_nonzero(steps, axis=1) / self.per_hour / 4) for steps in (cheaper, dearer)]
        amounts = np.vecdot(np.maximum(net, 0), dearer), np.vecdot(np.maximum(-net, 0), cheaper)
        features += [soft(amount * self.per_step) for amount in amounts]
        return features + self._flows(net) + [view["pv_forecast"] * self.per_step * self.per_hour]

    def _flows(self, net: Array) -> list[Array]:
        net = np.clip(net, -self.plant.power_kw, self.plant.power_kw) * self.per_step
        total = net.cumsum(axis=1)
        lowest = np.minimum.accumulate(np.minimum(total, 0), axis=1)
        amounts = [total[:, self._steps(hours) - 1] for hours in self.FLOW_HOURS]
        amounts += [total[:, -1], total.max(axis=1), lowest[:, -1], (total - lowest).max(axis=1)]
        needed = np.maximum(net, 0).sum(axis=1)
        return [soft(amount) for amount in (*amounts, needed, total[:, -1] - needed)]


def mid_price(view: View) -> Array:
    """Halfway between the prices of an import and of an export."""
    return (view["buy"] + view["sell"]) / 2


def price_spread(buy: Array, sell: Array, where: Array | bool = True) -> Array:
    """[days, 1]: how far the value of stored energy may lie from the day's prices."""
    size = abs(buy).mean(axis=1, where=where) + abs(buy - sell).mean(axis=1, where=where)
    size += 4 * sell.std(axis=1, where=where)
    return np.asarray(size[:, None] / 4 + 1e-6)


def soft(batteries: Array) -> Array:
    """Beyond a full battery, more matters less and less."""
    return np.arcsinh(2 * batteries)
