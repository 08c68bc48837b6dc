import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pulp
import pytest
from helpers import pulp_solve, stage_model
from scipy import optimize, sparse

from unify_cli import InputError, Stage
from unify_cli.optimization.highs import Highs, Limits, Status
from unify_cli.optimization.integer import solve_integer
from unify_cli.optimization.program import Structure
from unify_cli.optimization.simplex import batch, machine
from unify_cli.optimization.solver import ProgramSolver, Solver

BOUNDS = [(0, None), (0, 3), (-2, 2), (None, 1), (None, None), (1, 1)]


def random_lp(seed):
    """Small whole numbers make degenerate vertices and tied optima common."""
    rng = np.random.default_rng(seed)
    columns, rows = rng.integers(2, 6), rng.integers(1, 5)
    matrix = rng.integers(-2, 3, (rows, columns)) * (rng.random((rows, columns)) < 0.7)
    matrix[np.arange(rows), rng.integers(columns, size=rows)] = 1
    bounds, senses = (
        rng.choice(len(BOUNDS), columns, p=[0.25, 0.3, 0.25, 0.08, 0.07, 0.05]),
        rng.choice(3, rows, p=[0.4, 0.4, 0.2]),
    )

    def stage(cost, side):
        model = pulp.LpProblem("random")
        x = [model.add_variable(f"x{j}", *BOUNDS[kind]) for j, kind in enumerate(bounds)]
        for row, sense, value in zip(matrix.tolist(), senses, side.tolist(), strict=True):
            total = pulp.lpDot(row, x)
            model += [total <= value, total >= value, total == value][sense]
        model += pulp.lpDot(cost.tolist(), x)
        return Stage(model, {"x": x}, pulp.lpDot(cost.tolist(), x))

    inputs = {"cost": rng.integers(-2, 3, (40, columns)) * 1.0, "side": rng.integers(-3, 4, (40, rows)) * 1.0}
    return stage, {"cost": ([-2] * columns, [2] * columns), "side": ([-3] * rows, [3] * rows)}, inputs


def test_batches_agree_with_plain_pulp_on_every_kind_of_lp():
    seen = set()
    for seed in range(40):
        stage, ranges, inputs = random_lp(seed)
        model = stage_model(stage, **ranges)
        assert model.guided.program is not None
        decision = model.solve(inputs)
        for row, status in enumerate(decision.status):
            expected = pulp_solve(stage(inputs["cost"][row], inputs["side"][row]).model)
            seen.add(int(status))
            if isinstance(expected, str):
                assert Status.NAMES[status] == expected, (seed, row)
            else:
                assert status == Status.OPTIMAL and decision.cost[row] == pytest.approx(expected, abs=1e-6), (seed, row)
    assert seen == {Status.OPTIMAL, Status.INFEASIBLE, Status.UNBOUNDED}


@pytest.mark.parametrize("seed", range(40))
def test_answers_depend_on_neither_order_nor_earlier_solves(seed):
    stage, ranges, inputs = random_lp(seed)
    model = stage_model(stage, **ranges)
    first = model.solve(inputs)
    order = np.random.default_rng(seed).permutation(40)
    again = model.solve({name: values[order] for name, values in inputs.items()})
    fresh = stage_model(stage, **ranges)
    alone = [fresh.solve({name: values[[row]] for name, values in inputs.items()}) for row in order]
    solved = first.status[order] == Status.OPTIMAL
    for status, x in (
        (again.status, again.values["x"]),
        (np.concatenate([d.status for d in alone]), np.concatenate([d.values["x"] for d in alone])),
    ):
        assert (status == first.status[order]).all()
        np.testing.assert_allclose(x[solved], first.values["x"][order][solved], atol=1e-7)


def battery(level, price):
    model = pulp.LpProblem("lossy")
    charge, discharge = model.add_variable("charge", 0, 2), model.add_variable("discharge", 0, 2)
    after = level + 0.5 * charge - 2 * discharge
    model += after >= 0
    model += after <= 1
    model += price * (charge - discharge)
    return Stage(model, {"flow": discharge - charge}, price * (charge - discharge), exclusive=[(charge, discharge)])


def test_an_exclusive_pair_cannot_burn_energy_at_a_negative_price():
    decision = stage_model(battery, level=(0, 1), price=(-1, 1)).solve(
        {"level": np.array([1, 0.5, 0, 1]), "price": np.array([-1, -1, -1, 1.0])}
    )
    np.testing.assert_allclose(decision.values["flow"], [0, -1, -2, 0.5], atol=1e-9)


