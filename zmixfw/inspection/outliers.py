"""Rows that a fitted model cannot account for: wild ones, and the first of a new cluster."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import TypeVar

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch, Rows
from zmixfw.data.source import fold
from zmixfw.encoding import EncodedModel
from zmixfw.fitting.fitted import Fitted
from zmixfw.model import MixtureModel
from zmixfw.survey import Survey

T = TypeVar("T")

DRAWS = 15
MOVED_SHARE = 0.01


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


def warm_start(fitted: Fitted, survey: Survey) -> MixtureModel:
    """The last model. If the new rows have moved away from it, every class may use every kernel again.

    EM never revives a weight of 0, so a class could not otherwise reach a kernel that it now needs.
    """
    model = fitted.model
    fitted.predictor.checked(survey.X)
    is_outlier = OutlierTest.of(fitted).is_outlier(Batch(survey.X, survey.labels, None))
    if survey.weights @ is_outlier < MOVED_SHARE * survey.weights.sum():
        return model
    weights = 0.99 * model.weights + 0.01 / model.n_kernels
    return model.of(model, model.encoding, weights=weights, z=None)


@attrs.frozen(eq=False)
class OrdinaryRows(Rows):
    """Rows without the outliers. There must be some."""

    rows: Rows
    test: OutlierTest

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        total = self.rows.reduce(partial(_on_ordinary, self.test, function), lambda *pair: fold(merge, pair))
        assert total is not None
        return total

    def joined(self) -> Rows:
        return OrdinaryRows(self.rows.joined(), self.test)


def _on_ordinary(test: OutlierTest, function: Callable[[Batch], T], batch: Batch) -> T | None:
    if not (kept := ~test.is_outlier(batch)).any():
        return None
    return function(batch.take(kept))
