"""Normal scores, which make skewed and spiky columns look Gaussian."""

from collections.abc import Mapping

import attrs
import numpy as np
from scipy.special import ndtri

from zmixfw.arrays import Array
from zmixfw.survey import Survey
from zmixfw.survey.findings import Finding, blanked

KNOTS = 65


@attrs.frozen(eq=False)
class Ranks:
    """For each numeric column, knots (2, any): values, and the normal quantiles of their mid-ranks.

    Unlike scikit-learn's `QuantileTransformer`, it takes weights, and does not send a spike at a column's
    minimum far into the tail. Sentinels have no rank, and become missing cells.
    """

    knots: dict[int, Array]
    findings: Mapping[int, Finding] = attrs.field(factory=dict)

    @classmethod
    def of(cls, survey: Survey) -> "Ranks":
        knots, X = {}, cls({}, survey.findings)(survey.X)
        for column in np.flatnonzero(survey.n_levels == 0).tolist():
            seen = ~np.isnan(X[:, column])
            values, places = np.unique(X[seen, column], return_inverse=True)
            if len(values) > 1:
                masses = np.bincount(places, survey.weights[seen])
                levels = ((masses.cumsum() - masses / 2) / masses.sum()).round(12).clip(1e-9, 1 - 1e-9)
                kept = np.unique(levels.searchsorted(np.linspace(0, 1, KNOTS)).clip(max=len(values) - 1))
                knots[column] = np.array([values[kept], ndtri(levels[kept])])
        return cls(knots, survey.findings)

    def __call__(self, X: Array) -> Array:
        scores = blanked(X, {c: Finding(sentinels=own.sentinels) for c, own in self.findings.items()})
        for column, (values, quantiles) in self.knots.items():
            scores[:, column] = np.interp(scores[:, column], values, quantiles)
        return scores
