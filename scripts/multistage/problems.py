"""The textbook problems, each with its reference's cost on the test paths."""

import sys
from functools import partial
from pathlib import Path

import brazil
import numpy as np
import pulp
import references

from unify_cli import Data, Instances, Problem, Split, Stage, State

sys.path.append(str(Path(__file__).resolve().parents[2] / "docs" / "examples"))
import airline
import lost_sales
import lot_sizing
import unit_commitment


def lost_sales_case(lead_time, penalty, seed):
    problem = lost_sales.build(Data(seed=seed), lead_time, penalty)
    return problem, references.lost_sales(problem.split.test.outcome["demand"], lead_time, penalty)


def lot_sizing_case(seed):
    problem, facts = lot_sizing.build(Data(seed=seed)), lot_sizing
    numbers = facts.RATES, facts.SET_UPS, facts.LONGEST_RUN, facts.CAPACITY, facts.LOST_SALE
    return problem, references.lot_sizing(problem.split.test.outcome["demand"], *numbers)


def unit_commitment_case(seed):
    problem, facts = unit_commitment.build(Data(seed=seed)), unit_commitment
    return problem, references.unit_commitment(
        problem.split.test.outcome["wind"], facts.LOAD, facts.UNITS, facts.SHEDDING
    )


def airline_case(seed):
    problem = airline.build(Data(seed=seed))
    outcome = problem.split.test.outcome
    numbers = airline.ITINERARIES, airline.CHANCES, airline.FARES
    return problem, references.airline(outcome["request"], outcome["fare"], *numbers)


def many_items_case(items, seed):
    """Lost sales with a lead time of 4 and rates from 3 to 7. All orders together may just cover the mean demand."""
    rates = np.resize([3, 4, 5, 6, 7], items)
    limit = float(rates.sum())

    def stage(stock, due, demand):
        model = pulp.LpProblem("many_items")
        order = [model.add_variable(f"order_{item}", 0, 15) for item in range(items)]
        sold = [model.add_variable(f"sold_{item}", 0, demand[item]) for item in range(items)]
        left = [stock[item] - sold[item] for item in range(items)]
        for entry in left:
            model += entry >= 0
        model += pulp.lpSum(order) <= limit
        cost = pulp.lpSum(left) + 9 * (demand.sum() - pulp.lpSum(sold))
        model += cost
        on_hand = [left[item] + due[item, 0] for item in range(items)]
        coming = [[*due[item, 1:], order[item]] for item in range(items)]
        return Stage(model, {"order": order}, cost, {"stock": on_hand, "due": coming})

    rng = np.random.default_rng(seed)
    parts = [Instances(outcome={"demand": rng.poisson(rates, (n, 50, items))}, steps=50) for n in (400, 100, 200)]
    state = {"stock": State(rates * 1.0, 0, 60), "due": State(np.repeat(rates[:, None], 3, axis=1) * 1.0, 0, 15)}
    problem = Problem(stage, Split(*parts), state=state, unseen=["demand"])
    return problem, references.best_base_stock(parts[0].outcome["demand"], parts[2].outcome["demand"], rates, limit)


def hydro_case(kind, seed):
    """Its reference is `plain_sddp.py`, which is trained once for all cases."""
    return brazil.System().problem(kind, seed), None


CASES = {
    "hydro-independent": partial(hydro_case, "independent"),
    "hydro-persistent": partial(hydro_case, "persistent"),
    **{f"lost-sales-{a}-{b}": partial(lost_sales_case, a, b) for a, b in [(2, 9), (3, 4), (4, 9), (4, 19)]},
    "lot-sizing": lot_sizing_case,
    "unit-commitment": unit_commitment_case,
    "airline": airline_case,
    "items-10": partial(many_items_case, 10),
    "items-100": partial(many_items_case, 100),
}
