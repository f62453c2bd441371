"""Rows that a fitted model cannot account for: wild ones, and the first of a new cluster."""

from operator import add

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch, Rows
from zmixfw.encoding import EncodedModel
from zmixfw.fitting.fitted import Fitted

DRAWS = 15


def draws(fitted: Fitted, kernels: Array) -> Array | None:
    """Rows from the given kernels, or None if the model cannot draw."""
    try:
        return fitted.seen.at_constants(
            fitted.model.without_wild_cells.draw(kernels, np.random.default_rng(0), keeps_means=False)
        )
    except NotImplementedError:
        return None


@attrs.frozen(eq=False)
class OutlierTest:
    """Tells the rows that a model cannot account for, by comparing each with a typical row of its kernel.

    The typical row is given the same gaps, so the verdict depends neither on them nor on the units.
    """

    model: EncodedModel
    typical: Array | None

    @classmethod
    def of(cls, fitted: Fitted) -> "OutlierTest":
        model = fitted.model
        X = draws(fitted, np.arange(model.n_kernels).repeat(DRAWS))
        if X is not None:
            order = model.log_density(X).reshape(-1, DRAWS).argsort(axis=1)
            X = X[np.arange(len(order)) * DRAWS + order[:, DRAWS // 2]]
        return cls(model, X)

    def is_outlier(self, batch: Batch) -> Array:
        if self.typical is None:
            return np.zeros(len(batch.X), dtype=bool)
        X = batch.X
        typical = self.typical[self.model.kernel_posterior(X, batch.labels).argmax(axis=1)]
        # A point mass has a probability, which cannot be compared with a density.
        encoding = self.model.encoding
        gaps = np.isnan(encoding.encode(X) + encoding.encode(typical))[:, : X.shape[1]]
        scores, usual = (
            self.model.log_density(np.where(gaps, np.nan, rows), batch.labels) for rows in (X, typical)
        )
        # For a Gaussian, that is more than four deviations of the difference, whatever the number of columns.
        are_outliers: Array = scores <= usual - 7 - 3 * np.sqrt((~gaps).sum(axis=1))
        return are_outliers

    def weigh(self, rows: Rows) -> Array:
        """The weights of the outliers and of the others."""
        return rows.reduce(self._weigh, add)

    def _weigh(self, batch: Batch) -> Array:
        return np.bincount(~self.is_outlier(batch), batch.weights, 2).astype(float)
