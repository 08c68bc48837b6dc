"""The objective that training minimises: a mix of the mean and the tail of an episode's cost C.

    objective = (1 - weight) * E[C] + weight * CVaR[C]

CVaR, the conditional value at risk, is the mean of the worst share `tail` of the costs. With the value at risk v, the
cost at which that tail begins, it is a plain expectation (Rockafellar and Uryasev, "Optimization of conditional
value-at-risk", 2000):

    CVaR[C] = v + E[max(C - v, 0)] / tail

So a trainer needs only a change to each episode: `premium` if it compares costs, or `weights` if it has gradients.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from unify_cli.arrays import Array, tail_mean
from unify_cli.settings import Settings, Share


class Risk(Settings):
    """The `risk` keys."""

    defaults_file = "risk/default"

    weight: Share
    tail: Annotated[float, Field(gt=0, le=1)]

    def objective(self, costs: Array) -> float:
        """The mix of the mean and the tail cost of these episodes."""
        return (1 - self.weight) * float(costs.mean()) + self.weight * self.tail_cost(costs)

    def tail_cost(self, costs: Array) -> float:
        """The CVaR: the mean of the worst share `tail` of these costs."""
        return tail_mean(costs, self.tail)

    def weights(self, costs: Array, sample: Array | None = None) -> Array:
        """The factor on each episode's gradient. Its mean is 1.

        The tail is that of `sample`, by default the costs themselves. Give one if they are too few to show it.
        """
        sample = costs if sample is None else sample
        threshold = self._value_at_risk(sample)
        # Episodes that cost exactly the threshold share what is left of the tail.
        share_at_threshold = (self.tail - np.mean(sample > threshold)) / np.mean(sample == threshold)
        in_tail = np.where(costs == threshold, share_at_threshold, costs > threshold)
        return 1 - self.weight + self.weight * in_tail / self.tail

    @property
    def noise(self) -> float:
        """The mean square of the weights: so many times the episodes give a gradient that is as sure as the mean's."""
        return 1 + self.weight**2 * (1 / self.tail - 1)

    def premium(self, costs: Array) -> Array:
        """What to add to each of these costs, so that their mean becomes the objective."""
        threshold = self._value_at_risk(costs)
        tail_terms = threshold + np.maximum(costs - threshold, 0) / self.tail
        return self.weight * (tail_terms - costs)

    def _value_at_risk(self, costs: Array) -> float:
        return float(np.quantile(costs, 1 - self.tail, method="inverted_cdf"))
