"""The information criteria, and the sums that they are made of."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.schema import Weighing, check_weights
from zmixfw.data.source import Partition, Source
from zmixfw.fitting.fitted import Fitted
from zmixfw.model import MixtureModel

NOISE = 2.0  # a difference in BIC that is not worth a mention (Kass and Raftery, 1995)
WIDE = 100  # columns


class Figures(NamedTuple):
    """What a criterion is made of. `entropy` is −Σ log max_j P(j | row). Lower criteria are better."""

    log_likelihood: float
    n_parameters: int
    entropy: float
    n_rows: float
    n_columns: int = 1

    def aic(self) -> float:
        return 2 * (self.n_parameters - self.log_likelihood)

    def bic(self) -> float:
        return -2 * self.log_likelihood + self.n_parameters * math.log(self.n_rows)

    def icl(self) -> float:
        return self.bic() + 2 * self.entropy

    def half_icl(self) -> float:
        """The mean of BIC and ICL. On wide tables, its penalty for a parameter eases towards AIC's.

        BIC's prior expects clusters a deviation apart in every column, which no wide table has.
        """
        easing = max(1 - WIDE / self.n_columns, 0)
        return (1 - easing) * self.bic() + easing * self.aic() + self.entropy


CRITERIA: dict[str, Callable[[Figures], float]] = {
    "bic": Figures.bic,
    "icl": Figures.icl,
    "half-icl": Figures.half_icl,
    "aic": Figures.aic,
}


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
        return Figures(-self.loss, n_parameters, 0, self.weight).bic()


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
