"""What is known about a data set before training: totals, ranges and a sample for starts and priors."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, Index
from zmixfw.compute.rows import Batch, MemoryRows, Rows, cut


@attrs.frozen(eq=False, slots=False)
class Survey:
    """A summary of the training rows, from which a kernel family sets its prior and its starts.

    Attributes:
        X: (s, d), distinct rows: all of them, or about 8192 drawn at random.
        labels: (s,), class numbers, -1 for unlabelled rows. Equal ones are adjacent.
        rows: All the rows, for a pass over them.
        columns: (d,), each column's number in the whole table. Inside a product, that is not its place.
        weights: (s,), scaled so that each class has its true share.
        totals: (K + 1,), the weight of each class in all the data, then that of the unlabelled rows.
        low, high: (d,), each column's range in all the data.
        missing: (d,), whether the column has a missing cell.
        names: The column names, or their numbers.
        n_levels: (d,), the number of codes in a column of categories, and 0 in a numeric one.
        counts: (s,), the independent observations that each row stands for. Copies of a row are one.
        steps: (d,), the width of the least interval that a column's cells stand for, or 0.
        intervals: By place, where a column has wider ones: an array (2, any) of increasing values, and
            of what a cell from each value up to the next adds to the square of the step.
        pooled: By place, the code that stands for all of a column's rare levels.
        is_single: Whether the rows are held in single precision. X never is.
        soft: (s, K), the soft labels if there are any. `labels` are then the likeliest classes.

    Example:
        >>> def bind(self, survey, groups):  # in a family that has the option `typical`
        ...     return self.replace(typical=np.average(survey.X, axis=0, weights=survey.weights))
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
    counts: Array
    steps: Array
    intervals: Mapping[int, Array] = attrs.field(factory=dict)
    pooled: Mapping[int, int] = attrs.field(factory=dict)
    soft: Array | None = None
    is_single: bool = False
    memo: dict[Any, Any] = attrs.field(factory=dict, init=False)  # a search fits dozens of models to it

    @property
    def mean_steps(self) -> Array:
        """(d,), the root mean square of the intervals' widths."""
        squares = self.steps**2
        squares[list(self.intervals)] += (
            extra_squares(self.intervals, self.X) @ self.weights / self.weights.sum()
        )
        return np.asarray(np.sqrt(squares))

    @property
    def copies(self) -> float:
        """How often a typical observation was copied."""
        usual = float(np.median(self.weights / self.counts))
        return usual if usual > 1.999 else 1.0

    @property
    def runs(self) -> list[slice]:
        """The sampled rows of each label that has any."""
        cuts = [0, *(np.flatnonzero(np.diff(self.labels)) + 1).tolist(), len(self.labels)]
        return list(map(slice, cuts, cuts[1:]))

    def select(self, columns: Array) -> "Survey":
        """The survey of some of the columns."""
        fields: dict[str, Any] = {"X": self.X[:, columns], "names": [self.names[i] for i in columns]}
        for name in ("low", "high", "missing", "n_levels", "columns", "steps"):
            fields[name] = getattr(self, name)[columns]
        for name in ("intervals", "pooled"):
            by_place = getattr(self, name)
            fields[name] = {place: by_place[c] for place, c in enumerate(columns.tolist()) if c in by_place}
        return attrs.evolve(self, **fields)

    def sample(self, kept: Index = slice(None)) -> "Survey":
        """The survey of a data set that consists of the sampled rows, or of some of them."""
        X, labels, weights, counts = self.X[kept], self.labels[kept], self.weights[kept], self.counts[kept]
        soft = None if self.soft is None else self.soft[kept]
        totals = self.totals * (weights.sum() / self.totals.sum())
        rows = MemoryRows(cut(X, labels, weights, soft))
        return attrs.evolve(
            self,
            X=X,
            labels=labels,
            weights=weights,
            counts=counts,
            rows=rows,
            totals=totals,
            soft=soft,
            is_single=False,
        )

    def distinct(self, limit: int) -> list[Array]:
        """Each column's sorted distinct values in all the data, cut off after `limit`. Costs one pass."""
        return self.rows.reduce(partial(_distinct, self.columns, limit), partial(_unite, limit))

    def centred(self) -> tuple[Array, Array]:
        """The sample less its column means, with 0 in missing cells, and each column's variance."""
        centred = self.X - observed_mean(self.X, self.weights[:, None])
        centred[:, self.low == self.high] = 0
        variances = observed_mean(centred**2, self.weights[:, None])[0]
        centred[np.isnan(centred)] = 0
        return centred, variances


def extra_squares(intervals: Mapping[int, Array], X: Array) -> Array:
    """(len(intervals), n): what each cell of those columns adds to the square of its column's step."""
    squares = np.empty((len(intervals), len(X)))
    for row, (column, (edges, extras)) in zip(squares, intervals.items(), strict=True):
        extras.take(
            edges.searchsorted(X[:, column], "right") - 1, out=row
        )  # 0 below the edges too, by wrapping
    return squares


def observed_mean(X: Array, resp: Any) -> Array:
    """Means (M, d) of the cells that are not NaN, weighted by each column of `resp` (n, M).

    Where a kernel sees no cell of a column, it gets the mean over all kernels. `resp` may be sparse.
    """
    observed = ~np.isnan(X)
    if observed.all():
        means: Array = resp.T @ X / resp.sum(axis=0)[:, None]
        return means
    sums, counts = resp.T @ np.where(observed, X, 0), resp.T @ observed.astype(float)
    overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), np.finfo(float).tiny)
    return np.asarray(np.divide(sums, counts, out=np.tile(overall, (len(sums), 1)), where=counts > 0))


def _distinct(columns: Array, limit: int, batch: Batch) -> list[Array]:
    values = (np.unique(batch.cells[:, column]).astype(float) for column in columns)
    return [found[~np.isnan(found)][:limit] for found in values]


def _unite(limit: int, left: list[Array], right: list[Array]) -> list[Array]:
    return [np.union1d(a, b)[:limit] for a, b in zip(left, right, strict=True)]
