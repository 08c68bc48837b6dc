"""Solver and training speed against the alternatives, side by side on one core.

python scripts/benchmark_solver.py [stage] [projection] [training] [wsmc]
"""

import sys
import time
from collections.abc import Callable

import highspy
import numpy as np
import pulp
import torch
from scipy import sparse
from threadpoolctl import threadpool_limits

import unify_cli
from unify_cli.experiment.experiment import prepare
from unify_cli.optimization.highs import Highs, Limits
from unify_cli.training.sb3_adapter import Sb3Env
from unify_cli.training.trainer import Training

BATCH = 1000
RNG = np.random.default_rng(2024)


def rate(work: Callable[[], object], count: int, repeats: int = 3) -> float:
    """Items a second, by the median of the repeats."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return count / float(np.median(seconds))


def show(title: str, ours: float, **others: float) -> None:
    print(f"{title}: {ours:,.0f} a second")
    for name, other in others.items():
        print(f"    {ours / other:,.2f} x {name.replace('_', ' ')} ({other:,.1f} a second)")


def random_steps(problem: unify_cli.Problem) -> unify_cli.View:
    train = problem.split.train
    return problem.view(
        train, RNG.integers(len(train), size=BATCH), RNG.integers(96, size=BATCH), problem.random_state(BATCH, RNG)
    )


def in_place(matrix, cost, lower, upper, integer=None) -> Callable[[], list[float]]:
    """One HiGHS object with default options. All arrays are made beforehand, and only those that vary are sent."""
    rows, columns = matrix.shape
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", 1)
    highs.addVars(columns, lower[0, :columns], upper[0, :columns])
    highs.addRows(rows, lower[0, columns:], upper[0, columns:], matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
    every_column, every_row = np.arange(columns, dtype=np.int32), np.arange(rows, dtype=np.int32)
    if integer is not None:
        highs.changeColsIntegrality(columns, every_column, integer.astype(np.uint8))

    def solve_all() -> list[float]:
        objectives = []
        for c, low, high in zip(cost, lower[:, columns:], upper[:, columns:], strict=True):
            highs.changeColsCost(columns, every_column, c)
            highs.changeRowsBounds(rows, every_row, low, high)
            highs.run()
            objectives.append(c @ highs.getSolution().col_value)
        return objectives

    return solve_all


def stage() -> None:
    for plant in ("paper", "site"):
        problem = prepare({"plant": plant, "data.seed": 2024}).problem
        model, program, virtual = problem.model(), problem.guided.program, problem.virtual["value"]
        values = -np.sort(-RNG.uniform(virtual.low, virtual.high, (BATCH, *virtual.shape)))
        inputs = problem.stage_inputs(random_steps(problem)) | {"value": values}
        point = program.inputs.pack(inputs, BATCH).T
        arrays = (np.ascontiguousarray(part(point).T) for part in (program.objective, program.lower, program.upper))

        def rebuilt(problem=problem, inputs=inputs) -> None:
            for row in range(100):
                problem.guided.build({name: array[row] for name, array in inputs.items()}).model.solve(
                    pulp.HiGHS(msg=False, threads=1)
                )

        show(
            f"Stage solves on plant={plant} at batch {BATCH}",
            rate(lambda model=model, inputs=inputs: model.solve(inputs), BATCH, 200),
            one_HiGHS_object_in_place=rate(in_place(program.structure.matrix, *arrays), BATCH),
            PuLP_rebuilt_with_HiGHS=rate(rebuilt, 100),
        )


def projection() -> None:
    problem = prepare({"data.seed": 2024}).problem
    model, program, inputs = problem.model(), problem.plain.program, problem.stage_inputs(random_steps(problem))
    controls = {"battery_kw": RNG.uniform(-200, 200, BATCH), "generator_kw": RNG.uniform(0, 1200, BATCH)}
    readout, point = program.readout[program.outputs.indices(controls)], program.inputs.pack(inputs, BATCH).T
    general = Highs(program.structure.matrix, sparse.csr_array(readout.T @ readout))
    arrays = -(readout.T @ np.array(list(controls.values()))), program.lower(point), program.upper(point)
    show(
        f"Projections at batch {BATCH}",
        rate(lambda: model.project(inputs, controls), BATCH, 100),
        HiGHS_on_each_QP=rate(lambda: general.solve_each(*arrays), BATCH),
    )


class DoNothing(Sb3Env):
    def reset(self):
        self.observation = super().reset()
        return self.observation

    def step_wait(self):
        return self.observation.copy(), self.observation[:, 0], np.zeros(self.num_envs, bool), self.infos


def training() -> None:
    torch.set_num_threads(1)
    for name in ("ppo", "a2c"):
        setup = prepare({"trainer": name, "data.seed": 2024})
        run = Training(setup.mode, setup.trainer, setup.run.reward, setup.run.solver, 0)
        steps = 96_000 if name == "ppo" else 204_800
        rates = []
        for kind in (Sb3Env, DoNothing):
            algorithm = setup.trainer.algorithm(run, run.new_module())
            algorithm.set_env(kind(run.env, setup.trainer.envs, RNG))
            rates.append(rate(lambda algorithm=algorithm, steps=steps: algorithm.learn(steps), steps))
        show(f"Steps of {name}", rates[0], SB3_on_an_environment_that_does_nothing=rates[1])


def wsmc() -> None:
    count, seconds = 50, []
    for seed in range(3):
        trained = unify_cli.train("wsmc", data={"seed": seed, "test_instances": count})
        problem, setup = trained.problem, prepare({"use_case": "wsmc", "data.seed": seed})
        sets, test, pto = problem.stage.__self__, problem.split.test, setup.baseline("pto")
        pto.fit()
        demand, (products, columns) = test.outcome["demand"][:, 0] * 1.0, sets.covers.shape
        matrix = sparse.hstack([sets.covers, sparse.eye_array(products)], format="csr")
        lower = np.hstack([np.zeros((count, columns + products)), demand])
        cost = np.tile(np.concatenate([sets.cost, sets.penalty]), (count, 1))
        default = in_place(matrix, cost, lower, lower + np.inf, np.arange(columns + products) < columns)
        ours, theirs = [], []
        exact = 1 / rate(lambda: ours.extend(problem.model().solve({"demand": demand}).cost), count, 1)  # noqa: B023
        plain = 1 / rate(lambda: theirs.extend(default()), count, 1)  # noqa: B023
        assert (np.array(ours) <= np.array(theirs) + 1e-4).all(), "HiGHS found a cheaper plan"
        decisions = (
            unify_cli.evaluate(problem, policy, test, Limits(), 1).seconds / count for policy in (trained._policy, pto)
        )
        seconds.append([exact, plain, *decisions])
        print(
            f"problem {seed}, ms: exact, default HiGHS, UNIFY, PTO with 100 scenarios",
            np.round(1000 * np.array(seconds[-1]), 1),
        )
    exact, plain, unify, pto = 1 / np.mean(seconds, axis=0)
    show("Exact WSMC solves", exact, one_HiGHS_object_with_default_options=plain)
    show("UNIFY decisions", unify, PTO_with_100_scenarios=pto)


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in (stage, projection, training, wsmc):
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part()
