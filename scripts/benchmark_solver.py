"""Solver and training speed against the alternatives, side by side, in processor time on one core.

python scripts/benchmark_solver.py [stages] [projection] [compiled] [training] [wsmc]
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import highspy
import numpy as np
import pulp
from scipy import sparse
from threadpoolctl import threadpool_limits

import unify_cli
from unify_cli import Instances, Problem, Stage, State, Virtual
from unify_cli.experiment.experiment import prepare
from unify_cli.optimization import compiler
from unify_cli.optimization.highs import Highs
from unify_cli.optimization.integer import LEAN_SEARCH
from unify_cli.optimization.program import Program
from unify_cli.optimization.simplex.machine import MACHINE
from unify_cli.policies.learned import Learned, Mode
from unify_cli.training.trainer import Training

sys.path.append(str(Path(__file__).resolve().parent / "multistage"))

RNG = np.random.default_rng(2024)
BATCHES = {"paper": 1000, "site": 1000, "hydro-independent": 256, "unit-commitment": 256, "airline": 256}
BATCHES |= {"lot-sizing": 256, "items-10": 64, "items-100": 64}


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The median processor time of the repeats."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return float(np.median(times))


def show(title: str, ours: float, **others: float) -> None:
    """Print seconds for one item each, and how many times as long the others take."""
    print(f"{title}: {1e6 * ours:,.2f} microseconds", flush=True)
    for name, other in others.items():
        print(f"    {other / ours:,.2f} x {name.replace('_', ' ')} ({1e6 * other:,.1f})", flush=True)


def random_steps(problem: Problem, count: int) -> unify_cli.View:
    """Steps of the training instances, each in a random state."""
    train = problem.split.train
    rows, steps = train.every_step()
    chosen = RNG.integers(len(rows), size=count)
    return problem.view(train, rows[chosen], steps[chosen], problem.random_state(count, RNG))


def visited_steps(mode: Mode, count: int) -> unify_cli.View:
    """Steps in the states that a policy of random values reaches, one from each of so many episodes."""
    problem = mode.problem
    episodes = problem.split.train[np.arange(count) % len(problem.split.train)]
    policy = Learned(mode, lambda features: RNG.uniform(-1, 1, (len(features), mode.step_size)))
    recorded = unify_cli.evaluate(problem, policy, episodes, workers=1).steps
    rows, steps = np.arange(count), RNG.integers(1, episodes.horizon, size=count)
    return problem.view(
        episodes, rows, steps, {name: recorded[f"next:{name}"][rows, steps - 1] for name in problem.state}
    )


def in_place(program: Program, points: np.ndarray, **options: object) -> Callable[[], list[float]]:
    """One warm HiGHS object on the same model. All arrays are made beforehand, and only what varies is sent."""
    matrix, integer = program.structure.matrix, program.structure.integer
    rows, columns = matrix.shape
    cost, lower, upper = (part(points.T).T.copy() for part in (program.objective, program.lower, program.upper))
    highs = highspy.Highs()
    for option, value in ({"output_flag": False, "threads": 1, "mip_rel_gap": 0.0} | options).items():
        highs.setOptionValue(option, value)
    highs.addVars(columns, lower[0, :columns], upper[0, :columns])
    highs.addRows(rows, lower[0, columns:], upper[0, columns:], matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
    every_column = np.arange(columns, dtype=np.int32)
    if integer.any():
        highs.changeColsIntegrality(columns, every_column, integer.astype(np.uint8))
    varies = np.flatnonzero(((lower != lower[0]) | (upper != upper[0])).any(axis=0)).astype(np.int32)
    of_columns, of_rows = varies[varies < columns], varies[varies >= columns]
    bounds = [side[:, places].copy() for places in (of_columns, of_rows) for side in (lower, upper)]
    of_rows = of_rows - columns

    def solve_all() -> list[float]:
        objectives = []
        for own_cost, low, high, row_low, row_high in zip(cost, *bounds, strict=True):
            highs.changeColsCost(columns, every_column, own_cost)
            if len(of_columns):
                highs.changeColsBounds(len(of_columns), of_columns, low, high)
            highs.changeRowsBounds(len(of_rows), of_rows, row_low, row_high)
            highs.run()
            objectives.append(own_cost @ highs.getSolution().col_value)
        return objectives

    return solve_all


def stages() -> None:
    """The solve that chooses the controls, with its learnt values, which are random."""
    from problems import CASES

    for name, batch in BATCHES.items():
        is_plant = name in ("paper", "site")
        setup = prepare({"plant": name, "data.seed": 2024}) if is_plant else prepare({}, problem=CASES[name](0)[0])
        problem, mode = setup.problem, setup.mode
        view = random_steps(problem, batch) if is_plant else visited_steps(mode, batch)
        virtual = mode.virtual(view, RNG.uniform(-1, 1, (batch, mode.step_size)))
        model = problem.model()
        _, inputs = mode.solver.first(model, problem.stage_inputs(view) | virtual)
        solver = mode.solver.first_solver(model).compiled
        program, points = solver.program, solver.program.points(inputs)

        answers = solver.answers(points, keep=True)
        assert not answers.status.any()
        lanes = np.arange(20 if program.structure.integer.any() else batch)
        theirs = in_place(program, points[lanes])
        ours = (program.objective(points.T).T * answers.x).sum(axis=1)[lanes]
        assert len(program.structure.exclusive) or np.allclose(ours, theirs(), rtol=1e-6, atol=1e-6 * abs(ours).max())
        highs = seconds(theirs) / len(lanes)

        title = f"{name}, {program.structure.matrix.shape}, batch {batch}"
        show(title, seconds(partial(solver.solve, inputs), 41) / batch, one_HiGHS_object=highs)
        if name.startswith("hydro"):
            with_duals = seconds(partial(solver.answers, points, keep=True, duals=True), 41) / batch
            show("  with duals", with_duals, one_HiGHS_object=highs)


def projection() -> None:
    """The safety layer on the paper's plant."""
    problem, batch = prepare({"data.seed": 2024}).problem, 1000
    model, program, inputs = problem.model(), problem.plain.program, problem.stage_inputs(random_steps(problem, batch))
    controls = {"battery_kw": RNG.uniform(-200, 200, batch), "generator_kw": RNG.uniform(0, 1200, batch)}
    readout, point = program.readout[program.outputs.indices(controls)], program.points(inputs).T
    general = Highs(program.structure.matrix, sparse.csr_array(readout.T @ readout))
    arrays = -(readout.T @ np.array(list(controls.values()))), program.lower(point), program.upper(point)
    show(
        f"Projections at batch {batch}",
        seconds(lambda: model.project(inputs, controls), 100) / batch,
        HiGHS_on_each_QP=seconds(lambda: general.solve_each(*arrays), 1) / batch,
    )


