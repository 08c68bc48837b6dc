"""Fits each tranche's virtual value to what its energy turned out to be worth on training days.

Backward induction over the tranches' edges gives the cost of the rest of a day from each level, and its
slopes are the values. The first round assumes perfect later decisions. The second follows the first
round's policy, so that its values include the price of not knowing the future.
"""

import math

import numpy as np

from unify_cli import Array, Count, Descent, Instances, Mode, Network, NonNegative, Positive, Trainer, Training
from unify_cli.use_cases.ems.remix import remix

MOST_COPIES = 40  # remixed days for each real one
FIRST_ROUND = 0.25  # its share of the days and of the updates
BLOCK = 2048  # rows at a time, which stay within the processor's cache
SOLVES = 8192  # at a time; the rare bases cost the same in a long batch as in a short one
BATCH = 512
SHARPNESS = 10.0  # of a decision's threshold, in units of the action
DECISION_WEIGHT = 10.0


class Hindsight(Trainer):
    name: str = "hindsight"
    steps: Count = 16_000_000
    checks: Count = 5
    learning_rate: Positive = 0.003
    weight_decay: NonNegative = 0.03

    def refusal(self, mode: Mode) -> str | None:
        if mode.name not in ("sequential", "all-at-once"):
            return "it trains virtual values, and this mode has none"
        if mode.step_size == 1:
            return "it values each tranche of the battery, so it needs plant.tranches of 2 or more"
        return None

    def train(self, training: Training) -> None:
        fit, train = _Fit(self, training), training.problem.split.train
        count = self.steps / ((1 + FIRST_ROUND) * train.horizon * len(fit.edges))
        rows = np.resize(training.rng.permutation(len(train)), math.ceil(min(max(count, 4), MOST_COPIES * len(train))))
        final = np.tile(-training.problem.state["level"].worth * fit.edges, (len(train), 1))
        if training.problem.carries_over:
            # Midnight's energy is worth what the next day makes of it.
            final = fit.induct(train, final)[1][np.arange(len(train)) + np.append(train.follows[1:], False)]
        updates = self.steps / 1500
        first = rows[: math.ceil(FIRST_ROUND * len(rows))]
        share = FIRST_ROUND / (1 + FIRST_ROUND)
        fit.round(remix(train, first, training.rng), final[first], math.ceil(FIRST_ROUND * updates), share)
        fit.round(remix(train, rows, training.rng), final[rows], math.ceil(updates), 1.0)


class _Fit:
    def __init__(self, settings: Hindsight, training: Training) -> None:
        self.settings, self.training, self.problem = settings, training, training.problem
        self.edges = np.array(self.problem.facts["tranche_edges"])
        self.network: Network | None = None
        self.done = 0.0

    def round(self, days: Instances, final: Array, updates: int, until: float) -> None:
        """Value these days and fit the network to them, which brings training to the share `until`."""
        training, settings, mode = self.training, self.settings, self.training.mode
        rows, steps = days.every_step()
        blocks = [
            self._describe(days, rows[at : at + BLOCK], steps[at : at + BLOCK]) for at in range(0, len(rows), BLOCK)
        ]
        features, centre, spread, thresholds = (np.concatenate(part) for part in zip(*blocks, strict=True))
        del blocks
        chosen = None
        if self.network is None:
            mode.ignore(features.min(axis=0) == features.max(axis=0))  # the level: every tranche gets a value at once
            features *= features.min(axis=0) < features.max(axis=0)
            self.network = Network.initial([features.shape[1], *mode.settings.widths, mode.step_size], training.rng)
        else:
            chosen = np.zeros((len(days), days.horizon, mode.step_size), np.float32)
            for at in (slice(start, start + BLOCK) for start in range(0, len(rows), BLOCK)):
                chosen[rows[at], steps[at]] = centre[at] + spread[at] * self.network(features[at])
        halfway = (self.done + until) / 2
        targets = (self.induct(days, final, chosen, halfway)[0][rows, steps] - centre) / spread
        importance = spread / spread.mean()

        descent = Descent(self.network, settings.learning_rate, updates, settings.weight_decay)
        for update in range(1, updates + 1):
            batch = training.rng.integers(len(rows), size=BATCH)
            layers = descent.network.layers(features[batch])
            descent.backpropagate(layers, _gradient(layers[-1], targets[batch], thresholds[batch]) * importance[batch])
            if update % 20 == 0 or update == updates:
                share = halfway + (until - halfway) * update / updates
                training.reached(round(share * settings.steps), lambda: descent.network)
        self.network, self.done = descent.network, until

    def _describe(self, days: Instances, rows: Array, steps: Array) -> list[Array]:
        """Features, the action's frame, and the actions at which the battery starts or stops."""
        mode, efficiency, wear = self.training.mode, self.problem.facts["efficiency"], self.problem.facts["wear"]
        view = self.problem.view(days, rows, steps, self.problem.initial_state(len(rows)))
        centre, spread = (np.broadcast_to(part, (len(rows), 1)) for part in mode.frame(view)["value"])
        buy, sell = view["buy"], view["sell" if "sell" in view.names else "buy"]
        nearest = np.where(view["load"] > view["pv"], (buy - wear) * efficiency, sell / efficiency)
        thresholds = (np.column_stack([buy / efficiency, nearest, (sell - wear) * efficiency]) - centre) / spread
        return [part.astype(np.float32) for part in (mode.features(view), centre, spread, thresholds)]

    def induct(
        self, days: Instances, final: Array, chosen: Array | None = None, until: float = 0
    ) -> tuple[Array, Array]:
        """Each tranche's value at each step, and the cost of a whole day from each edge.

        `final` is the cost from each edge at midnight. Decisions follow `chosen` values, or else the true ones.
        """
        edges, problem, virtual = self.edges, self.problem, self.problem.virtual["value"]
        models = [problem.model() for _ in edges]  # each level has its own few bases
        values, ahead = np.zeros((len(days), days.horizon, len(edges) - 1), np.float32), final.copy()
        for step in reversed(range(days.horizon)):
            share = until + (self.done - until) * step / days.horizon
            self.training.progress(round(share * self.settings.steps), self.training.best)
            values[:, step] = -np.diff(ahead, axis=1) / np.diff(edges)
            for rows in np.array_split((step < days.lengths).nonzero()[0], math.ceil(len(days) / SOLVES)):
                if not len(rows):
                    continue
                view = problem.view(days, rows, np.full(len(rows), step), problem.initial_state(len(rows)))
                value = np.clip((values if chosen is None else chosen)[rows, step], virtual.low, virtual.high)
                inputs = problem.stage_inputs(view) | {"value": np.asfortranarray(value, float)}
                later, lanes = ahead[rows], np.arange(len(rows))
                for index, (level, model) in enumerate(zip(edges, models, strict=True)):
                    decision = model.solve(inputs | {"level": np.full(len(rows), level)})
                    place = np.interp(decision.values["next:level"], edges, np.arange(len(edges)))
                    below = np.minimum(place.astype(int), len(edges) - 2)
                    low, high = later[lanes, below], later[lanes, below + 1]
                    ahead[rows, index] = decision.cost + low + (place - below) * (high - low)
        return values, ahead


def _gradient(action: Array, target: Array, thresholds: Array) -> Array:
    """Of the squared error, plus a logistic loss on each threshold weighted by what a wrong side costs."""
    gradient = action - target
    for threshold in thresholds.T[:, :, None]:
        margin = target - threshold
        above = 0.5 + 0.5 * np.tanh(SHARPNESS * (action - threshold))
        gradient += DECISION_WEIGHT * (abs(margin) * above - np.maximum(margin, 0))
    return gradient
