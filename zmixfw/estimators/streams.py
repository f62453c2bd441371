"""What a stream remembers, so that it can start again when its rows outgrow the model."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import add
from typing import TypeVar

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.source import fold
from zmixfw.estimators.records import Training
from zmixfw.findings import Finding, blanked
from zmixfw.model import MixtureModel
from zmixfw.rows import Batch, MemoryRows, Rows, cut
from zmixfw.sketch import SAMPLE_ROWS, Sketch, sketch
from zmixfw.survey import Survey

T = TypeVar("T")

WARM_UP_ROWS = 4096
WARM_UP_CLASS_ROWS = 256
PATIENCE = 0.01
MIN_STRANGE_ROWS = 10
DRAWS = 15


@attrs.frozen(eq=False)
class Stream:
    """A bounded sample of the rows so far.

    Attributes:
        fitted: (K + 1,), each class's weight at the last fit to that sample.
        strange: The weight of the rows since then that the model could not account for.
        patience: The share of the stream that such rows must reach to call for another fit.
    """

    seen: Sketch
    fitted: Array
    strange: float = 0.0
    patience: float = PATIENCE

    @classmethod
    def imagined(cls, model: MixtureModel, training: Training) -> "Stream | None":
        """For a model whose rows are gone, draws from it take their place. None if it cannot draw."""
        totals, rng = training.totals, np.random.default_rng(0)
        sizes = np.ceil(totals / max(totals.sum() / SAMPLE_ROWS, 1)).astype(int)
        mix = np.column_stack([model.weights, model.weights @ model.class_prior])
        kernels = np.hstack(
            [rng.choice(len(mix), n, p=own / own.sum()) for n, own in zip(sizes, mix.T, strict=True)]
        )
        if (X := _draws(model, kernels, training)) is None:
            return None
        labels = np.repeat([*range(model.n_classes), -1], sizes)
        seen = sketch(MemoryRows(cut(X, labels, None)), model.n_classes)
        return cls(attrs.evolve(seen, totals=totals), np.where(totals > 0, np.inf, 0))

    def after(self, batch: Sketch, strange: float) -> "Stream":
        return attrs.evolve(self, seen=self.seen.merge(batch), strange=self.strange + strange)

    def refitted(self, helped: bool) -> "Stream":
        """Where a new fit does not help, as with heavy tails, the next one waits twice as long."""
        return Stream(self.seen, self.seen.totals, 0.0, PATIENCE if helped else 2 * self.patience)

    @property
    def _unsettled(self) -> Array:
        return np.append(self.fitted[:-1] < WARM_UP_CLASS_ROWS, self.fitted.sum() < WARM_UP_ROWS)

    @property
    def is_due(self) -> bool:
        """Whether strange rows have piled up, or the stream or a class was small and has doubled."""
        now, then = (np.append(totals[:-1], totals.sum()) for totals in (self.seen.totals, self.fitted))
        has_doubled = (self._unsettled & (now > 0) & (now >= 2 * then)).any()
        return bool(has_doubled or self.strange >= max(self.patience * now[-1], MIN_STRANGE_ROWS))


def _draws(model: MixtureModel, kernels: Array, training: Training) -> Array | None:
    """Rows from the given kernels, with the steps and the constants of the training columns."""
    try:
        X = np.array(model.kernel.sample(model.params, kernels, np.random.default_rng(0)))
    except NotImplementedError:
        return None
    plain = blanked(X, training.findings)
    for column, finding in training.findings.items():
        if step := finding.step:
            low, high = training.plain_range[:, column]
            rounded = (low + step * ((plain[:, column] - low) / step).round()).clip(low, high)
            X[:, column] = np.where(np.isnan(rounded), X[:, column], rounded)
    return np.where(training.low == training.high, training.low, X)


@attrs.frozen(eq=False)
class Judge:
    """Tells the rows that a model cannot account for, by comparing each with a typical row of its kernel.

    The typical row is given the same gaps, so the verdict depends neither on them nor on the units.
    """

    model: MixtureModel
    findings: Mapping[int, Finding]
    typical: Array | None

    @classmethod
    def of(cls, model: MixtureModel, training: Training) -> "Judge":
        X = _draws(model, np.arange(model.n_kernels).repeat(DRAWS), training)
        if X is not None:
            X = blanked(X, training.findings)
            order = model.log_density(X).reshape(-1, DRAWS).argsort(axis=1)
            X = X[np.arange(len(order)) * DRAWS + order[:, DRAWS // 2]]
        return cls(model, training.findings, X)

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


def warm_start(model: MixtureModel, training: Training, survey: Survey) -> MixtureModel:
    """The last model. If the new rows have moved away from it, every class may use every kernel again.

    EM never revives a weight of 0, so a class could not otherwise reach a kernel that it now needs.
    """
    model.kernel.check_values(survey.X, survey.names)
    strange = Judge.of(model, training).is_strange(Batch(survey.X, survey.labels, None))
    if survey.weights @ strange < PATIENCE * survey.weights.sum():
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


def _on_ordinary(judge: Judge, function: Callable[[Batch], T], batch: Batch) -> T | None:
    if not (kept := ~judge.is_strange(batch)).any():
        return None
    weights = None if batch.weights is None else batch.weights[kept]
    return function(Batch(np.asfortranarray(batch.X[kept]), batch.labels[kept], weights))