def closing_shop() -> Problem:
    """A shop that cannot order on one day of the week. Its data is generated."""

    def stage(stock, price, need, weekday, value):
        model = pulp.LpProblem("shop")
        order = model.add_variable("order", 0, 0 if weekday == 5 else 30)
        urgent, left = model.add_variable("urgent", 0), model.add_variable("left", 0, 50)
        model += left == stock + order + urgent - need
        cost = price * order + 10 * urgent
        model += cost - value * left
        return Stage(model, {"order": order, "urgent": urgent}, cost, {"stock": left})

    rng = np.random.default_rng(0)
    known = {"price": rng.uniform(1, 3, (150, 7)), "weekday": np.tile(np.arange(7), (150, 1))}
    data = Instances(known, {"need": rng.uniform(5, 15, (150, 7))}, steps=7)
    return Problem(stage, data, {"value": Virtual(0, 4, 0)}, {"stock": State(0.0, 0, 50)})


def uncertain_weights() -> Problem:
    """A knapsack of 15 items whose weights are seen afterwards, with a price for any excess. Its data is generated."""
    rng = np.random.default_rng(0)
    profits, features = rng.uniform(1, 3, 15).tolist(), rng.normal(size=(400, 4))
    weights = np.exp(0.3 * features @ rng.normal(size=(4, 15)) / 2 + 0.2 * rng.normal(size=(400, 15)))

    def stage(weight):
        model = pulp.LpProblem("knapsack")
        take = [model.add_variable(f"take_{item}", cat="Binary") for item in range(15)]
        excess = model.add_variable("excess", 0)
        model += pulp.lpDot(weight.tolist(), take) <= 6 + excess
        model += 6 * excess - pulp.lpDot(profits, take)
        return Stage(model, {"take": take})

    return Problem(stage, Instances({"features": features}, {"weight": weights}), {"weight": Virtual(low=0)})


