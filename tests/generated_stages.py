"""Generates small problems, and checks every method on them against SciPy.

A `Design` states one step as plain arrays, worked out by ordinary Python from the step's inputs. The package only
gets the PuLP function that is written from those arrays. The references get the arrays themselves.

The variables of a step are its controls, a switch for the first of them, and for each stock what is bought in at the
last moment, what is spilt and what is left. Buying in is recourse that moves the state.
"""

import math
from dataclasses import dataclass

import numpy as np
import pulp
from scipy import linalg, optimize

from unify_cli import Instances, Problem, Split, Stage, State, Virtual, evaluate
from unify_cli.errors import Unsupported
from unify_cli.optimization.highs import Limits
from unify_cli.policies.context import Context
from unify_cli.policies.learned import Learned
from unify_cli.policies.network import ModelSettings
from unify_cli.policies.oracle import Oracle
from unify_cli.policies.planning import make_planner
from unify_cli.policies.saved import make_mode
from unify_cli.policies.simple import Myopic

MODES = ("sequential", "all-at-once", "pto", "sequential", "safety-layer", "saa", "pure-rl")
CAPACITY, MOST = 8.0, 9.0  # of a stock, and of a control

# Ways for a number to depend on the inputs. Each is positive or zero, and at most 1.5.
AFFINE = [lambda day, mood: 1.0, lambda day, mood: 1.0, lambda day, mood: 0.5 + mood, lambda day, mood: 1 - day / 4]
BRANCHING = [
    lambda day, mood: 0.0 if day == 1 else 1.0,
    lambda day, mood: [1.0, 0.25, 1.5][day],
    lambda day, mood: {2: 0.5}.get(day, 1.0),
    lambda day, mood: max(mood, 0.5),
    lambda day, mood: round(3 * mood) / 2,
    lambda day, mood: 1 / (1 + mood * day),
    lambda day, mood: 0.5 if float(day) == 2 else 1.0,
    lambda day, mood: math.sqrt(mood),
]


@dataclass
class Step:
    """Minimise cost x, with 0 <= x <= upper, rows x <= limits, and balance x = kept * stock - need."""

    cost: list
    upper: list
    rows: list
    limits: list
    balance: list
    kept: float


