"""Brazil's hydro-thermal system (Shapiro, Tekaya, da Costa and Soares, 2013), from the data of msppy."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pulp

from unify_cli import Instances, Problem, Split, Stage, State

MONTHS, DISCOUNT, REGIONS, SPILLING = 60, 0.9906, 4, 0.001


def read(name, **options):
    return pd.read_csv(Path(os.environ["UNIFY_REFERENCE_DATA"], "hydro", f"{name}.csv"), index_col=0, **options)


class System:
    def __init__(self):
        hydro = read("hydro").to_numpy()
        self.capacity, self.initial, self.first_inflow, self.turbines = (
            hydro[:4, 0],
            hydro[:4, 1],
            hydro[4:8, 1],
            hydro[8:, 0],
        )
        self.demand = read("demand").to_numpy(float)[np.arange(MONTHS) % 12]
        self.deficit = read("deficit").to_numpy()
        self.exchange, self.exchange_cost = read("exchange").to_numpy(), read("exchange_cost").to_numpy()
        self.thermal = [read(f"thermal_{region}").to_numpy() for region in range(REGIONS)]
        history = np.stack([read(f"hist_{region}", sep=";").to_numpy(float) for region in range(REGIONS)], axis=2)
        self.history = history[~np.isnan(history).any(axis=(1, 2))]  # [years, months, regions]

    def independent(self, paths, rng):
        inflow = self.history[rng.integers(len(self.history), size=(paths, MONTHS)), np.arange(MONTHS) % 12]
        inflow[:, 0] = self.first_inflow
        return inflow

    def persistent(self, paths, rng):
        mean, gamma = read("exp_mu").to_numpy(), read("gamma").to_numpy()
        covariances = [read(f"sigma_{month}").to_numpy() for month in range(12)]
        inflow = np.tile(self.first_inflow, (paths, MONTHS, 1))
        for step in range(1, MONTHS):
            month = step % 12
            noise = rng.multivariate_normal(np.zeros(REGIONS), covariances[month], paths)
            memory = 1 - gamma[month] + gamma[month] * inflow[:, step - 1] / mean[month - 1]
            inflow[:, step] = np.maximum(np.exp(noise) * mean[month] * memory, 0)
        return inflow

    def stage(self, stored, inflow, demand):
        model = pulp.LpProblem("brazil")
        new = model.add_variable
        lines = list(zip(*self.exchange.nonzero(), strict=True))
        flow = {(a, b): new(f"flow_{a}_{b}", 0, self.exchange[a, b]) for a, b in lines}
        cost = pulp.lpSum(self.exchange_cost[line] * flow[line] for line in lines)

        def net_import(node):
            return pulp.lpSum((int(b == node) - int(a == node)) * flow[a, b] for a, b in lines)

        kept, turbined = [], []
        for region in range(REGIONS):
            kept.append(new(f"kept_{region}", 0, self.capacity[region]))
            turbined.append(new(f"turbined_{region}", 0, self.turbines[region]))
            spilt = new(f"spilt_{region}", 0)
            model += kept[region] + spilt + turbined[region] == stored[region] + inflow[region]
            sources = [(0, depth * demand[region], price) for price, depth in self.deficit]
            sources += self.thermal[region].tolist()
            made = [new(f"source_{region}_{index}", low, high) for index, (low, high, _) in enumerate(sources)]
            model += turbined[region] + pulp.lpSum(made) + net_import(region) == demand[region]
            cost += SPILLING * spilt + pulp.lpDot([float(price) for *_, price in sources], made)
        model += net_import(REGIONS) == 0
        model += cost
        return Stage(model, {"turbined": turbined}, cost, {"stored": kept})

    def problem(self, kind, seed=0):
        rng = np.random.default_rng(seed)

        def paths(count):
            inflow = getattr(self, kind)(count, rng)
            return Instances({"demand": np.tile(self.demand, (count, 1, 1))}, {"inflow": inflow}, steps=MONTHS)

        data = Split(test=paths(1000), train=paths(2400), validation=paths(600))
        return Problem(self.stage, data, state={"stored": State(self.initial, 0, self.capacity)}, discount=DISCOUNT)
