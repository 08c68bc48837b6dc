"""What the network observes by default, in a problem whose states have learnt values.

It sees the state, the time, what is revealed now, the known inputs ahead and, if they tell anything about the
future, the latest outcomes. Where the states list like items, each item gets a row of features for a network
that all items share: its own part of every array that lists the items, the mean over the items, and the rest.
"""

import numpy as np

from unify_cli.arrays import Array, Arrays
from unify_cli.instances import View
from unify_cli.policies.dependence import Dependence
from unify_cli.problem import Problem

LEADS = (1, 2, 3, 4, 6, 8, 12, 16, 24)  # steps ahead at which a known input is shown
WINDOWS = (6, 24)  # steps ahead over which its least, mean and most are shown
USUAL_STEPS = 6  # ahead, over which each outcome's usual value is shown
MEMORY = 8  # steps back over which outcomes are averaged
LAST_STEPS = 6  # are told apart, as values change quickly there
MOST_KNOTS = 12  # features that mark the time; one for each step would let the noise of each step in
MOST_NAMED_ITEMS = 32  # have a feature each; more get a random code
MOST_SHARED_STATES = 32  # entries of all items' states that each item is shown
PERSISTS, VARIES, USUAL = "observation:persists", "observation:varies", "observation:usual:"


def fit_observation(problem: Problem) -> Arrays:
    """What the features need to know of the training data."""
    train = problem.split.train
    varies = [bool((values != values[:, :1]).any()) for values in train.known.values()]
    fitted = {PERSISTS: np.array(Dependence.of(train, _outcomes(problem)).on_past), VARIES: np.array(varies, bool)}
    by_clock = train.steps_by_clock(problem.slots)
    for name in _outcomes(problem):
        values = train.outcome[name]
        if values.shape[1] > 1:
            usual = _usual(values[np.arange(len(train))[:, None], by_clock])
            coming = np.minimum(np.arange(problem.slots)[:, None] + np.arange(USUAL_STEPS), problem.slots - 1)
            fitted[f"{USUAL}{name}:now"] = usual[coming[:, :2]].mean(axis=1)
            fitted[f"{USUAL}{name}:later"] = usual[coming[:, 2:]].mean(axis=1)
    return fitted


class Observation:
    """A function from a `View` to [batch, features], with the items' rows side by side."""

    def __init__(self, problem: Problem, items: int, fitted: Arrays) -> None:
        self.problem, self.items, self.fitted = problem, items, fitted
        self.varying = [name for name, varies in zip(problem.example.known, fitted[VARIES], strict=True) if varies]
        self.slots = max((len(fitted[key]) for key in fitted if key.startswith(USUAL)), default=problem.slots)
        # Hat functions of the time: one for each step of a short episode, and evenly spread over a long one.
        knots = min(self.slots, MOST_KNOTS)
        place = np.linspace(0, knots - 1, self.slots)[:, None]
        self.times = np.maximum(1 - abs(place - np.arange(knots)), 0)
        codes = np.random.default_rng(0).normal(size=(items, MOST_NAMED_ITEMS // 2))
        self.identities = np.eye(items) if items <= MOST_NAMED_ITEMS else codes

    def __call__(self, view: View) -> Array:
        clock = np.minimum(view.clock, self.slots - 1)
        steps_left = view.steps - 1 - view.step
        time = [view.step / view.steps, self.times[clock], steps_left[:, None] <= np.arange(LAST_STEPS)]
        parts = [view[name] for name in view.names]
        parts += [table[clock] for key, table in self.fitted.items() if key.startswith(USUAL)]
        for name in self.varying:
            parts += _ahead(view, name, self.slots)
        if self.fitted[PERSISTS] and view.state:
            for name in _outcomes(self.problem):
                recent = view.recent(name, MEMORY)
                parts += [recent[:, 0], recent[:, 1], recent[:, 2], recent.mean(axis=1)]
        if not self.items:
            return _side_by_side(parts + time)
        return self._by_item(view, parts, time)

    def _by_item(self, view: View, parts: list[Array], shared: list[Array]) -> Array:
        own = []
        for part in parts:
            if self.items in part.shape[1:]:
                by_item = np.moveaxis(part, part.shape.index(self.items, 1), 1)
                own.append(by_item.reshape(len(view), self.items, -1))
                shared.append(own[-1].mean(axis=1))
            else:
                shared.append(part)
        if sum(state[0].size for state in view.state.values()) <= MOST_SHARED_STATES:
            shared += view.state.values()
        own += [_side_by_side(shared)[:, None], self.identities[None]]
        rows = [np.broadcast_to(part, (len(view), self.items, part.shape[2])) for part in own]
        return np.concatenate(rows, axis=2).reshape(len(view), -1)


def _usual(values: Array) -> Array:
    """The mean at each step, or the mean of all steps for an entry whose steps differ only by chance."""
    by_step = values.mean(axis=0)
    by_chance = values.var(axis=0).mean(axis=0) / len(values)
    return np.where(by_step.var(axis=0) > 3 * by_chance, by_step, by_step.mean(axis=0))


def _outcomes(problem: Problem) -> list[str]:
    """Those whose past a policy can see."""
    return list(dict.fromkeys([*problem.revealed, *problem.unseen]))


def _ahead(view: View, name: str, slots: int) -> list[Array]:
    coming = view.upcoming(name, max(min(max(LEADS), slots - 1), 1))
    parts = [coming[:, lead - 1] for lead in LEADS if lead < slots]
    for window in WINDOWS:
        parts += [summary(coming[:, :window], axis=1) for summary in (np.min, np.mean, np.max)]
    return parts


def _side_by_side(parts: list[Array]) -> Array:
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=float)