def test_a_nan_input_is_named():
    with pytest.raises(InputError, match="price"):
        stage_model(battery, level=(0, 1), price=(-1, 1)).solve({"level": np.zeros(1), "price": np.full(1, np.nan)})


def test_a_search_that_is_cut_short_is_not_called_optimal():
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 100, (5, 40)) * 1.0  # a market split: easy to satisfy, very hard to prove
    matrix = sparse.csr_array(np.hstack([weights, np.eye(5), -np.eye(5)]))
    half, cost = weights.sum(axis=1) // 2, np.repeat([0.0, 1.0], [40, 10])
    lower, upper = np.concatenate([np.zeros(50), half]), np.concatenate([np.ones(40), np.full(10, np.inf), half])
    solution = solve_integer(matrix, cost == 0, cost, lower, upper, Limits(time_limit=0.2), start=np.zeros(40))
    assert solution.status[0] == Status.UNPROVED and solution.gap[0] > 0


def test_integer_programs_match_brute_force():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        matrix, cost = rng.integers(-2, 5, (3, 4)), rng.integers(-5, 6, 4)

        def stage(side, matrix=matrix, cost=cost):
            model = pulp.LpProblem("whole")
            x = [model.add_variable(f"x{j}", 0, 4, "Integer") for j in range(4)]
            for row, value in zip(matrix.tolist(), side.tolist(), strict=True):
                model += pulp.lpDot(row, x) <= value
            model += pulp.lpDot(cost.tolist(), x)
            return Stage(model, {"x": x}, pulp.lpDot(cost.tolist(), x))

        sides, points = rng.integers(-2, 15, (8, 3)), np.array(list(itertools.product(range(5), repeat=4)))
        decision = stage_model(stage, side=([-2] * 3, [15] * 3)).solve({"side": sides * 1.0})
        best = [(points @ cost)[(points @ matrix.T <= side).all(axis=1)].min(initial=999) for side in sides]
        np.testing.assert_allclose(np.where(decision.status == Status.INFEASIBLE, 999, decision.cost), best)


def covering(seed, kind):
    """Sets that cover 15 products, or else a dear purchase: costs and demands are whole, in cents, or anything."""
    rng = np.random.default_rng(seed)
    covers = np.hstack([rng.random((15, 30)) < 0.3, np.eye(15)]) * 1.0
    cost = np.concatenate([rng.integers(1, 20, 30), np.full(15, 60)]) * 1.0
    cost += {"whole": 0, "cents": rng.integers(0, 100, 45) / 100}.get(kind, rng.random(45))
    demands = rng.integers(0, 12, (15, 6)) + (rng.random((15, 6)) if kind == "anything" else 0.0)
    lower, upper = np.vstack([np.zeros((45, 6)), demands]), np.full((60, 6), np.inf)
    structure = Structure(sparse.csr_array(covers), np.arange(45) < 30, np.empty((0, 2), int))

    def solve(columns, limits=None):
        solver = Solver(structure, lower[:, 0], upper[:, 0], limits or Limits())
        return solver.solve(np.tile(cost[:, None], len(columns)), lower[:, columns], upper[:, columns])

    def optimum(column):
        rows = optimize.LinearConstraint(covers, demands[:, column])
        return optimize.milp(cost, constraints=rows, integrality=structure.integer, options={"mip_rel_gap": 0}).fun

    return cost, solve, optimum


@pytest.mark.parametrize("kind", ["whole", "cents", "anything"])
@pytest.mark.parametrize("nodes", [1, batch.MOST_NODES])
def test_branching_finds_the_optima_that_scipy_does_or_hands_over(monkeypatch, kind, nodes):
    handed, with_highs = [], ProgramSolver._with_highs
    monkeypatch.setattr(batch, "MOST_NODES", nodes)
    monkeypatch.setattr(ProgramSolver, "_with_highs", lambda *given: handed.append(with_highs(*given)))
    for seed in range(8):
        cost, solve, optimum = covering(seed, kind)
        found = solve(np.arange(6))
        assert (found.status == Status.OPTIMAL).all() and not found.gap.any()
        np.testing.assert_allclose(cost @ found.x, [optimum(column) for column in range(6)], atol=1e-4)
    assert len(handed) > 3 if nodes == 1 else len(handed) < 24


def test_tied_integer_optima_do_not_depend_on_earlier_solves():
    for seed in range(25):
        solve = covering(seed, "whole")[1]
        alone = np.hstack([solve([column]).x for column in range(6)])
        np.testing.assert_allclose(solve(np.arange(6)[::-1]).x[:, ::-1], alone, atol=1e-7)