class Design:
    """One generated problem."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.controls, self.stocks = int(rng.integers(2, 4)), int(rng.integers(1, 3))
        self.steps = int(rng.choice([1, 3, 3, 3]))
        self.scale = 10.0 ** rng.choice([-8, -4, 0, 0, 4, 8])
        self.big_m = rng.choice([0, 0, MOST, 1e9])
        self.whole, self.paired, self.maximises, self.has_outliers, self.unseen = rng.random(5) < [
            0.3,
            0.25,
            0.3,
            0.25,
            0.35,
        ]
        self.learns = self.steps > 1 and rng.random() < 0.5
        self.discount = rng.choice([1.0, 1.0, 0.9]) if self.steps > 1 else 1.0
        self.worth = rng.choice([0.0, 1.0]) if self.steps > 1 else 0.0

        effects = [*AFFINE, *AFFINE, BRANCHING[rng.integers(len(BRANCHING))]] if rng.random() < 0.6 else AFFINE
        self.effects = [effects[index] for index in rng.integers(len(effects), size=2 * self.controls + 1)]
        self.effects[rng.integers(len(self.effects))] = effects[-1]
        self.of_weight, self.of_yield, self.of_kept = (
            effects[rng.choice([2, -1])] if rng.random() < 0.12 else AFFINE[0] for _ in range(3)
        )
        self.weights = rng.integers(1, 4, self.controls).tolist()
        self.yields = rng.choice([-1, 0, 0.9, 1, 1, 2], (self.stocks, self.controls)).tolist()
        self.prices, self.set_up = rng.uniform(-1, 3, self.controls).tolist(), rng.uniform(0.5, 4)

        self.size = self.controls + 1 + 3 * self.stocks
        self.left = list(range(self.size - self.stocks, self.size))
        self.integer = np.zeros(self.size, bool)
        self.integer[: self.controls], self.integer[self.controls] = self.whole, self.big_m > 0

    def step(self, day, mood, spot, big_m):
        """The arrays of a step, with costs in units of `scale`."""
        factors = [effect(day, mood) for effect in self.effects]
        count, stocks = self.controls, self.stocks
        cost = [price * factor for price, factor in zip(self.prices, factors[:count], strict=True)]
        cost += [self.set_up, *[spot] * stocks, *[0.1] * stocks, *[0.2] * stocks]
        upper = [6 * factor for factor in factors[count : 2 * count]] + [1, *[None] * 2 * stocks, *[CAPACITY] * stocks]
        rest = [0] * (3 * stocks)
        rows = [[self.weights[0] * self.of_weight(day, mood), *self.weights[1:], 0, *rest]]
        limits = [10 * factors[-1]]
        if big_m:
            rows.append([1, *[0] * (count - 1), -big_m, *rest])
            limits.append(0)
        balance = []
        for yields, own in zip(self.yields, np.eye(stocks).tolist(), strict=True):
            made = [-yields[0] * self.of_yield(day, mood), *(-each for each in yields[1:])]
            balance.append([*made, 0, *(-each for each in own), *own, *own])
        return Step(cost, upper, rows, limits, balance, self.of_kept(day, mood) / 1.5 if self.steps > 1 else 0.0)

    def stage(self, day, mood, spot, need, stock=(0, 0), value=(0, 0)):
        """The same step as a user would hand it over."""
        step = self.step(day, mood, spot, self.big_m)
        model = pulp.LpProblem("generated", pulp.LpMaximize if self.maximises else pulp.LpMinimize)
        kinds = ["Integer" if whole else "Continuous" for whole in self.integer]
        x = [model.add_variable(f"x{j:02}", 0, step.upper[j], kinds[j]) for j in range(self.size)]

        def total(weights):
            return pulp.lpDot(weights, x)

        for row, limit in zip(step.rows, step.limits, strict=True):
            model += total(row) <= limit
        for index, row in enumerate(step.balance):
            model += total(row) == step.kept * stock[index] - need[index]
        cost, left = self.scale * total(step.cost), [x[j] for j in self.left]
        objective = cost - pulp.lpSum(value[index] * entry for index, entry in enumerate(left))
        model += -objective if self.maximises else objective
        following = {"stock": left} if self.steps > 1 else {}
        pairs = [(x[0], x[1])] if self.paired else []
        return Stage(model, {"x": x[: self.controls + 1]}, cost, following, {"all": x}, pairs)

    def problem(self):
        """Eight instances to train on, and two to test."""
        rng, shape = self.rng, (11, self.steps)
        spot = rng.uniform(1, 8, shape)
        if self.has_outliers:
            spot[rng.random(shape) < 0.2] = 1e6
        known = {"day": rng.integers(3, size=shape), "mood": rng.random(shape), "spot": spot}
        data = Instances(known, {"need": rng.uniform(0, 6, (*shape, self.stocks))}, steps=self.steps)
        state = {"stock": State(np.full(self.stocks, 2.0), 0, CAPACITY, worth=self.worth * self.scale)}
        virtual = {"value": Virtual(-self.scale, 6 * self.scale, 0, (self.stocks,))}
        return Problem(
            self.stage,
            Split(data[:8], data[8:9], data[9:]),
            {} if self.learns else virtual,
            state if self.steps > 1 else {},
            control_ranges={"x": (np.zeros(self.controls + 1), np.append(np.full(self.controls, 4.0), 1))},
            unseen=["need"] if self.unseen else [],
            discount=self.discount,
        )


def optimum(design, steps, needs, stock, costs, controls=None, segments=None):
    """The least cost of these steps in a row, written out for SciPy. A binary chooses the side of each pair."""
    size, stocks = design.size + 1, design.stocks
    blocks, low, high, upper = [], [], [], []
    for step, need in zip(steps, needs, strict=True):
        rows = [[*row, 0] for row in step.balance + step.rows]
        low += [*-need, *[-np.inf] * len(step.rows)]
        high += [*-need, *step.limits]
        if design.paired:
            rows += [np.eye(size)[0] - MOST * np.eye(size)[-1], np.eye(size)[1] + MOST * np.eye(size)[-1]]
            low, high = [*low, -np.inf, -np.inf], [*high, 0, MOST]
        blocks.append(np.array(rows, float))
        upper += [np.inf if bound is None else bound for bound in step.upper] + [1]
    matrix, low, high, upper = linalg.block_diag(*blocks), np.array(low), np.array(high), np.array(upper, float)
    low[:stocks] += steps[0].kept * stock
    high[:stocks] += steps[0].kept * stock
    for t in range(1, len(steps)):
        matrix[t * len(blocks[0]) + np.arange(stocks), (t - 1) * size + np.array(design.left)] = -steps[t].kept
    cost, lower = np.concatenate([np.append(each, 0) for each in costs]), np.zeros(len(upper))
    integer = np.tile(np.append(design.integer, design.paired), len(steps))
    upper[integer] = np.floor(upper[integer] + 1e-9)
    if controls is not None:
        lower[: len(controls)] = upper[: len(controls)] = controls
    for index, (start, widths, values) in enumerate(segments or []):  # the value of what is left of one stock
        row = np.append(-np.eye(matrix.shape[1])[design.left[index]], np.ones(len(widths)))
        matrix = np.vstack([np.pad(matrix, ((0, 0), (0, len(widths)))), row])
        low, high = np.append(low, -start), np.append(high, -start)
        cost, lower, upper = np.append(cost, -values), np.append(lower, 0 * widths), np.append(upper, widths)
        integer = np.append(integer, 0 * widths)
    rows, bounds = optimize.LinearConstraint(matrix, low, high), optimize.Bounds(lower, upper)
    found = optimize.milp(cost, constraints=rows, bounds=bounds, integrality=integer, options={"mip_rel_gap": 0})
    assert found.status == 0, f"SciPy says: {found.message}"
    return found.fun


def policy_of(name, problem, rng):
    """A method, with a network of random weights where it has one."""
    context = Context(problem, Limits.default(), scenarios=3)
    if name in ("oracle", "myopic", "pto", "saa"):
        policy = {"oracle": Oracle, "myopic": Myopic}.get(name, lambda given: make_planner(name, given))(context)
        policy.fit()
        return policy
    mode = make_mode(name, problem, ModelSettings.default())
    outputs = mode.step_size * mode.slots
    weights, biases = rng.normal(size=(mode.feature_size * mode.slots, outputs)), rng.normal(size=outputs)
    reach = 0.4 if name == "pure-rl" else 1.0  # modest controls are more often feasible
    return Learned(mode, lambda features: reach * (np.sin(features @ weights + biases) + 1) - 1)


def check_step(design, step, need, stock, x):
    """The step's variables keep every constraint."""
    upper = np.array([np.inf if bound is None else bound for bound in step.upper])
    assert (x >= -1e-6).all() and (x <= upper + 1e-6).all(), "a bound is broken"
    assert (np.array(step.rows) @ x <= np.array(step.limits) + 1e-5).all(), "a row is broken"
    assert np.allclose(np.array(step.balance) @ x, step.kept * stock - need, rtol=0, atol=1e-5), "a balance is broken"
    assert (x == np.rint(x))[design.integer].all(), "an integer is not whole"
    assert not design.paired or min(x[:2]) <= 1e-6, "both of a pair are positive"


