"""What is known about a data set before training: totals, ranges and a sample for starts and priors."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch, MemoryRows, Rows, cut
from zmixfw.survey.findings import Finding

FEW_PATTERNS = 30  # fewer distinct rows are kinds of row, and not copies of a sample
LOG_COINCIDENCE = -5.0  # a row that chance would repeat more seldom than this is a copy


@attrs.frozen(eq=False, slots=False)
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
        findings: By place, the `Finding` of each column that has steps, spikes, sentinels or wild cells.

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
    findings: Mapping[int, Finding] = attrs.field(factory=dict)

    @property
    def steps(self) -> Array:
        """(d,), the unit that each column is rounded to, or 0."""
        steps = np.zeros(len(self.names))
        steps[list(self.findings)] = [finding.step for finding in self.findings.values()]
        return steps

    @cached_property
    def counts(self) -> Array:
        """(s,), the independent observations that each distinct row stands for.

        Rows of a few codes repeat by chance, and each repeat is evidence. Copies of a measured row are none.
        """
        n_distinct = len(self.X)
        if self.weights.sum() < n_distinct + 0.5:
            return np.ones(n_distinct)
        log_expected = np.full(n_distinct, np.log(n_distinct))
        for cells in self.X.T:
            _, places, sizes = np.unique(cells, return_inverse=True, return_counts=True)
            log_expected += np.log(sizes[places] / n_distinct)
        is_by_chance = (log_expected > LOG_COINCIDENCE) | (n_distinct < FEW_PATTERNS)
        return np.where(is_by_chance, np.floor(self.weights + 1e-6).clip(1), 1)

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
        ranges = {
            name: getattr(self, name)[columns] for name in ("low", "high", "missing", "n_levels", "columns")
        }
        findings = {place: self.findings[c] for place, c in enumerate(columns.tolist()) if c in self.findings}
        names = [self.names[i] for i in columns]
        return attrs.evolve(self, X=self.X[:, columns], names=names, findings=findings, **ranges)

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
    values = (np.unique(batch.X[:, column]) for column in columns)
    return [found[~np.isnan(found)][:limit] for found in values]


def _unite(limit: int, left: list[Array], right: list[Array]) -> list[Array]:
    return [np.union1d(a, b)[:limit] for a, b in zip(left, right, strict=True)]
