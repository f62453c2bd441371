"""What one pass tells about a data set: totals, ranges and a bounded sample for starts and priors.

The sample is a function of the set of weighted rows alone. Row order, partitioning, and whether a row is
repeated or weighted make no difference to it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.rows import Batch, MemoryRows, Rows, cut

SAMPLE_ROWS = 8192
CLASS_ROWS = 64  # kept from each class, however rare
LARGEST_VALUE = 1e120


@attrs.frozen(eq=False)
class Survey:
    """A summary of the training rows, from which a kernel family sets its prior and its starts.

    Attributes:
        X: (s, d), distinct rows: all of them, or about 8192 drawn at random.
        labels: (s,), class numbers, -1 for unlabelled rows.
        weights: (s,), scaled so that each class has its true share.
        totals: (K + 1,), the weight of each class in all the data, then that of the unlabelled rows.
        low, high: (d,), each column's range in all the data.
        missing: (d,), whether the column has a missing cell.
        names: The column names, or their numbers.
        n_levels: (d,), the number of codes in a column of categories, and 0 in a numeric one.
    """

    X: Array
    labels: Array
    weights: Array
    totals: Array
    low: Array
    high: Array
    missing: Array
    names: Sequence[Any]
    n_levels: Array
    rows: Rows
    columns: Array

    def select(self, columns: Array) -> "Survey":
        """The survey of some of the columns."""
        ranges = {
            name: getattr(self, name)[columns] for name in ("low", "high", "missing", "n_levels", "columns")
        }
        return attrs.evolve(self, X=self.X[:, columns], names=[self.names[i] for i in columns], **ranges)

    def sample(self) -> "Survey":
        """The survey of a data set that consists of the sampled rows."""
        rows = MemoryRows(cut(self.X, self.labels, self.weights))
        return attrs.evolve(self, rows=rows, totals=self.totals * (self.weights.sum() / self.totals.sum()))

    def distinct(self, limit: int) -> list[Array]:
        """Each column's sorted distinct values in all the data, cut off after `limit`. Costs one pass."""
        return self.rows.reduce(partial(_distinct, self.columns, limit), partial(_unite, limit))

    def centred(self) -> tuple[Array, Array]:
        """The sample less its column means, with 0 in missing cells, and each column's variance."""
        centred = self.X - observed_mean(self.X, self.weights[:, None])
        centred[:, self.low == self.high] = 0
        return np.where(np.isnan(centred), 0, centred), observed_mean(centred**2, self.weights[:, None])[0]


def observed_mean(X: Array, resp: Array) -> Array:
    """Means (M, d) of the cells that are not NaN, weighted by each column of `resp` (n, M).

    Where a kernel sees no cell of a column, it gets the mean over all kernels.
    """
    observed = ~np.isnan(X)
    if observed.all():
        means: Array = resp.T @ X / resp.sum(axis=0)[:, None]
        return means
    sums, counts = resp.T @ np.where(observed, X, 0), resp.T @ observed
    overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), np.finfo(float).tiny)
    return np.asarray(np.divide(sums, counts, out=np.tile(overall, (len(sums), 1)), where=counts > 0))


