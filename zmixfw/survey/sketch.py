"""Make a survey from any number of rows, in one pass or two.

The sample is a function of the set of weighted rows alone. Row order, partitioning, and whether a row is
repeated or weighted make no difference to it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, ranges_of
from zmixfw.compute.rows import Batch, Rows
from zmixfw.survey.summary import Survey

SAMPLE_ROWS = 8192
CLASS_ROWS = 64  # kept from each class, however rare, unless there are hundreds
REMOTE_ROWS = 2048
REMOTE = 3.0  # times as far from a column's middle as its 15% and 85% quantiles
HEAVY_SHARE = 1 / 128
FEW_PATTERNS = 30  # fewer distinct rows are kinds of row, and not copies of a sample
LOG_COINCIDENCE = -5.0  # a row that chance would repeat more seldom than this is a copy
LARGEST_VALUE = 1e120


class Sample(NamedTuple):
    """Distinct rows in the order of their hashes, each with the weight of all its copies.

    X has the precision of the rows. `soft` has no columns, unless the labels are soft.
    """

    keys: Array
    X: Array
    labels: Array
    weights: Array
    soft: Array

    def take(self, rows: Array) -> "Sample":
        return Sample(*(values[rows] for values in self))

    def join(self, other: "Sample") -> "Sample":
        return Sample(*map(np.concatenate, zip(self, other, strict=True)))

    def thinned(self, size: int, class_size: int = 0) -> "Sample":
        """The `size` rows with the smallest hashes, and as many of each class as `class_size`."""
        keys, firsts, copies = np.unique(self.keys, return_index=True, return_inverse=True)
        labels, kept = self.labels[firsts], np.arange(len(keys)) < size
        if len(keys) > size:
            by_class = np.argsort(labels, kind="stable")
            ranks = np.arange(len(keys)) - np.searchsorted(labels[by_class], labels[by_class])
            kept[by_class[ranks < class_size]] = True
        return self.take(firsts[kept])._replace(weights=np.bincount(copies, self.weights)[kept])

    def totals(self, n_classes: int) -> Array:
        return np.bincount(self.labels % (n_classes + 1), self.weights, n_classes + 1)

    def scaled_to(self, totals: Array) -> "Sample":
        """The same rows, standing for `totals` (K + 1,)."""
        sampled = self.totals(len(totals) - 1)
        return self._replace(weights=self.weights * (totals[self.labels] / sampled[self.labels]))


def _class_rows(n_classes: int) -> int:
    return min(max(2 * SAMPLE_ROWS // n_classes, 2), CLASS_ROWS)


def row_hashes(X: Array, labels: Array) -> Array:
    odd = np.random.PCG64(0).random_raw(X.shape[1] + 1) | np.uint64(1)
    cells = np.add(X, 0.0, dtype=float)  # one pattern for ±0
    cells[np.isnan(cells)] = np.inf  # and one for NaN
    bits = cells.view(np.uint64)
    bits ^= bits >> np.uint64(32)
    return np.asarray(np.einsum("nd,d->n", bits, odd[1:]) + (labels + 2).astype(np.uint64) * odd[0])


def _rows_of(batch: Batch) -> Sample:
    X, soft = batch.cells, np.empty((len(batch.labels), 0)) if batch.soft is None else batch.soft
    keys = row_hashes(np.hstack([X, soft]) if soft.size else X, batch.labels)
    return Sample(keys, X, batch.labels, np.ones(len(keys)) if batch.weights is None else batch.weights, soft)


@attrs.frozen(eq=False)
class Sketch:
    """The part of a survey that merges across batches.

    `heavy` has the hash of every row that holds a large share of some batch, as one that does so of all the
    rows must.
    """

    sample: Sample
    heavy: Array
    totals: Array
    low: Array
    high: Array
    missing: Array
    is_single: bool

    @classmethod
    def of(cls, batch: Batch, n_classes: int) -> "Sketch":
        rows = _rows_of(batch)
        keys, copies = np.unique(rows.keys, return_inverse=True)
        heavy = keys[np.bincount(copies, rows.weights) >= 0.99 * HEAVY_SHARE * rows.weights.sum()]
        low, high = ranges_of(rows.X).astype(float)
        return cls(
            sample=rows.thinned(SAMPLE_ROWS, _class_rows(n_classes)),
            heavy=heavy,
            totals=rows.totals(n_classes),
            low=low,
            high=high,
            missing=np.asarray(np.isnan(rows.X).any(axis=0)),
            is_single=rows.X.dtype == np.float32,
        )

    def merge(self, other: "Sketch") -> "Sketch":
        sample = self.sample.join(other.sample).thinned(SAMPLE_ROWS, _class_rows(len(self.totals) - 1))
        ranges = np.fmin(self.low, other.low), np.fmax(self.high, other.high), self.missing | other.missing
        return Sketch(
            sample, np.union1d(self.heavy, other.heavy), self.totals + other.totals, *ranges, self.is_single
        )

    def looked_over(self, rows: Rows) -> "Sketch":
        """Add the rows that matter though a plain sample misses them: remote and much repeated ones."""
        base, n_classes = self.sample, len(self.totals) - 1
        if len(base.keys) < SAMPLE_ROWS or not np.isfinite([self.low, self.high]).all():
            return self
        inner = np.sort(base.X, axis=0)
        places = np.outer([0.15, 0.85], np.count_nonzero(inner == inner, axis=0)).astype(int)
        inner = np.take_along_axis(inner, places, axis=0).astype(float)
        inner = np.where(inner[0] < inner[1], inner, ranges_of(base.X))
        bounds = inner.mean(axis=0) + REMOTE * np.diff(inner, axis=0) * [[-1], [1]]
        if not len(self.heavy) and not _is_remote(np.array([self.low, self.high]), bounds).any():
            return self
        heavy, remote, remote_totals = rows.reduce(
            partial(_look, self.heavy, bounds, n_classes), _merge_looks
        )
        heavy = heavy.take((heavy.weights >= HEAVY_SHARE * self.totals.sum()) & ~_is_remote(heavy.X, bounds))
        base = base.take(~np.isin(base.keys, heavy.keys) & ~_is_remote(base.X, bounds))
        rest = (self.totals - remote_totals - heavy.totals(n_classes)).clip(1e-300)
        sample = base.scaled_to(rest).join(heavy).join(remote.scaled_to(remote_totals))
        share = base.weights.sum() / rest.sum() if len(base.keys) else 1.0
        return attrs.evolve(self, sample=sample._replace(weights=sample.weights * share))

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
        order = neutral_order(self.sample.X, self.sample.labels, self.low, high)
        share = self.sample.weights.sum() / self.totals.sum()
        _, X, labels, weights, soft = self.sample.take(order).scaled_to(self.totals * share)
        return Survey(
            X=X.astype(float, copy=False),
            labels=labels,
            weights=weights,
            totals=self.totals,
            low=self.low,
            high=high,
            missing=self.missing,
            names=names,
            n_levels=n_levels,
            rows=rows,
            columns=np.arange(len(names)),
            counts=independent_counts(X, weights),
            steps=np.zeros(len(names)),
            soft=soft if soft.size else None,
            is_single=self.is_single,
        )


def independent_counts(X: Array, weights: Array) -> Array:
    """Rows of a few codes repeat by chance, and each repeat is evidence. Copies of other rows are none."""
    if weights.sum() < len(X) + 0.5:
        return np.ones(len(X))
    log_expected = np.full(len(X), np.log(len(X)))
    for cells in X.T:
        _, places, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        log_expected += np.log(sizes[places] / len(X))
    is_by_chance = log_expected > LOG_COINCIDENCE
    if np.median(weights) > 1.999:  # most rows repeat, so they have one cause
        is_by_chance[:] = is_by_chance.mean() > 0.5
    is_by_chance |= len(X) < FEW_PATTERNS
    return np.where(is_by_chance, np.floor(weights + 1e-6).clip(1), 1)


def neutral_order(X: Array, labels: Array, low: Array, high: Array) -> Array:
    """An order by class that, unlike that of the hashes, depends on neither units nor constant columns."""
    varies = high > low
    places = np.nan_to_num((X - low)[:, varies] / (high - low)[varies], nan=-1)
    return np.asarray(np.lexsort((places @ np.sqrt(np.arange(varies.sum()) + np.e), labels)))


def sketch(rows: Rows, n_classes: int) -> Sketch:
    return rows.reduce(partial(Sketch.of, n_classes=n_classes), Sketch.merge)


def share_of_rows(rows: Rows, number: int, n_shares: int) -> Sample:
    """One of so many random shares of the distinct rows, in the order of their hashes. Costs one pass."""
    parts = rows.reduce(partial(_share_of_batch, number, n_shares), list.__add__)
    share = Sample(*map(np.concatenate, zip(*parts, strict=True)))
    return share.thinned(len(share.keys))


def _share_of_batch(number: int, n_shares: int, batch: Batch) -> list[Sample]:
    rows = _rows_of(batch)
    return [rows.take((rows.keys >> np.uint64(32)) % n_shares == number)]


def check_finite(X: Array, names: Sequence[Any]) -> None:
    if (infinite := np.isinf(X)).any():
        name = names[int(infinite.any(axis=0).argmax())]
        raise ValueError(f"Column {name!r} contains infinity. Use NaN for a value that is not known.")


_Look = tuple[Sample, Sample, Array]


def _is_remote(X: Array, bounds: Array) -> Array:
    remote: Array = (np.less(X, bounds[0]) | np.greater(X, bounds[1])).any(axis=1)
    return remote


def _look(heavy: Array, bounds: Array, n_classes: int, batch: Batch) -> _Look:
    rows = _rows_of(batch)
    remote, repeated = rows.take(_is_remote(rows.X, bounds)), rows.take(np.isin(rows.keys, heavy))
    return repeated.thinned(len(heavy)), remote.thinned(REMOTE_ROWS, 1), remote.totals(n_classes)


def _merge_looks(left: _Look, right: _Look) -> _Look:
    heavy = left[0].join(right[0])
    return heavy.thinned(len(heavy.keys)), left[1].join(right[1]).thinned(REMOTE_ROWS, 1), left[2] + right[2]
