"""The one rollout: a policy decides, the outcome arrives, and the real cost is paid."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from unify_cli.arrays import Array, Arrays, take
from unify_cli.errors import InfeasibleStage, InputError
from unify_cli.instances import Instances, View, at_step
from unify_cli.optimization.highs import Limits, Status
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.optimization.repair import repaired
from unify_cli.optimization.stage import NEXT
from unify_cli.problem import Problem

Decide = Callable[[View], Decision]
VIRTUAL = "virtual:"  # prefix of a virtual parameter among the recorded steps
FEW_RUNS, LONG_RUN = 16, 10  # with more runs, or fewer instances in each, going through them in order is as fast
SAME_STATE = 1e-12  # as a share of its size
MOST_REPEATS = 3


class Policy:
    """A way to decide. Subclass it for a baseline of your own."""

    may_fail = False  # a broken constraint ends the episode; for any other policy it is an error
    clairvoyant = False  # `start` gets the outcomes too
    memoryless = False  # it keeps nothing from step to step, so it can be asked what it would do in another case
    chunk: int | None = None  # episodes per task, where deciding is slow enough to spread over the cores
    notes: Sequence[str] = ()  # what `fit` found that a run should print
    figures: Mapping[str, float] = {}  # and what it should add to the summary, by column

    def fit(self) -> None:
        """Learn from the training instances. Refusals belong in the constructor, which runs before any work."""

    def start(self, model: StageModel, instances: Instances) -> Decide:
        """Return the function that decides a batch of steps of these instances."""
        raise NotImplementedError


@dataclass
class Rollout:
    """What a policy paid on each instance, and what it did at each step."""

    cost: Array  # NaN where the episode failed
    unproved: Array  # solves that a limit ended
    gap: Array  # the sum of the solves' absolute optimality gaps
    steps: Arrays = field(default_factory=dict)  # [instances, steps, ...]; NaN where no step was made
    seconds: float = 0.0  # processor time, as on one core
    train_seconds: float = 0.0
    notes: list[str] = field(default_factory=list)  # the policy's
    figures: dict[str, float] = field(default_factory=dict)
    priced: Array | None = None  # the episodes that failed and paid the problem's `failure_cost`

    @property
    def has_failed(self) -> Array:
        """The episodes that failed, whether at a price or not."""
        return self.failed if self.priced is None else self.failed | self.priced

    @property
    def failed(self) -> Array:
        """The episodes that failed and have no cost."""
        return np.isnan(self.cost)

    @staticmethod
    def join(parts: list["Rollout"]) -> "Rollout":
        """The rollouts of consecutive instances as one."""
        cost, unproved, gap = (
            np.concatenate([getattr(p, name) for p in parts]) for name in ("cost", "unproved", "gap")
        )
        steps = {name: np.concatenate([part.steps[name] for part in parts]) for name in parts[0].steps}
        priced = np.concatenate([part.has_failed & ~part.failed for part in parts])
        return Rollout(cost, unproved, gap, steps, sum(part.seconds for part in parts), priced=priced)


def carry_out(
    problem: Problem, model: StageModel, instances: Instances, view: View, decision: Decision, may_fail: bool = False
) -> tuple[Decision, Array, Arrays]:
    """Meet a decision with the outcome: the settled decision, its discounted real cost and the next state."""
    # The worst status that the episode can go on from, or end at.
    allowed = Status.UNPROVED if problem.failure_cost is None else Status.INFEASIBLE
    if not may_fail and decision.status.max() > allowed:
        refuse(problem, instances, view, decision.status, decision.virtual)
    if _needs_recourse(problem, model, decision):
        hidden = {name: at_step(instances.outcome[name], view.rows, view.step) for name in problem.hidden}
        settled = _recourse(problem, model, view, decision, hidden, may_fail)
        if not may_fail and settled.status.max() > allowed:
            refuse(problem, instances, view, settled.status, hidden, "with the chosen controls fixed")
        status = np.maximum(settled.status, decision.status)
        decision = replace(settled, status=status, gap=settled.gap + decision.gap, virtual=decision.virtual)
    assert decision.cost is not None
    cost = decision.cost if problem.cost is None else _own_cost(problem.cost, instances, view, decision)
    state = {name: decision.values[NEXT + name] for name in problem.state}
    for name, declared in problem.state.items():
        if np.any(declared.worth):
            # Over an episode these terms add up to the worth of the initial state less that of the final one.
            used = view.state[name] - problem.discount * state[name]
            cost = cost + (used * declared.worth).reshape(len(view), -1).sum(axis=1)
    if problem.discount < 1:
        cost = cost * problem.discount**view.step
    if problem.failure_cost is not None:
        failed = decision.status > Status.UNPROVED
        cost = np.where(failed, problem.failure_cost, cost)
        state = {name: np.where(failed, view.state[name].T, values.T).T for name, values in state.items()}
    return decision, cost, state


def _needs_recourse(problem: Problem, model: StageModel, decision: Decision) -> bool:
    """False if the decision already holds the real cost and the real next state."""
    if decision.cost is None:  # only the controls were given
        return True
    if not problem.hidden:
        return False
    # The decision was made for an assumed outcome. A cost function prices the real one, but gives no next state.
    if model.plain.example.has_model:
        return problem.cost is None or bool(problem.state)
    if problem.cost is None:
        raise InputError("A stage without a PuLP model cannot price the outcome. Give the Problem a cost function.")
    return False


def _recourse(
    problem: Problem, model: StageModel, view: View, decision: Decision, hidden: Arrays, may_fail: bool
) -> Decision:
    """The decision completed for the real outcomes: as the policy says, or else at the least real cost."""
    if decision.recourse is not None:
        settled = decision.recourse(hidden)
    else:
        controls = {name: decision.values[name] for name in model.plain.controls if name in decision.values}
        seen = problem.stage_inputs(view)
        if problem.final_bounds and not may_fail:  # a rule knows nothing of the limits that keep them in reach
            controls = repaired(model, seen, controls, problem.final_bounds.unseen_ends)
        settled = model.settle(seen | hidden, controls)
    if problem.final_bounds:
        ended_as = {name: settled.values[NEXT + name] for name in problem.state}
        settled.status[problem.final_bounds.missed(view, ended_as)] = Status.INFEASIBLE
    return settled


def _own_cost(function: Callable[..., Array], instances: Instances, view: View, decision: Decision) -> Array:
    arguments = {}
    for name in inspect.signature(function).parameters:
        if name in instances.outcome:
            arguments[name] = at_step(instances.outcome[name], view.rows, view.step)
        else:
            arguments[name] = decision.values[name] if name in decision.values else view[name]
    cost = np.asarray(function(**arguments), float)
    if cost.shape != (len(view),) or not np.isfinite(cost[decision.status <= Status.UNPROVED]).all():
        raise InputError(
            f"The cost function must return {len(view)} finite numbers, one for each row of its arguments."
        )
    return cost


def refuse(problem: Problem, instances: Instances, view: View, status: Array, given: Arrays, how: str = "") -> NoReturn:
    """Name the first stage without a solution, and keep its model."""
    lane = int(np.argmax(status > Status.UNPROVED))
    inputs = take(problem.stage_inputs(view) | given, lane)
    stage = next((s for s in (problem.guided, problem.plain) if set(s.ranges) <= set(inputs)), None)
    what = Status.NAMES[status[lane]]
    if problem.final_bounds and view.reachable and view.reachable.steps_left[view.rows[lane], view.step[lane]] == 0:
        how = f"{how} and the final bounds to meet" if how else "with the final bounds to meet"
    raise InfeasibleStage(
        f"The stage is {what} at instance {instances.names[view.rows[lane]]}, step {view.step[lane]} {how}".strip()
        + ".",
        stage.build(inputs).lp_text() if stage else "",
    )


def rollout(
    problem: Problem,
    model: StageModel,
    policy: Policy,
    instances: Instances,
    record: bool = True,
    first_step: int = 0,
    most_steps: int | None = None,
) -> Rollout:
    """All runs of instances advance together, each on its own lane of one batch, to their ends or for `most_steps`."""
    started = time.thread_time()
    is_whole = first_step == 0 and most_steps is None
    never_fails = not policy.may_fail and problem.failure_cost is None
    may_guess = problem.forgets and policy.memoryless and never_fails and is_whole
    if problem.deploy is not None and not policy.clairvoyant:
        policy = problem.deploy(policy)
    simulation = _Simulation(problem, model, policy, instances, record)
    first_rows = (~instances.follows).nonzero()[0]
    if may_guess and len(first_rows) <= min(FEW_RUNS, len(instances) / LONG_RUN):
        simulation.side_by_side()
    else:
        simulation.advance(first_rows, problem.initial_state(len(first_rows)), True, first_step, most_steps)
    simulation.result.seconds = time.thread_time() - started
    return simulation.result


class _Simulation:
    """Steps through instances with a policy, and fills in their `result`."""

    def __init__(self, problem: Problem, model: StageModel, policy: Policy, instances: Instances, record: bool) -> None:
        self.problem, self.model, self.instances, self.record = problem, model, instances, record
        self.may_fail = policy.may_fail
        self.decide = policy.start(model, instances if policy.clairvoyant else instances.without_outcome())
        count = len(instances)
        self.priced = np.zeros(count, bool)
        self.result = Rollout(np.zeros(count), np.zeros(count, int), np.zeros(count), priced=self.priced)
        self.ends = problem.initial_state(count)  # the state that each instance leaves

    def advance(
        self, rows: Array, state: Arrays, goes_on: bool, first_step: int = 0, most_steps: int | None = None
    ) -> None:
        """Decide these instances from these states, and if it `goes_on` those that follow them."""
        problem, instances = self.problem, self.instances
        continues = np.append(instances.follows[1:], False) & goes_on
        step, steps_made = np.full(len(rows), first_step), 0
        while len(rows) and steps_made != most_steps:
            steps_made += 1
            view = problem.view(instances, rows, step, state)
            decision, cost, state = carry_out(problem, self.model, instances, view, self.decide(view), self.may_fail)
            failed = decision.status > Status.UNPROVED
            self._note(view, decision, cost, failed)
            step = step + 1
            ended = failed | (step == view.steps)
            if ended.any():
                for name, values in state.items():  # the next instance starts where a failed one stopped
                    values[failed] = view.state[name][failed]
                    self.ends[name][rows[ended]] = values[ended]
                going = ~ended | continues[rows]
                rows, step, state = (rows + ended)[going], (step * ~ended)[going], take(state, going)

    def side_by_side(self) -> None:
        """Decide all instances of the runs at once from guessed states, and then again those that were guessed wrong.

        A wide batch costs little more than one lane. Where a state soon forgets its start, a few passes give what
        going through the runs in order would.
        """
        follows, result = self.instances.follows, self.result
        run = np.cumsum(~follows)
        starts, rows, passes = self.problem.initial_state(len(run)), np.arange(len(run)), 0
        while len(rows):
            for totals in (result.cost, result.unproved, result.gap):
                totals[rows] = 0
            self.advance(rows, take(starts, rows), goes_on=False)

            left = {name: np.roll(values, 1, axis=0) for name, values in self.ends.items()}
            differs = [abs(left[name] - used) > SAME_STATE * abs(left[name]).max() for name, used in starts.items()]
            rows = np.flatnonzero(follows & np.column_stack([each.reshape(len(run), -1) for each in differs]).any(1))
            passes += 1
            if len(rows) * passes > MOST_REPEATS * len(run):  # it forgets too slowly, so go in order
                rows = rows[np.unique(run[rows], return_index=True)[1]]
            for name, values in starts.items():
                values[rows] = left[name][rows]

    def _note(self, view: View, decision: Decision, cost: Array, failed: Array) -> None:
        result, rows = self.result, view.rows
        if self.problem.failure_cost is None:
            cost = np.where(failed, np.nan, cost)
        result.cost[rows] += cost
        self.priced[rows] |= failed & ~np.isnan(cost)
        result.unproved[rows] += decision.status == Status.UNPROVED
        result.gap[rows] += decision.gap
        if not self.record:
            return
        made = ~failed if failed.any() else slice(None)
        places = rows[made], view.step[made]
        virtual = {VIRTUAL + name: values for name, values in decision.virtual.items()}
        for name, values in (decision.values | virtual | {"cost": cost}).items():
            if name not in result.steps:
                result.steps[name] = np.full((len(self.instances), self.instances.horizon, *values.shape[1:]), np.nan)
            result.steps[name][places] = values[made]


def cores() -> int:
    """How many this process may use."""
    from joblib import cpu_count  # slow to import; it respects affinity and container limits

    return int(cpu_count())


def evaluate(
    problem: Problem,
    policy: Policy,
    instances: Instances,
    limits: Limits | None = None,
    workers: int | None = None,
    progress: Callable[[int], object] = lambda count: None,
) -> Rollout:
    """A rollout with exact solves, spread over threads in chunks that do not depend on `workers`."""
    runs, model = instances.runs(), problem.model(limits)
    has_integers = problem.plain.example.structure.integer.any()
    size = policy.chunk or (max(25, len(runs) // 16) if has_integers else 2048)
    chunks = [np.concatenate(runs[start : start + size]) for start in range(0, len(runs), size)]

    def task(rows: Array) -> Rollout:
        result = rollout(problem, model, policy, instances[rows])
        progress(len(rows))
        return result

    if workers == 1 or len(chunks) == 1:
        return Rollout.join([task(rows) for rows in chunks])
    with ThreadPoolExecutor(workers or cores()) as pool:  # the solvers release the GIL
        return Rollout.join(list(pool.map(task, chunks)))
