"""The encoding of a whole table."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, ranges_of
from zmixfw.compute.rows import Batch
from zmixfw.encoding.finding import Finding
from zmixfw.kernels import Spikes
from zmixfw.survey import Survey

SIGNS = np.array([[1], [-1]])
REBOUND = 0.25  # a full reflection would move the mean twice as far as cutting off does
EVEN = 1.5  # intervals whose widths differ by less count as one step, which is far cheaper


class OneHot(NamedTuple):
    """0/1 columns of which no row has two set. In a complete group, every row has one."""

    columns: list[int]
    is_complete: bool


@attrs.frozen(eq=False, slots=False)
class EncodedSurvey(Survey):
    """The survey of encoded rows."""

    encoding: "Encoding" = attrs.field(kw_only=True)


@attrs.frozen(eq=False, slots=False)
class Encoding:
    """Maps numeric rows X (n, d) to the rows Z that kernels see, and back.

    Z has X's columns, and then one for each column with point masses, which says which of them a cell is at.
    Such a cell is missing in its own column.

    Attributes:
        findings: By place, what each column holds besides distinct measurements.
        ends: (2, d), the least and the greatest value of each column, which may be infinite.
        is_attained: (2, d), whether rows lie at an end. It then has all the probability beyond it.
        one_hot: Groups of one-hot columns, whose draws must be valid.
        n_rows: How many rows showed all this. A cell that contradicts them is that much less likely.

    Example:
        >>> zero_inflated = attrs.evolve(Encoding.identity(1), findings={0: Finding(spikes={0.0: 0.5})})
        >>> zero_inflated.encode(np.array([[0.0], [3.5]]))
        array([[nan, 0. ],
               [3.5, 1. ]])
    """

    findings: Mapping[int, Finding]
    ends: Array
    is_attained: Array
    one_hot: Sequence[OneHot] = ()
    n_rows: float = 0.0

    @classmethod
    def identity(cls, n_columns: int) -> "Encoding":
        return cls({}, np.full((2, n_columns), -np.inf) * SIGNS, np.zeros((2, n_columns), dtype=bool))

    @property
    def n_columns(self) -> int:
        return int(self.ends.shape[1])

    @cached_property
    def changed(self) -> dict[int, Finding]:
        return {column: finding for column, finding in self.findings.items() if finding.changes_cells}

    @cached_property
    def spiked(self) -> dict[int, int]:
        """For each column with point masses, the place in Z that tells of them."""
        columns = (column for column, finding in self.findings.items() if finding.spikes)
        return {column: place for place, column in enumerate(columns, self.n_columns)}

    @cached_property
    def discrete(self) -> dict[int, Finding]:
        """The columns in which a value may stand for an interval."""
        return {
            column: finding
            for column, finding in self.findings.items()
            if finding.heaps or (finding.is_discrete and not finding.is_categorical)
        }

    def spike_shares(self, params: Arrays) -> dict[int, Array]:
        """By column, each kernel's probability (M, any) of each point mass, and last of any other value."""
        sizes = [len(self.findings[column].spikes) + 1 for column in self.spiked]
        ends = np.cumsum(sizes)
        return {
            column: params[Spikes.parameter][:, end - size : end]
            for column, size, end in zip(self.spiked, sizes, ends, strict=True)
        }

    def encode(self, X: Array) -> Array:
        """Z, which is X itself if no cell changes."""
        if not self.changed:
            return X
        Z = np.empty((len(X), self.n_columns + len(self.spiked)), order="F")
        Z[:, : self.n_columns] = X
        for column, finding in self.changed.items():
            if finding.spikes:
                Z[:, self.spiked[column]] = finding.outcomes(Z[:, column])
            Z[:, column] = finding.mapped(finding.substituted(Z[:, column]))
        return Z

    def log_jacobian(self, X: Array) -> Array:
        """(n,), what turns the log-density of Z into that of X."""
        total = np.zeros(len(X))
        for column, finding in self.findings.items():
            if finding.values or finding.changes_cells:
                total += finding.log_jacobian(finding.substituted(X[:, column]))
        if discrete := [column for column, finding in self.findings.items() if finding.is_discrete]:
            total -= np.log1p(self.n_rows) * self.is_beyond(X)[:, discrete].sum(axis=1)
        return total

    def is_beyond(self, X: Array) -> Array:
        """(n, d): whether a cell lies beyond an end, or is none of its column's levels."""
        low, high = self.ends - SIGNS * 1e-6 * abs(self.ends)  # single precision may cross an end
        is_beyond = np.less(X, low) | np.greater(X, high)
        for column, finding in self.changed.items():
            substituted = finding.substituted(X[:, column])
            if finding.is_categorical:
                is_beyond[:, column] = ~np.isin(substituted, finding.values) & ~np.isnan(substituted)
            else:
                is_beyond[:, column] &= substituted == X[:, column]
        return np.asarray(is_beyond)

    def has_new_level(self, X: Array) -> bool:
        """Whether a numeric column that is read as categories holds a value that is none of them."""
        columns = [column for column, finding in self.findings.items() if finding.is_categorical]
        return bool(columns and self.is_beyond(X)[:, columns].any())

    def within_ends(self, X: Array) -> Array:
        """Draws that cross an end, put there if rows lie there, and otherwise just inside."""
        X, is_beyond = np.array(X), self.is_beyond(X)
        for column in np.flatnonzero(is_beyond.any(axis=0)).tolist():
            rows, ends, finding = (
                is_beyond[:, column],
                self.ends[:, column],
                self.findings.get(column, Finding()),
            )
            at_end = X[rows, column].clip(*ends)
            rebounds = np.maximum(REBOUND * abs(at_end - X[rows, column]), finding.step)
            inside = finding.on_lattice(at_end + np.sign(at_end - X[rows, column]) * rebounds).clip(*ends)
            X[rows, column] = np.where(self.is_attained[(at_end == ends[1]) * 1, column], at_end, inside)
        return X

    def decode(self, Z: Array) -> Array:
        """Draws of Z as rows of the table, which may cross its ends."""
        X = np.array(Z[:, : self.n_columns])
        for column, finding in self.findings.items():
            X[:, column] = finding.decoded(X[:, column])
        X = np.where(self.ends[0] == self.ends[1], self.ends[0], X) + 0.0  # no -0
        for group, is_complete in self.one_hot:
            cells = Z[:, group]
            picks = np.column_stack([cells, np.where(is_complete, -np.inf, 1 - cells.sum(axis=1))]).argmax(
                axis=1
            )
            X[:, group] = picks[:, None] == np.arange(len(group))
        for column, place in self.spiked.items():
            for number, value in enumerate(self.findings[column].spikes):
                X[Z[:, place] == number, column] = value
        return np.asarray(X)

    def widened(self, X: Array) -> "Encoding":
        """Without the ends and steps that more rows contradict. Z stays as it is."""
        is_crossed = self.is_beyond(X).any(axis=0) & (SIGNS * ranges_of(X) < SIGNS * self.ends)
        findings = dict(self.findings)
        for column, finding in self.findings.items():
            cells = X[finding.substituted(X[:, column]) == X[:, column], column]
            if (abs(finding.on_lattice(cells) - cells) > finding.step / 10).any():
                findings[column] = attrs.evolve(finding, step=0.0, is_discrete=False, values=())
        return attrs.evolve(self, findings=findings, ends=np.where(is_crossed, -np.inf * SIGNS, self.ends))

    def survey(self, survey: Survey) -> EncodedSurvey:
        """The survey of Z. Rows that are held in memory are encoded once."""
        if self not in survey.memo:
            survey.memo[self] = self._survey(survey)
        encoded: EncodedSurvey = survey.memo[self]
        return encoded

    def _survey(self, survey: Survey) -> EncodedSurvey:
        Z, spiked = self.encode(survey.X), list(self.spiked)
        n_outcomes = np.array([len(self.findings[column].spikes) + 1 for column in spiked], dtype=int)
        low, high = np.append(survey.low, 0 * n_outcomes), np.append(survey.high, n_outcomes - 1)
        for column, finding in self.changed.items():
            cells = np.append(
                finding.mapped(finding.substituted(np.array([low, high])[:, column])), Z[:, column]
            )
            low[column], high[column] = np.nan_to_num(ranges_of(cells))
            if finding.spikes:  # the last of the other values may be one row's secret
                margin = float(f"{(high[column] - low[column]) / 100:.0e}") or 1.0
                low[column] = margin * np.floor(low[column] / margin)
                high[column] = margin * np.ceil(high[column] / margin)
        steps, intervals = np.zeros(Z.shape[1]), dict[int, Array]()
        for column, finding in self.discrete.items():
            steps[column], table = _rounding(finding, survey.X[:, column], survey.weights)
            intervals |= {} if table is None else {column: table}
        return EncodedSurvey(
            X=Z,
            labels=survey.labels,
            weights=survey.weights,
            totals=survey.totals,
            low=low,
            high=high,
            missing=np.append(
                survey.missing | np.isnan(Z[:, : self.n_columns]).any(0), survey.missing[spiked]
            ),
            names=[*survey.names, *(f"{survey.names[column]} at a point mass" for column in spiked)],
            n_levels=np.append(survey.n_levels, n_outcomes),
            rows=survey.rows.mapped(partial(_encoded, self)) if self.changed else survey.rows,
            columns=np.arange(Z.shape[1]),
            counts=survey.counts,
            pooled=survey.pooled,
            soft=survey.soft,
            is_single=survey.is_single and not self.changed,
            steps=steps,
            intervals=intervals,
            encoding=self,
        )