def compiled() -> None:
    """The same training on a stage as it compiles, and as it would be rebuilt for each solve."""
    for build in (closing_shop, uncertain_weights):
        times, policies = [], []
        for most_paths in (compiler.MOST_PATHS, 0):
            with mock.patch.object(compiler, "MOST_PATHS", most_paths):
                started = time.process_time()
                policies.append(unify_cli.train(build(), trainer={"name": "es", "steps": 10_000}, cache=False))
                times.append(time.process_time() - started)
        fast, slow = policies
        assert fast.problem.guided.general is not None and slow.problem.guided.general is None
        one, other = (unify_cli.evaluate(each.problem, fast, fast.problem.split.test).steps for each in policies)
        difference = max(abs(one[name] - other[name]).max() for name in fast.problem.guided.controls)
        print(f"{build.__name__}: {times[0]:.2f} s compiled, {times[1]:.1f} s rebuilt, {times[1] / times[0]:.0f} x")
        print(f"    the same network's controls differ by at most {difference:.1e}")


def training() -> None:
    """Stable-Baselines3 on our environment, against one that does nothing."""
    import torch

    from unify_cli.training.sb3_adapter import Sb3Env

    class DoNothing(Sb3Env):
        def reset(self):
            self.observation = super().reset()
            return self.observation

        def step_wait(self):
            return self.observation.copy(), self.observation[:, 0], np.zeros(self.num_envs, bool), self.infos

    torch.set_num_threads(1)
    for name, steps in {"ppo": 96_000, "a2c": 204_800}.items():
        setup = prepare({"trainer": name, "data.seed": 2024})
        run = Training(setup.mode, setup.trainer, setup.run.reward, setup.run.solver, 0)
        times = []
        for kind in (Sb3Env, DoNothing):
            algorithm = setup.trainer.algorithm(run, run.new_module())
            algorithm.set_env(kind(run.env, setup.trainer.envs, RNG))
            times.append(seconds(partial(algorithm.learn, steps)) / steps)
        show(f"Steps of {name}", times[0], SB3_on_an_environment_that_does_nothing=times[1])


def wsmc() -> None:
    """Exact solves for the real demand. HiGHS gets the same model, without the sets that others dominate."""
    count, times = 50, []
    for seed in range(3):
        problem = prepare({"use_case": "wsmc", "data.seed": seed, "data.test_instances": count}).problem
        inputs, model = {"demand": problem.split.test.outcome["demand"][:, 0] * 1.0}, problem.model()
        program, optima = problem.guided.program, model.solve(inputs).cost
        times.append([seconds(partial(model.solve, inputs), 1)])
        for options in ({}, LEAN_SEARCH):
            solve_all = in_place(program, program.points(inputs), mip_rel_gap=1e-4, **options)  # HiGHS's default gap
            started = time.process_time()
            assert np.allclose(optima, solve_all(), rtol=2e-4), "HiGHS found another optimum"
            times[-1].append(time.process_time() - started)
    ours, default, lean = np.mean(times, axis=0) / count
    show("Exact WSMC solves", ours, HiGHS_with_default_options=default, HiGHS_tuned_for_small_models=lean)


if __name__ == "__main__":
    MACHINE.load()
    with threadpool_limits(1):
        closing_shop().model().solve_plain(dict.fromkeys(("stock", "price", "need", "weekday"), np.ones(1)))  # compiles
        for part in (stages, projection, compiled, training, wsmc):
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part()
