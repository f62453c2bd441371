"""Rows that a fitted model cannot account for: wild ones, and the first of a new cluster."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import add
from typing import TypeVar

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch, Rows
from zmixfw.data.source import fold
from zmixfw.estimators.fitted import Fitted
from zmixfw.model import MixtureModel
from zmixfw.survey import Survey
from zmixfw.survey.findings import Finding, blanked

T = TypeVar("T")

DRAWS = 15
MOVED_SHARE = 0.01


def draws(fitted: Fitted, kernels: Array) -> Array | None:
    """Rows from the given kernels, with the steps and the constants of the training columns."""
    model, seen = fitted.model, fitted.seen
    try:
        X = np.array(model.kernel.sample(model.params, kernels, np.random.default_rng(0)))
    except NotImplementedError:
        return None
    plain = blanked(X, seen.findings)
    for column, finding in seen.findings.items():
        if step := finding.step:
            low, high = seen.plain_range[:, column]
            rounded = (low + step * ((plain[:, column] - low) / step).round()).clip(low, high)
            X[:, column] = np.where(np.isnan(rounded), X[:, column], rounded)
    return np.where(seen.low == seen.high, seen.low, X)


@attrs.frozen(eq=False)
class Judge:
    """Tells the rows that a model cannot account for, by comparing each with a typical row of its kernel.

    The typical row is given the same gaps, so the verdict depends neither on them nor on the units.
    """

    model: MixtureModel
    findings: Mapping[int, Finding]
    typical: Array | None

    @classmethod
    def of(cls, fitted: Fitted) -> "Judge":
        model, seen = fitted.model, fitted.seen
        X = draws(fitted, np.arange(model.n_kernels).repeat(DRAWS))
        if X is not None:
            X = blanked(X, seen.findings)
            order = model.log_density(X).reshape(-1, DRAWS).argsort(axis=1)
            X = X[np.arange(len(order)) * DRAWS + order[:, DRAWS // 2]]
        return cls(model, seen.findings, X)

    def is_strange(self, batch: Batch) -> Array:
        if self.typical is None:
            return np.zeros(len(batch.X), dtype=bool)
        X = blanked(batch.X, self.findings)
        typical = self.typical[self.model.kernel_posterior(X, batch.labels).argmax(axis=1)]
        gaps = np.isnan(X) | np.isnan(typical)
        own, usual = (
            self.model.log_density(np.where(gaps, np.nan, rows), batch.labels) for rows in (X, typical)
        )
        # For a Gaussian, that is more than four deviations of the difference, whatever the number of columns.
        strange: Array = own <= usual - 7 - 3 * np.sqrt((~gaps).sum(axis=1))
        return strange

    def weigh(self, rows: Rows) -> Array:
        """The weights of the strange rows and of the others."""
        return rows.reduce(self._weigh, add)

    def _weigh(self, batch: Batch) -> Array:
        return np.bincount(~self.is_strange(batch), batch.weights, 2).astype(float)


def warm_start(fitted: Fitted, survey: Survey) -> MixtureModel:
    """The last model. If the new rows have moved away from it, every class may use every kernel again.

    EM never revives a weight of 0, so a class could not otherwise reach a kernel that it now needs.
    """
    model = fitted.model
    model.kernel.check_values(survey.X, survey.names)
    strange = Judge.of(fitted).is_strange(Batch(survey.X, survey.labels, None))
    if survey.weights @ strange < MOVED_SHARE * survey.weights.sum():
        return model
    weights = 0.99 * model.weights + 0.01 / model.n_kernels
    return MixtureModel(model.kernel, model.params, weights, model.class_prior, parents=model.parents)


@attrs.frozen(eq=False)
class OrdinaryRows:
    """Rows without the strange ones. There must be some."""

    rows: Rows
    judge: Judge

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        total = self.rows.reduce(partial(_on_ordinary, self.judge, function), lambda *pair: fold(merge, pair))
        assert total is not None
        return total

    def joined(self) -> Rows:
        return OrdinaryRows(self.rows.joined(), self.judge)


def _on_ordinary(judge: Judge, function: Callable[[Batch], T], batch: Batch) -> T | None:
    if not (kept := ~judge.is_strange(batch)).any():
        return None
    weights = None if batch.weights is None else batch.weights[kept]
    return function(Batch(np.asfortranarray(batch.X[kept]), batch.labels[kept], weights))
