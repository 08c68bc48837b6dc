"""PyEPO's SPO+, as the delivery and knapsack benchmarks run it.

OR-Tools and highspy each bring their own HiGHS and cannot share a process, so this runs in one of its own and imports
no solver of ours. The tuned runs solve by compiled dynamic programming, which is as exact as OR-Tools and much faster.
"""

import copy
import math
import time
from dataclasses import dataclass

import numba
import numpy as np
import torch

CHECKS = 10  # validations in a run


@dataclass
class Table:
    """Rows for a model that forecasts `centre + spread * module(features)`."""

    features: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    costs: np.ndarray

    def inputs(self):
        return np.hstack([self.features, self.centre, self.spread]).astype(np.float32)


@dataclass
class Result:
    validation: np.ndarray  # each row's cost
    test: float  # the mean cost
    rate: float = 0.0
    seconds: float = 0.0  # of processor time, for this one run


@numba.njit
def best_knapsack(values, weights, capacity):
    best = np.zeros(capacity + 1)
    takes = np.zeros((len(values), capacity + 1), np.bool_)
    for item in range(len(values)):
        for room in range(capacity, weights[item] - 1, -1):
            if best[room - weights[item]] + values[item] > best[room]:
                best[room] = best[room - weights[item]] + values[item]
                takes[item, room] = True
    taken, room = np.zeros(len(values)), capacity
    for item in range(len(values) - 1, -1, -1):
        if takes[item, room]:
            taken[item] = 1.0
            room -= weights[item]
    return taken


@numba.njit
def best_route(times, arcs):
    """The arcs are sorted by their start, and each leads to a later node."""
    arrival = np.full(arcs.max() + 1, np.inf)
    last_arc = np.zeros(len(arrival), np.int64)
    arrival[0] = 0.0
    for arc in range(len(arcs)):
        start, end = arcs[arc]
        if arrival[start] + times[arc] < arrival[end]:
            arrival[end] = arrival[start] + times[arc]
            last_arc[end] = arc
    used, node = np.zeros(len(arcs)), len(arrival) - 1
    while node != 0:
        used[last_arc[node]] = 1.0
        node = arcs[last_arc[node], 0]
    return used


def make_solver(name, *arguments):
    """A PyEPO model: "route" (arcs), "knapsack" (weights, capacity), or the latter on "or-tools"."""
    from pyepo import EPO
    from pyepo.model.opt import optModel
    from pyepo.model.ort import knapsackModel

    if name == "or-tools":
        return knapsackModel(arguments[0][None], np.array([arguments[1]]))
    best = best_route if name == "route" else best_knapsack

    class DynamicProgram(optModel):
        def _getModel(self):
            self.modelSense = EPO.MINIMIZE if name == "route" else EPO.MAXIMIZE
            return None, list(range(len(arguments[0])))

        def setObj(self, c):
            self.costs = np.asarray(c, float)

        def solve(self):
            x = best(self.costs, *arguments)
            return x, float(x @ self.costs)

    best(np.ones(len(arguments[0])), *arguments)  # compiles outside the timing
    return DynamicProgram()


def forecast(module, inputs, outputs):
    features, centre, spread = inputs.split([inputs.shape[1] - 2 * outputs, outputs, outputs], dim=1)
    return centre + spread * module(features)


def row_costs(solver, module, table):
    from pyepo import EPO

    with torch.no_grad():
        guesses = forecast(module, torch.tensor(table.inputs()), table.costs.shape[1]).numpy()
    totals = []
    for guess, real in zip(guesses, table.costs, strict=True):
        solver.setObj(guess)
        totals.append(np.dot(solver.solve()[0], real))
    return np.array(totals) * (1 if solver.modelSense == EPO.MINIMIZE else -1)


def untrained(problem, module, validation, test):
    """The result of the module as it is."""
    solver = make_solver(*problem)
    return Result(row_costs(solver, module, validation), row_costs(solver, module, test).mean())


def tuned(problem, start, train, validation, test, rates, epochs):
    """SPO+ with Adam and a falling rate, from this module. The rate and the checkpoint are chosen on validation."""
    import pyepo

    torch.set_num_threads(1)
    torch.optim.Adam(start.parameters())  # its slow first import stays outside the timing
    solver = make_solver(*problem)
    loss = pyepo.func.SPOPlus(solver, processes=1)
    began = time.process_time()
    dataset = pyepo.data.dataset.optDataset(solver, train.inputs(), train.costs)
    preparation = time.process_time() - began

    results = []
    for rate in rates:
        torch.manual_seed(0)
        began = time.process_time()
        module = copy.deepcopy(start)
        loader = torch.utils.data.DataLoader(dataset, batch_size=32, shuffle=True)
        updates = epochs * len(loader)
        optimiser = torch.optim.Adam(module.parameters(), rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
        checkpoints = []
        for update, (inputs, *truth) in enumerate((batch for _ in range(epochs) for batch in loader), start=1):
            optimiser.zero_grad()
            loss(forecast(module, inputs, train.costs.shape[1]), *truth).backward()
            optimiser.step()
            schedule.step()
            if update % math.ceil(updates / CHECKS) == 0 or update == updates:
                checkpoints.append((row_costs(solver, module, validation), copy.deepcopy(module)))
        seconds = preparation + time.process_time() - began
        costs, chosen = min(checkpoints, key=lambda checkpoint: checkpoint[0].mean())
        results.append(Result(costs, row_costs(solver, chosen, test).mean(), rate, seconds))
    return min(results, key=lambda result: result.validation.mean())
