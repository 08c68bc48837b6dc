"""Rules of thumb. Each gives a command, which the inverter applies."""

from itertools import product

import numpy as np

from unify_cli import Array, Context, Decide, Decision, Instances, StageModel, Unsupported, View, rollout
from unify_cli.use_cases.ems.installation import Installation
from unify_cli.use_cases.ems.inverter import Controller, Inverter, command

MOST_TUNING_DAYS = 130


class NoBattery(Controller):
    """The battery stands still."""

    memoryless = True

    def __init__(self, context: Context) -> None:
        pass

    def start(self, model: StageModel, instances: Instances) -> Decide:
        """Hold."""
        return lambda view: command(np.zeros(len(view)), np.zeros(len(view)))


class SelfConsumption(Controller):
    """The inverter's own mode: store any surplus, and cover any deficit."""

    memoryless = True

    def __init__(self, site: Installation, context: Context) -> None:
        self.plant = site.plant

    def start(self, model: StageModel, instances: Instances) -> Decide:
        """Follow the meter."""
        charge, discharge = self.plant.most_charge, self.plant.most_discharge
        return lambda view: command(np.full(len(view), -charge), np.full(len(view), discharge))


class CapAndReserve(Controller):
    """Self-consumption above a reserve, which is kept to hold imports at a cap, and refilled below that cap.

    The cap is the month's peak so far, and at least a floor that follows the forecast. `fit` tries every
    combination of a reserve and a floor on the validation days.
    """

    RESERVES = (0.0, 0.15, 0.3, 0.5, 0.7, 1.0)  # as shares of the band
    FLOORS = (0.4, 0.6, 0.8, 1.0, 1.2, 1.5, 1.9, 2.5)  # times the forecast's mean load...
    PV_SHARES = (0.0, 0.25)  # ...less this share of its mean PV

    def __init__(self, site: Installation, context: Context) -> None:
        if not site.plant.has_peak_charge:
            raise Unsupported("cap-and-reserve needs a peak charge.")
        self.site, self.context = site, context
        self.settings = np.array([[0.5, 1.0, 0.0]])  # the reserve, the floor and the PV's share, for each instance

    def fit(self) -> None:
        """Choose the settings that give the lowest cost."""
        hourly, days = self.site.coarse(self.context.problem.split.validation[:MOST_TUNING_DAYS])
        candidates = np.array(list(product(self.RESERVES, self.FLOORS, self.PV_SHARES)))
        problem = hourly.problem(hourly.equipped(days, with_features=False))
        copies = problem.example[np.tile(np.arange(len(days)), len(candidates))]
        trial = CapAndReserve(hourly, self.context)
        trial.settings = np.repeat(candidates, len(days), axis=0)
        costs = rollout(problem, problem.model(self.context.limits), trial, copies, record=False).cost
        self.settings = candidates[[costs.reshape(len(candidates), -1).sum(axis=1).argmin()]]
        reserve, floor, pv_share = self.settings[0]
        self.notes = [
            f"cap-and-reserve was tuned to a reserve of {reserve:.0%}, and a cap of at least {floor:g} times the "
            f"forecast's mean load less {pv_share:.0%} of its PV."
        ]

    def start(self, model: StageModel, instances: Instances) -> Decide:
        """Give the rule's commands."""
        settings = np.broadcast_to(self.settings, (len(instances), 3))
        inverter, plant = self.site.inverter, self.site.plant

        def decide(view: View) -> Decision:
            reserve, floor, pv_share = settings[view.rows].T
            cap = inverter.cap(view, peak_floor(inverter, view, floor, pv_share))
            return command(np.full(len(view), -plant.most_charge), down_to(inverter, view, reserve), cap)

        return decide


def peak_floor(inverter: Inverter, view: View, floor: Array | float, pv_share: Array | float) -> Array:
    """The peak that is paid for, or one that the month will probably reach anyway."""
    need = np.maximum(view["load_usual"] - pv_share * view["pv_usual"], 0)
    return inverter.paid_peak(view, at_least=floor * need)


def down_to(inverter: Inverter, view: View, reserve: Array | float) -> Array:
    """The flow that takes the level to the reserve, as far as the power allows. It charges from below it."""
    plant = inverter.plant
    low, high = plant.band
    drawn = (view["level"] - low - reserve * (high - low)) / inverter.hours
    flow = np.where(drawn > 0, drawn * plant.efficiency, drawn / plant.efficiency)
    return np.clip(flow, -plant.most_charge, plant.most_discharge)