def test_an_allowed_gap_is_reported_as_a_true_bound():
    gaps = []
    for seed in range(8):
        cost, solve, optimum = covering(seed, "anything")
        found, best = solve(np.arange(6), Limits(gap=0.05)), np.array([optimum(column) for column in range(6)])
        assert (cost @ found.x - found.gap <= best + 1e-4).all() and (cost @ found.x <= best / 0.95).all()
        gaps += list(found.gap)
    assert max(gaps) > 0


@pytest.mark.parametrize(("unit", "penalty"), [(1e-8, 1e-6), (0.01, 1e7), (0.01, 1e9), (1e6, 1e8)])
def test_small_costs_count_beside_a_large_penalty(unit, penalty):
    points = np.array(list(itertools.product(range(7), repeat=4)))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        packs, prices = rng.integers(1, 6, (2, 4)), unit * rng.uniform(5, 20, 4)

        def stage(demand, packs=packs, prices=prices):
            model = pulp.LpProblem("packs")
            x = [model.add_variable(f"x{j}", 0, 6, "Integer") for j in range(4)]
            short = model.add_variable("short", 0)
            for row, value in zip(packs.tolist(), demand.tolist(), strict=True):
                model += pulp.lpDot(row, x) + short >= value
            model += (cost := pulp.lpDot(prices.tolist(), x) + penalty * short)
            return Stage(model, {"x": x}, cost)

        demands = rng.integers(1, 20, (4, 2))
        found = stage_model(stage, demand=([0, 0], [20, 20])).solve({"demand": demands * 1.0}).values["x"]
        best = [(points @ prices)[(points @ packs.T >= demand).all(axis=1)].min() for demand in demands]
        np.testing.assert_allclose(found @ prices, best, rtol=1e-4)


@pytest.mark.parametrize("large", [1e7, 1e10])
def test_a_large_coefficient_does_not_let_a_switch_leak(large):
    def stage(need):
        model = pulp.LpProblem("switch")
        on, flow = model.add_variable("on", cat="Binary"), model.add_variable("flow", 0)
        model += flow <= large * on
        model += flow >= need
        model += 100 * on + flow
        return Stage(model, {"on": on}, 100 * on + flow)

    decision = stage_model(stage, need=(0, 9)).solve({"need": np.array([0, 5.0])})
    assert (decision.status == Status.OPTIMAL).all() and decision.cost == pytest.approx([0, 105])


@pytest.mark.parametrize("seed", range(15))
def test_the_projection_matches_a_general_qp_solve(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(3, 3))

    def stage(side):
        model = pulp.LpProblem("region")
        x = [model.add_variable(f"x{j}", -1, 1) for j in range(3)]
        for row, value in zip(matrix.tolist(), side.tolist(), strict=True):
            model += pulp.lpDot(row, x) <= value
        return Stage(model, {"x": x[:2]}, 0)  # the third variable is recourse

    sides, wanted = rng.uniform(0.1, 1, (25, 3)), rng.uniform(-2, 2, (25, 2))
    nearest = stage_model(stage, side=([0] * 3, [1] * 3)).project({"side": sides}, {"x": wanted})
    assert (nearest.status == Status.OPTIMAL).all()
    for side, point, found in zip(sides, wanted, nearest.values["x"], strict=True):
        limit = optimize.LinearConstraint(matrix, ub=side)
        solved = optimize.minimize(
            lambda x, point=point: ((x[:2] - point) ** 2).sum(),
            np.zeros(3),
            method="SLSQP",
            bounds=[(-1, 1)] * 3,
            constraints=limit,
            tol=1e-13,
        )
        np.testing.assert_allclose(found, solved.x[:2], atol=1e-5)


def test_the_projection_respects_exclusive_pairs():
    model = stage_model(battery, level=(0, 1), price=(-1, 1))
    nearest = model.project({"level": np.array([1, 0.5]), "price": np.zeros(2)}, {"flow": np.array([-1.0, -2.0])})
    np.testing.assert_allclose(nearest.values["flow"], [0, -1], atol=1e-7)


