"""Scores a slow baseline on as many of the first test instances as fit into a time budget.

The counts come from a short ladder, so that two runs on one machine nearly always stop at the same count.
"""

import copy
import time
from collections.abc import Callable

import numpy as np

from unify_cli.errors import Unsupported
from unify_cli.instances import Instances, View
from unify_cli.optimization.model import Decision, StageModel
from unify_cli.simulation import Decide, Policy, Rollout

LADDER = (2, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000)  # instances, or runs of them
OVERRUN = 2.0  # times the budget: a step of the ladder that is still running by then is given up


class _OutOfTime(Exception):
    pass


def within(
    seconds: float, policy: Policy, instances: Instances, roll: Callable[[Policy, Instances], Rollout]
) -> Rollout:
    """The rollout of the first instances. A run of instances that carry their state over is never cut."""
    started = time.perf_counter()
    policy = _with_deadline(policy, started + OVERRUN * seconds)
    runs = instances.runs()
    parts: list[Rollout] = []
    done, seconds_a_run = 0, 0.0
    for count in [*(count for count in LADDER if count < len(runs)), len(runs)]:
        now = time.perf_counter()
        if done and now - started + seconds_a_run * (count - done) > seconds:
            break
        try:
            parts.append(roll(policy, instances[np.concatenate(runs[done:count])]))
        except _OutOfTime:
            break
        done, seconds_a_run = count, (time.perf_counter() - now) / (count - done)
    if not parts:
        raise Unsupported(f"it finished no instance within baseline_seconds={seconds:g}.")
    return Rollout.join(parts)


def _with_deadline(policy: Policy, deadline: float) -> Policy:
    """The same policy, which stops at the first step that begins after the deadline."""

    def start(model: StageModel, instances: Instances) -> Decide:
        decide = policy.start(model, instances)

        def in_time(view: View) -> Decision:
            if time.perf_counter() > deadline:
                raise _OutOfTime
            return decide(view)

        return in_time

    timed = copy.copy(policy)
    vars(timed)["start"] = start
    return timed
