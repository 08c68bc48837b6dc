"""The WSMC's own baselines: plans on a whole law of demand, true or fitted, and on the best single quantile."""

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
    Regression,
    StageModel,
    TwoStage,
    Unsupported,
    View,
    rollout,
)
from unify_cli.use_cases.wsmc.distributions import LEAST_RATE, Law, fit_dispersion, tabulate
from unify_cli.use_cases.wsmc.sets import Sets

MOST_LEVELS = 400  # of a fitted law, so that demands in the millions take no longer than small ones


class OnLaw(Policy):
    """The plan of least expected cost under a law of demand: one two-stage MILP, with no sampling."""

    negligible = 1e-3  # of a usual set's cost: a level of demand is left out if a unit short there is worth less
    least_gap = 1e-4  # a fitted law is far less exact than this

    def __init__(self, sets: Sets, context: Context) -> None:
        self.context, self.problem = context, context.problem
        program = self.problem.plain.require_program("A plan on a law of demand")
        limits = context.limits.model_copy(update={"gap": max(context.limits.gap, self.least_gap)})
        self.two_stage = TwoStage(program, ["units"], ["demand"], limits)
        usual_cost = np.median(sets.cost[sets.useful])
        self.least_chance = self.negligible * np.minimum(usual_cost / sets.penalty, 0.1)

    def rates(self, instances: Instances) -> Array:
        """The mean demands, [instances, products]."""
        raise NotImplementedError

    def law(self, rate: Array) -> Law:
        """The law of one instance."""
        raise NotImplementedError

    def start(self, model: StageModel, instances: Instances) -> Decide:
        def plan(rate: Array) -> Decision:
            demand, chances = self.law(rate)
            return self.two_stage.solve({"demand": demand}, np.where(chances > self.least_chance, chances, 0.0))

        return lambda view: Decision.join([plan(rate) for rate in self.rates(instances[view.rows])])


class Floor(OnLaw):
    """Plans on the true law, which gives the least expected cost of any policy that cannot see the demand."""

    clairvoyant = True  # it reads the true rates, never the demand
    negligible, least_gap = 1e-5, 0.0

    def __init__(self, sets: Sets, dispersion: float | None, context: Context) -> None:
        if dispersion is None:
            raise Unsupported("floor needs the true distribution of demand, which only generated data has.")
        super().__init__(sets, context)
        self.dispersion = dispersion

    def rates(self, instances: Instances) -> Array:
        return instances.outcome["rate"][:, 0]

    def law(self, rate: Array) -> Law:
        return tabulate(rate, self.dispersion)


class FittedPoisson(OnLaw):
    """Plans on the law from which `pto` draws its scenarios."""

    def fit(self) -> None:
        """Fit the Poisson regression."""
        self.fitted = self.context.forecast()

    def rates(self, instances: Instances) -> Array:
        return self.problem.forecaster.mean(self.fitted, instances, ["demand"])["demand"][:, 0]

    def law(self, rate: Array) -> Law:
        return tabulate(rate, most_levels=MOST_LEVELS)


class FittedNegativeBinomial(FittedPoisson):
    """Fits the dispersion too. Its rates may be curved, by the same regression that a learned policy starts from."""

    def fit(self) -> None:
        """Choose linear or curved rates by their Poisson likelihood on validation data, then fit the dispersion."""
        super().fit()
        train, validation = self.problem.split.train, self.problem.split.validation
        candidates = [super().rates, _curved_rates(train)]

        def likelihood(rates: Callable[[Instances], Array]) -> float:
            rate = rates(validation)
            return float((validation.outcome["demand"][:, 0] * np.log(rate) - rate).sum())

        self._rates = max(candidates, key=likelihood)
        self.dispersion = fit_dispersion(self._rates(train), train.outcome["demand"][:, 0])

    def rates(self, instances: Instances) -> Array:
        return self._rates(instances)

    def law(self, rate: Array) -> Law:
        return tabulate(rate, self.dispersion, MOST_LEVELS)


def _curved_rates(train: Instances) -> Callable[[Instances], Array]:
    features = train.known["x"][:, 0]
    middle, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 1e-12)
    regression = Regression.fit((features - middle) / spread, train.outcome["demand"][:, 0].astype(float), "mlp")
    return lambda instances: np.maximum(regression.mean((instances.known["x"][:, 0] - middle) / spread), LEAST_RATE)


class Quantile(Policy):
    """One solve that covers the same quantile of PTO's distribution for every product."""

    CANDIDATES = 1 - 0.5 ** np.array([0.5, 1, 1.5, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 17, 20, 25, 30, 40])
    MOST_DEMANDS = 100_000  # training periods times products

    def __init__(self, context: Context) -> None:
        self.context, self.problem = context, context.problem

    def fit(self) -> None:
        """Choose the quantile that costs least on the latest training periods."""
        self.fitted, train = self.context.forecast(), self.problem.split.train
        products = train.outcome["demand"].shape[2]
        train = train[-max(self.MOST_DEMANDS // products, 50) :]
        model = self.problem.model(self.context.limits, relax=True)

        @cache
        def cost(index: int) -> float:
            self.level = self.CANDIDATES[index]
            return float(rollout(self.problem, model, self, train, record=False).cost.mean())

        # The cost has one valley, so a bisection on its slope finds the bottom.
        best = bisect_left(range(len(self.CANDIDATES) - 1), True, key=lambda index: cost(index + 1) > cost(index))
        self.level = self.CANDIDATES[best]

    def start(self, model: StageModel, instances: Instances) -> Decide:
        from scipy.special import pdtrik  # slow to import

        def decide(view: View) -> Decision:
            rates = self.problem.forecaster.mean(self.fitted, instances[view.rows], ["demand"])["demand"][:, 0]
            return model.solve({"demand": np.ceil(pdtrik(self.level, rates))})

        return decide