def plant(unit):
    """Two machines with set-up costs, whose quantities are all multiplied by `unit`."""

    def stage(need, price):
        model = pulp.LpProblem("plant")
        made = [model.add_variable(f"made{i}", 0) for i in range(2)]
        on = [model.add_variable(f"on{i}", cat="Binary") for i in range(2)]
        bought = model.add_variable("bought", 0)
        for amount, switch, most in zip(made, on, (4, 7), strict=True):
            model += amount <= most * unit * switch
        model += made[0] + 0.9 * made[1] + bought >= need * unit
        model += (made[0] + 1.2 * made[1] + price * bought) * (1 / unit) + 2 * on[0] + 3 * on[1]
        return Stage(model, {"made": made})

    return stage_model(stage, need=(0, 12), price=(1, 3))


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1e6, 1e15])
@pytest.mark.parametrize("most_rows", [batch.MOST_ROWS, 0], ids=["simplex", "highs"])
def test_the_units_of_quantities_change_nothing(monkeypatch, most_rows, unit):
    monkeypatch.setattr(batch, "MOST_ROWS", most_rows)
    rng = np.random.default_rng(0)
    inputs = {"need": rng.uniform(0, 12, 15), "price": rng.uniform(1, 3, 15)}
    plain, scaled = plant(1.0).solve(inputs), plant(unit).solve(inputs)
    assert not scaled.status.any()
    np.testing.assert_allclose(scaled.cost, plain.cost, rtol=1e-6)


def test_python_and_machine_code_give_the_same_bits(monkeypatch):
    rng = np.random.default_rng(0)
    model, inputs = plant(1.0), {"need": rng.uniform(0, 12, 20), "price": rng.uniform(1, 3, 20)}
    machine.MACHINE.load()
    compiled = model.solve(inputs)
    monkeypatch.setattr(batch, "MACHINE", machine.Machine())
    monkeypatch.setattr(machine, "PATIENCE", np.inf)
    interpreted = model.solve(inputs)
    assert batch.MACHINE.compiled is None
    assert np.array_equal(interpreted.values["made"], compiled.values["made"])


def test_threads_can_share_a_model():
    rng = np.random.default_rng(0)
    model = plant(1.0)
    batches = [{"need": rng.uniform(0, 12, 500), "price": rng.uniform(1, 3, 500)} for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.solve, batches))
    assert all(np.array_equal(d.cost, model.solve(given).cost) for d, given in zip(together, batches, strict=True))


def test_many_exclusive_pairs_are_all_kept():
    def stage(price):
        model = pulp.LpProblem("fleet")
        up, down = ([model.add_variable(f"{name}{i}", 0, 10) for i in range(30)] for name in "ud")
        for charge, discharge in zip(up, down, strict=True):
            model += 0.5 * charge - 2 * discharge <= 1
        model += price * (pulp.lpSum(up) - pulp.lpSum(down))
        return Stage(model, {"up": up}, exclusive=list(zip(up, down, strict=True)))

    decision = stage_model(stage, price=(-1, 1)).solve({"price": np.array([-1.0])})
    assert decision.status[0] == Status.OPTIMAL and decision.cost[0] == pytest.approx(-60)


@pytest.mark.parametrize("big", [1e9, 1e15])
def test_highs_gets_the_same_optimum_with_any_big_m(big):
    rng = np.random.default_rng(1)
    rent, trip, need = rng.uniform(30, 60, 5), rng.uniform(1, 9, (5, 6)), rng.uniform(1, 5, 6)
    served, shipped = np.tile(np.eye(6), 5), np.kron(np.eye(5), np.ones(6))
    matrix = sparse.csr_array(np.block([[np.zeros((6, 5)), served], [-big * np.eye(5), shipped]]))
    lower = np.concatenate([np.zeros(35), need, np.full(5, -np.inf)])
    upper = np.concatenate([np.ones(5), np.full(36, np.inf), np.zeros(5)])
    cost = np.append(rent, trip)
    found = solve_integer(matrix, np.arange(35) < 5, cost, lower, upper, Limits())
    choices = [np.array(choice) for choice in itertools.product([False, True], repeat=5) if any(choice)]
    assert found.status[0] == Status.OPTIMAL
    assert cost @ found.x[:, 0] == pytest.approx(min(rent[on].sum() + trip[on].min(axis=0) @ need for on in choices))


def test_it_works_after_the_users_own_highs_has_started_threads():
    def in_a_fresh_thread():  # HiGHS keeps its workers for each thread
        own = pulp.LpProblem("own")
        own += own.add_variable("x", 0, 1)
        own.solve(pulp.HiGHS(msg=False, threads=2))
        return Highs(sparse.csr_array([[1.0]])).solve(np.ones(1), np.array([0, 2.0]), np.full(2, 5.0))

    with ThreadPoolExecutor(1) as pool:
        status, x = pool.submit(in_a_fresh_thread).result()
    assert status == Status.OPTIMAL and x[0] == 2
