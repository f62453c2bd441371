"""Sums and counts behind the information criteria."""

import math
from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.schema import Weighing, check_weights
from zmixfw.data.source import Partition, Source
from zmixfw.estimators.fitted import Fitted
from zmixfw.model import MixtureModel


class Totals(NamedTuple):
    """Minus the weighted log-likelihood, and the weights behind it."""

    loss: float
    weighed: Weighing

    @classmethod
    def of(
        cls, model: MixtureModel, X: Array, labels: Array | None, weights: Array | None, entropy: bool = False
    ) -> "Totals":
        terms = model.log_density(X, labels)
        if entropy:
            terms += np.log(model.kernel_posterior(X, labels).max(axis=1))
        loss = -terms.sum() if weights is None else -terms[weights > 0] @ weights[weights > 0]
        return cls(float(loss), Weighing.of(weights, len(X)))

    @property
    def weight(self) -> float:
        return self.weighed.total

    def merge(self, other: "Totals") -> "Totals":
        return Totals(self.loss + other.loss, self.weighed.merge(other.weighed))

    def bic(self, n_parameters: int) -> float:
        return 2 * self.loss + n_parameters * math.log(self.weight)


def totals(source: Source, fitted: Fitted, *, entropy: bool = False) -> Totals:
    schema, predictor = fitted.schema, fitted.predictor

    def total(part: Partition) -> Totals:
        weights = check_weights(part.weights)
        labels = None if part.y is None else schema.labels(part.y, True if weights is None else weights > 0)
        return Totals.of(predictor.model, predictor.checked(schema.matrix(part.X)), labels, weights, entropy)

    loss, weighed = source.reduce(total, Totals.merge)
    if not weighed.n_rows:
        raise ValueError("Every sample_weight is zero. At least one must be positive.")
    return Totals(weighed.factor * loss, Weighing(weighed.n_rows, weighed.factor * weighed.total))
