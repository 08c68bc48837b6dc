"""SDDP (Pereira and Pinto, 1991) for Brazil's system on warm HiGHS models. It shares no code with the package.

Each iteration follows one path forwards, and adds one cut a month from all the historical inflows.
"""

import time

import highspy
import numpy as np

MILLION = 1e6  # costs are in millions, and energy in thousands
THOUSAND = 1e3


class Month:
    """Columns: the water kept, the cost to go, and then the rest. Rows: water, then demand, then cuts."""

    def __init__(self, system, step, discount):
        self.discount, self.highs = discount, highspy.Highs()
        for option, value in {"output_flag": False, "presolve": "off", "threads": 1}.items():
            self.highs.setOptionValue(option, value)
        for side in [0, 0, 0, 0, *system.demand[step] / THOUSAND, 0]:
            self.highs.addRow(side, side, 0, [], [])
        for region in range(4):
            self.column(0, 0, system.capacity[region], {region: 1})
        self.highs.addCol(discount, 0, np.inf, 0, [], [])
        for region in range(4):
            self.column(0.001, 0, np.inf, {region: 1})
            self.column(0, 0, system.turbines[region], {region: 1, 4 + region: 1})
            for low, high, price in system.thermal[region]:
                self.column(price, low, high, {4 + region: 1})
            for price, depth in system.deficit:
                self.column(price, 0, depth * system.demand[step, region], {4 + region: 1})
        for source, sink in zip(*system.exchange.nonzero(), strict=True):
            entries = {4 + source: -1, 4 + sink: 1}
            self.column(system.exchange_cost[source, sink], 0, system.exchange[source, sink], entries)

    def column(self, price, low, high, entries):
        rows, values = list(entries), list(entries.values())
        self.highs.addCol(price * THOUSAND / MILLION, low / THOUSAND, high / THOUSAND, len(rows), rows, values)

    def solve(self, water):
        self.highs.changeRowsBounds(4, np.arange(4), water, water)
        self.highs.run()
        if self.highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            self.highs.clearSolver()
            self.highs.run()
        return self.highs.getObjectiveValue(), self.highs.getSolution()

    def add_cut(self, kept, cost, slope):
        self.highs.addRow(cost - slope @ kept, np.inf, 5, np.arange(5), np.append(-slope, 1))


class PlainSddp:
    def __init__(self, system, steps, discount):
        self.system, self.months = system, [Month(system, step, discount) for step in range(steps)]

    def follow(self, inflow):
        """One path's discounted cost, and the water kept after each month."""
        stored, total, kept = self.system.initial / THOUSAND, 0.0, []
        for step, month in enumerate(self.months):
            objective, solution = month.solve(stored + inflow[step] / THOUSAND)
            values = solution.col_value
            stored = np.array(values[:4])
            total += month.discount**step * (objective - month.discount * values[4])
            kept.append(stored)
        return total * MILLION, kept

    def train(self, seconds, rng):
        """Returns the number of iterations that fit in this much processor time, and the lower bound."""
        history = self.system.history / THOUSAND
        deadline, iterations = time.process_time() + seconds, 0
        while time.process_time() < deadline:
            kept = self.follow(self.system.independent(1, rng)[0])[1]
            for step in range(len(self.months) - 1, 0, -1):
                inflows = history[:, step % 12]
                inflows = inflows[inflows.sum(axis=1).argsort()]  # so that each solve warms the next
                solved = [self.months[step].solve(kept[step - 1] + inflow) for inflow in inflows]
                cost = np.mean([objective for objective, _ in solved])
                slope = np.mean([solution.row_dual[:4] for _, solution in solved], axis=0)
                self.months[step - 1].add_cut(kept[step - 1], cost, slope)
            iterations += 1
        first = (self.system.initial + self.system.first_inflow) / THOUSAND
        return iterations, self.months[0].solve(first)[0] * MILLION
