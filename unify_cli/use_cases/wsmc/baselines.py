"""The WSMC's own baselines: the floor, and the best single quantile."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np

from unify_cli import (
    Array,
    Context,
    Decide,
    Decision,
    Instances,
    Policy,
    StageModel,
    TwoStage,
    Unsupported,
    View,
    rollout,
)

Distribution = Callable[[Array], Array]


class Floor(Policy):
    """The least expected cost without knowing the demand: one MILP over its true distribution."""

    clairvoyant = True  # it reads the true rates, never the demand

    def __init__(self, distribution: Distribution | None, context: Context) -> None:
        if distribution is None:
            raise Unsupported("floor needs the true distribution of demand, which only generated data has.")
        self.distribution = distribution
        self.two_stage = TwoStage(context.problem.plain.require_program("floor"), ["units"], ["demand"], context.limits)

    def start(self, model: StageModel, instances: Instances) -> Decide:
        def plan(rate: Array) -> Decision:
            weights = self.distribution(rate)
            demand = np.broadcast_to(np.arange(len(weights))[:, None], weights.shape)
            return self.two_stage.solve({"demand": demand}, np.where(weights > 1e-10, weights, 0.0))

        return lambda view: Decision.join([plan(rate) for rate in instances.outcome["rate"][view.rows, 0]])


class Quantile(Policy):
    """One solve that covers the same quantile of PTO's distribution for every product."""

    CANDIDATES = 1 - 0.5 ** np.array([0.5, 1, 1.5, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 17, 20, 25, 30, 40])
    MOST_DEMANDS = 100_000  # training periods times products

    def __init__(self, context: Context) -> None:
        self.context, self.problem = context, context.problem

    def fit(self) -> None:
        self.fitted, train = self.context.forecast(), self.problem.split.train
        train = train[-max(self.MOST_DEMANDS // train.outcome["demand"].shape[2], 50) :]
        train = train[np.argsort(self._rates(train).sum(axis=1))]  # alike rows in turn: each solve warms the next
        model = self.problem.model(self.context.limits, relax=True)

        @cache
        def cost(index: int) -> float:
            self.level = self.CANDIDATES[index]
            return float(rollout(self.problem, model, self, train, record=False).cost.mean())

        # The cost has one valley, so a bisection on its slope finds the bottom.
        best = bisect_left(range(len(self.CANDIDATES) - 1), True, key=lambda index: cost(index + 1) > cost(index))
        self.level = self.CANDIDATES[best]

    def _rates(self, instances: Instances) -> Array:
        return self.problem.forecaster.mean(self.fitted, instances, ["demand"])["demand"][:, 0]

    def start(self, model: StageModel, instances: Instances) -> Decide:
        from scipy.special import pdtrik  # slow to import

        def decide(view: View) -> Decision:
            return model.solve({"demand": np.ceil(pdtrik(self.level, self._rates(instances[view.rows])))})

        return decide