def _encoded(encoding: Encoding, batch: Batch) -> Batch:
    return Batch(encoding.encode(batch.X), batch.labels, batch.weights, batch.soft)


def _rounding(finding: Finding, cells: Array, weights: Array) -> tuple[float, Array | None]:
    """A column's least interval in Z, and the edges (any,) and extra squared widths (any,) of wider ones."""
    if not finding.values and not finding.heaps and finding.knots is None:
        return finding.step, None
    substituted = finding.substituted(cells)
    values, places, rows = np.unique(substituted, return_inverse=True, return_counts=True)
    masses, widths = np.bincount(places, weights), finding.mapped_widths(values)
    kept = (widths > 0) & (np.maximum(rows, masses) > 1.999) & ~np.isnan(values)
    if not kept.any():
        return 0.0, None
    centres, masses, widths = finding.mapped(values[kept]), masses[kept], widths[kept]
    if not finding.is_discrete:  # only its heaps have intervals, and no other cell lies exactly there
        edges = np.column_stack([centres, np.nextafter(centres, np.inf)]).ravel()
        return 0.0, np.array([edges, np.column_stack([widths**2, 0 * widths]).ravel()])
    if widths.max() < EVEN * widths.min():
        return float(np.sqrt(np.average(widths**2, weights=masses))), None
    edges = np.hstack(
        [centres[0] - widths[0] / 2, (centres[1:] + centres[:-1]) / 2, centres[-1] + widths[-1] / 2]
    )
    return float(widths.min()), np.array([edges, np.append(widths**2 - widths.min() ** 2, 0)])