@attrs.frozen(eq=False)
class Sketch:
    """The part of a survey that merges across batches. It keeps the rows with the smallest hashes."""

    keys: Array
    X: Array
    labels: Array
    weights: Array
    totals: Array
    low: Array
    high: Array
    missing: Array

    @classmethod
    def of(cls, batch: Batch, n_classes: int) -> "Sketch":
        X, labels = batch.X, batch.labels
        weights = np.ones(len(X)) if batch.weights is None else batch.weights
        totals = np.bincount(labels % (n_classes + 1), weights, n_classes + 1)
        low, high = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
        missing = np.asarray(np.isnan(X).any(axis=0))
        return cls(_hash(X, labels), X, labels, weights, totals, low, high, missing)._thin()

    def merge(self, other: "Sketch") -> "Sketch":
        sampled = ("keys", "X", "labels", "weights")
        keys, X, labels, weights = (np.concatenate([getattr(self, n), getattr(other, n)]) for n in sampled)
        ranges = np.fmin(self.low, other.low), np.fmax(self.high, other.high), self.missing | other.missing
        return Sketch(keys, X, labels, weights, self.totals + other.totals, *ranges)._thin()

    def _thin(self) -> "Sketch":
        keys, firsts, copies = np.unique(self.keys, return_index=True, return_inverse=True)
        labels, weights = self.labels[firsts], np.bincount(copies, self.weights)
        kept = np.arange(len(keys)) < SAMPLE_ROWS
        if len(keys) > SAMPLE_ROWS:
            by_class = np.argsort(labels, kind="stable")
            ranks = np.arange(len(keys)) - np.searchsorted(labels[by_class], labels[by_class])
            kept[by_class[ranks < CLASS_ROWS]] = True
        X = self.X[firsts[kept]]
        return attrs.evolve(self, keys=keys[kept], X=X, labels=labels[kept], weights=weights[kept])

    def survey(self, rows: Rows, names: Sequence[Any], n_levels: Array) -> Survey:
        for column in np.flatnonzero(np.isnan(self.low)).tolist():
            raise ValueError(
                f"Column {names[column]!r} has no values: every cell is missing. Remove it, or add rows."
            )
        sizes = np.maximum(abs(self.low), abs(self.high))
        check_finite(sizes[None], names)
        extreme = (sizes > LARGEST_VALUE) | ((sizes > 0) & (sizes < 1 / LARGEST_VALUE))
        for column in np.flatnonzero(extreme).tolist():
            raise ValueError(
                f"Column {names[column]!r} has values of size {sizes[column]:.0e}, whose squares do not fit "
                "in floating point. Rescale it."
            )
        # A column that varies only by rounding, as a sum of shares does, is constant.
        high = np.where(self.high - self.low <= 16 * np.spacing(sizes), self.low, self.high)
        # Hashes depend on the columns' units; this order does not.
        spans = np.where(high > self.low, high - self.low, 1)
        positions = np.nan_to_num((self.X - self.low) / spans, nan=-1) @ np.sqrt(np.arange(len(spans)) + np.e)
        order = np.lexsort((positions, self.labels))
        labels, weights = self.labels[order], self.weights[order]
        sampled = np.bincount(labels % len(self.totals), weights, len(self.totals))
        weights = weights * (self.totals[labels] / sampled[labels] * (sampled.sum() / self.totals.sum()))
        ranges = self.low, high, self.missing, names, n_levels
        return Survey(self.X[order], labels, weights, self.totals, *ranges, rows, np.arange(len(spans)))


def check_finite(X: Array, names: Sequence[Any]) -> None:
    if (infinite := np.isinf(X)).any():
        name = names[int(infinite.any(axis=0).argmax())]
        raise ValueError(f"Column {name!r} contains infinity. Use NaN for a value that is not known.")


def sketch(rows: Rows, n_classes: int) -> Sketch:
    return rows.reduce(partial(Sketch.of, n_classes=n_classes), Sketch.merge)


def _hash(X: Array, labels: Array) -> Array:
    odd = np.random.PCG64(0).random_raw(X.shape[1] + 1) | np.uint64(1)
    bits = np.where(np.isnan(X), np.inf, X + 0.0).view(np.uint64)  # one pattern for NaN, one for ±0
    bits ^= bits >> np.uint64(32)
    keys: Array = np.einsum("nd,d->n", bits, odd[1:]) + (labels + 2).astype(np.uint64) * odd[0]
    return keys


def _distinct(columns: Array, limit: int, batch: Batch) -> list[Array]:
    values = (np.unique(batch.X[:, column]) for column in columns)
    return [found[~np.isnan(found)][:limit] for found in values]


def _unite(limit: int, left: list[Array], right: list[Array]) -> list[Array]:
    return [np.union1d(a, b)[:limit] for a, b in zip(left, right, strict=True)]