def check_optimal(design, name, policy, step, need, stock, x, virtual):
    """The step is optimal for the objective that its method gives it."""
    cost, segments, earned = np.array(step.cost), None, 0.0
    if "value" in virtual:
        cost[design.left] -= virtual["value"] / design.scale
    if "values" in virtual:
        function = policy.mode.function
        values = function.with_ends(virtual["values"][None])[0] / design.scale
        edges = np.pad(function.edges, ((0, 0), (1, 1)), constant_values=((0, 0), (-CAPACITY, 2 * CAPACITY)))
        segments = [(edge[0], np.diff(edge), value) for edge, value in zip(edges, values, strict=True)]
        earned = (values * np.clip(x[design.left, None] - edges[:, :-1], 0, np.diff(edges))).sum()
    is_direct = name in ("safety-layer", "pure-rl")
    controls = x[: design.controls + 1] if design.unseen or is_direct else None
    best = optimum(design, [step], [need], stock, [cost], controls, segments)
    assert cost @ x - earned <= best + 1e-5 * (1 + abs(cost) @ x + abs(earned)), f"{cost @ x - earned} is not {best}"


def check_method(design, problem, name):
    """Roll one method out on the test instances, and judge each step and each episode."""
    policy, test = policy_of(name, problem, design.rng), problem.split.test
    result = evaluate(problem, policy, test, Limits.default(), workers=1)
    weights = design.discount ** np.arange(design.steps + 1)
    for row in np.flatnonzero(~result.failed):
        day, mood, spot = (test.known[key][row].tolist() for key in ("day", "mood", "spot"))
        steps = [design.step(*inputs, min(design.big_m, MOST)) for inputs in zip(day, mood, spot, strict=True)]
        needs, first = test.outcome["need"][row], np.full(design.stocks, 2.0)
        costs = np.array([step.cost for step in steps]) * weights[:-1, None]
        costs[-1, design.left] -= design.worth * weights[-1]
        stock, xs = first, result.steps["all"][row]
        for t, (step, x) in enumerate(zip(steps, xs, strict=True)):
            check_step(design, step, needs[t], stock, x)
            virtual = {key[8:]: values[row, t] for key, values in result.steps.items() if key.startswith("virtual:")}
            has_tenders = design.learns and design.unseen and name in ("sequential", "all-at-once")
            if name not in ("oracle", "pto", "saa") and not has_tenders:
                check_optimal(design, name, policy, step, needs[t], stock, x, virtual)
            stock = x[design.left]
        total, slack = (costs * xs).sum(), 1e-5 * (1 + abs(costs * xs).sum())
        assert abs(result.cost[row] / design.scale - design.worth * first.sum() - total) <= slack, "the cost is wrong"
        if name == "oracle" or (design.steps == 1 and not design.unseen and name in ("pto", "saa")):
            best = optimum(design, steps, needs, first, costs)
            assert total <= best + slack, f"it costs {total}, and the optimum is {best}"
    assert name == "pure-rl" or not result.failed.any(), "an episode failed"

    if design.unseen and name not in ("oracle", "pure-rl"):
        needs = test.outcome["need"].copy()
        needs[:, -1] = 6 - needs[:, -1]
        other = evaluate(problem, policy, test.replacing(outcome={"need": needs}), Limits.default(), workers=1)
        assert np.allclose(other.steps["x"], result.steps["x"], rtol=0, atol=1e-9), "a control saw an unseen outcome"


def check(seed):
    """Check the oracle, the myopic policy and one mode on this seed's problem. Returns what was checked."""
    design = Design(seed)
    problem, checked = design.problem(), []
    for name in ("oracle", "myopic", MODES[seed % len(MODES)]):
        try:
            check_method(design, problem, name)
            checked.append(name)
        except Unsupported as refusal:
            # Planners may refuse a stage that hides its inputs from the compiler. The direct modes serve fewer.
            hides = problem.plain.general is None and bool(set(BRANCHING[-2:]) & set(design.effects))
            assert hides or name in ("safety-layer", "pure-rl"), f"{name} was refused: {refusal}"
            checked.append(f"{name} refused")
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from error
    stage = problem.guided
    return [*checked, "rebuilt" if stage.general is None else "simple" if stage.program else "with coefficients"]
