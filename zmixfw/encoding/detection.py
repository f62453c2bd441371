"""Find each numeric column's point masses, heaps, intervals and ends. docs/real-data.md has it in words.

All of it reads a survey's sample, so it depends neither on the order of the rows nor on partitions.

A value that is far commoner than its neighbours is *heaped*. It becomes either a *spike*, which is a point
mass with a probability of its own, or a `Heap`, which stands for an interval. A *limit* is a heap at a
column's end, whose interval is all that lies beyond it.
"""

from typing import NamedTuple

import attrs
import numpy as np
from scipy.special import ndtri, xlogy

from zmixfw.arrays import Array, typical_spread
from zmixfw.encoding.finding import Finding, Heap, interval_widths
from zmixfw.encoding.maps import normal_density
from zmixfw.survey import Survey

PRECISION = 1e-6  # values this close, for their size, may be one value in single precision
HEAP_RATIO = 8  # how much commoner than its neighbours a value must be to be weighed as a heap
APART = 5  # spreads from any other value
MAX_HEAPS = 3  # in a column
FEW_LEVELS = 6  # values, among which none is a heap
SPARSE_SPIKES = 3  # in an average row
DECIMAL_STEPS = 10.0 ** -np.arange(5)


class Tally(NamedTuple):
    """A column's sorted distinct values, with the weight and the independent rows of each."""

    values: Array
    weights: Array
    counts: Array

    @classmethod
    def of(cls, survey: Survey, column: int) -> "Tally":
        cells = survey.X[:, column]
        observed = ~np.isnan(cells)
        values, places = np.unique(cells[observed], return_inverse=True)
        # Rows of nothing but zeros are alike without being copies.
        counts = np.where(cells == 0, np.maximum(survey.weights / survey.copies, 1), survey.counts)
        weights, counts = (np.bincount(places, column[observed]) for column in (survey.weights, counts))
        if len(gaps := np.diff(values)):  # values that differ only by rounding are one
            usual_gap = np.quantile(gaps, 0.75, method="lower")
            is_new = np.append(
                True, gaps > np.maximum(PRECISION * usual_gap, 4 * np.spacing(abs(values[1:])))
            )
            firsts = np.flatnonzero(is_new)
            commonest = np.lexsort((-counts, is_new.cumsum()))[firsts]
            return cls(values[commonest], np.add.reduceat(weights, firsts), np.add.reduceat(counts, firsts))
        return cls(values, weights, counts)

    def only(self, kept: Array) -> "Tally":
        return Tally(self.values[kept], self.weights[kept], self.counts[kept])

    @property
    def is_repeated(self) -> Array:
        return np.asarray(self.counts > 1.999)

    @property
    def coverage(self) -> float:
        """The share of the rows whose value another row has too: Good and Turing's estimate for a new row."""
        return float(self.counts @ self.is_repeated / self.counts.sum())


class Column(NamedTuple):
    """A column's finding, and what other readings of it need.

    Attributes:
        ends, has_rows: (2,), its outer values besides point masses and heaps, and whether rows gather there.
        limits: The heaps that its point masses at either end would be, if they were censored.
        heaps: The heaps that all its point masses would be, if they were read as intervals.
        levels: Its repeated values, if those are nearly all of its cells.
    """

    finding: Finding
    ends: Array
    has_rows: Array
    limits: dict[float, Heap]
    heaps: dict[float, Heap]
    levels: tuple[float, ...]

    def with_heaps(self, heaps: dict[float, Heap]) -> Finding:
        spikes = {value: share for value, share in self.finding.spikes.items() if value not in heaps}
        return attrs.evolve(self.finding, spikes=spikes, heaps={**heaps, **self.finding.heaps})


def examine(survey: Survey) -> dict[int, Column]:
    """By place, each numeric column that is more than distinct measurements."""
    if "columns" not in survey.memo:
        X = survey.X
        is_tied = (np.diff(np.sort(X, axis=0), axis=0) == 0).any(axis=0) | (survey.counts.max() > 1)
        # A few rows rule out most columns whose values might have few decimals.
        multiples = X[:8] / DECIMAL_STEPS[-1]
        is_decimal = ~(abs(multiples - multiples.round()) > 0.1).any(axis=0)
        has_zero = (X == 0).any(axis=0)
        wanted = (is_tied | is_decimal | has_zero) & (survey.n_levels == 0) & (survey.low < survey.high)
        tallies = ((column, Tally.of(survey, column)) for column in np.flatnonzero(wanted).tolist())
        survey.memo["columns"] = {c: _examined(tally) for c, tally in tallies if len(tally.values) > 1}
    columns: dict[int, Column] = survey.memo["columns"]
    return columns


def is_sparse(columns: dict[int, Column]) -> bool:
    """Whether most rows hold many point masses, as pixels do. They are then read as intervals."""
    return sum(sum(column.finding.spikes.values()) for column in columns.values()) > SPARSE_SPIKES


def _examined(tally: Tally) -> Column:
    values, spread = tally.values, typical_spread(tally.values)
    is_apart = tally.is_repeated & (_nearest_gaps(values) > APART * spread)
    is_apart &= (~is_apart).sum() > 1
    is_heaped = np.zeros(len(values), dtype=bool)
    is_heaped[~is_apart] = _is_heaped(tally.only(~is_apart))
    commonest_first = np.argsort(-tally.counts * is_heaped, kind="stable")
    is_heaped[commonest_first[MAX_HEAPS:]] = False
    rest = tally.only(~is_apart & ~is_heaped)

    heaps = {
        value: heap for value in values[is_heaped].tolist() if (heap := _heap_from_gap(value, tally, rest))
    }
    is_spike = is_apart | (is_heaped & ~np.isin(values, list(heaps)))
    shares = tally.weights / tally.weights.sum()
    spikes = dict(zip(values[is_spike].tolist(), shares[is_spike].tolist(), strict=True))
    size = abs(values[is_spike | is_heaped | tally.is_repeated]).max(initial=0) + spread
    tolerance = float(f"{min(PRECISION * size, spread / len(values) / 2):.0e}")
    finding = attrs.evolve(_intervals(rest), spikes=spikes, heaps=heaps, tolerance=tolerance)

    near, is_near_heap = tally.only(~is_apart), is_heaped[~is_apart]
    limits = {float(near.values[end]): _tail(near, end) for end in (0, -1) if is_near_heap[end]}
    inner = {
        value: _widened(value, tally, rest) for value in values[is_heaped].tolist() if value not in limits
    }
    levels = values if len(values) == 2 else values[tally.is_repeated & (tally.coverage > 0.99)]
    has_rows = rest.is_repeated[[0, -1]] | (len(rest.values) == 2)
    return Column(finding, rest.values[[0, -1]], has_rows, limits, inner | limits, tuple(levels.tolist()))


def _nearest_gaps(values: Array) -> Array:
    gaps = np.diff(values)
    return np.asarray(np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf)))


def _is_heaped(tally: Tally) -> Array:
    """Whether a value is so much commoner than its neighbours that a rate of its own repays a parameter."""
    counts, padded = tally.counts, np.pad(tally.counts, 2)
    is_few_levels = len(counts) <= FEW_LEVELS and tally.is_repeated.sum() > 1
    if len(counts) < 3 or is_few_levels:
        return np.zeros(len(counts), dtype=bool)
    around = np.array([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]])
    neighbours = around.max(axis=0)
    # Small counts fall steeply, so at an end it is compared with what that fall leads up to.
    neighbours[[0, -1]] = np.maximum(neighbours[[0, -1]], counts[[1, -2]] ** 2 / counts[[2, -3]])
    common = (counts + 4 * neighbours) / 5
    gain = xlogy(counts, counts / common) + 4 * xlogy(neighbours, neighbours / common)
    return np.asarray((counts >= HEAP_RATIO * neighbours) & (gain > np.log(counts.sum())))


def _heap_from_gap(value: float, tally: Tally, rest: Tally) -> Heap | None:
    """The gap about a heap, if the rows expected in it explain the count, as where small ones show as 0."""
    count, place = tally.counts[tally.values == value].item(), rest.values.searchsorted(value)
    if not 1 < place < len(rest.values) - 1:
        return None
    densities = []
    for side in (slice(place - 1, None, -1), slice(place, None)):
        values, rows = rest.values[side], rest.counts[side][1:].cumsum()
        last = min(int(rows.searchsorted(count / 2)), len(rows) - 1)
        densities.append(rows[last] / abs(values[last + 1] - values[0]))
    width = rest.values[place] - rest.values[place - 1]
    return Heap(value, float(f"{width:.2g}")) if count < 2 * min(densities) * width else None


def _widened(value: float, tally: Tally, rest: Tally) -> Heap:
    """An interval about a heap that holds as many other rows as the heap has, or half of them."""
    share = min(tally.weights[tally.values == value].item() / rest.weights.sum(), 0.5)
    reach = np.quantile(abs(rest.values - value), share, weights=rest.weights, method="inverted_cdf")
    return Heap(value, float(f"{2 * reach:.2g}"))


def _tail(tally: Tally, end: int) -> Heap:
    """The mean and the spread of a normal tail beyond a limit, which continues the rows next to the limit."""
    values, weights = (column[:: 1 if end == 0 else -1] for column in (tally.values, tally.weights))
    below = weights.cumsum() / weights.sum()
    share = below[0]
    near = slice(1, np.clip(below.searchsorted(min(2 * share, 0.99 + share / 100)), 2, len(values) - 1))
    # The scale, negative at an upper limit, is that of a normal with those rows' share and mean distance.
    limit, edge = ndtri(share), ndtri(below[near][-1])
    expected = (normal_density(limit) - normal_density(edge)) / (below[near][-1] - share) - limit
    scale = float(f"{np.average(values[near] - values[0], weights=weights[near]) / expected:.2g}")
    hazard = normal_density(limit) / share
    variance = 1 - hazard * (limit + hazard)
    # A few censored cells belong to one cluster, which is narrower than the column.
    depth = min(max(2.4 * share, 0.5), 1) * scale * (limit + hazard)
    return Heap(float(values[0] - depth), float(abs(scale) * np.sqrt(12 * variance)))


def _intervals(tally: Tally) -> Finding:
    """Even steps where the values lie on a lattice and fill it, and otherwise a list of the repeated ones."""
    values, coverage, repeated = tally.values, tally.coverage, tally.only(tally.is_repeated)
    step = float(values[1] - values[0]) if len(values) == 2 else _step(values)
    offset = values[tally.counts.argmax()] / (step or 1) % 1
    lattice = Finding(
        step, float(step * offset) if 0.01 < offset < 0.99 else 0.0, step > 0 and coverage > 0.2
    )
    if len(values) == 2:
        return (
            attrs.evolve(lattice, is_discrete=True, values=tuple(values.tolist())) if coverage else Finding()
        )
    # Resampling the rows repeats measurements too, but not so often.
    is_listable = len(repeated.values) > 1 and tally.counts.mean() > 2.5
    if is_listable and coverage > (0.9 if step else 0.5):
        widths = interval_widths(repeated.values)
        if np.quantile(widths, 0.5, weights=repeated.counts, method="inverted_cdf") > 1.25 * step:
            return attrs.evolve(lattice, is_discrete=True, values=tuple(repeated.values.tolist()))
    return lattice


def _step(values: Array) -> float:
    """The spacing of a lattice that holds all the values, or 0."""
    gaps = np.diff(values)
    least = gaps[gaps < 1.1 * gaps.min()].mean()
    for step in (float(f"{least:.6g}"), *DECIMAL_STEPS[1.1 * least > DECIMAL_STEPS].tolist()):
        slack = (0.01 + PRECISION / 4 * abs(values[1:]) / step).clip(max=0.1)
        multiples = gaps / step
        if (abs(multiples - multiples.round()) < slack + PRECISION * multiples).all():
            short = float(f"{step:.2g}")
            return short if abs(short - step) < slack.min() * step / 10 else step
    return 0.0


def find_ends(
    survey: Survey, findings: dict[int, Finding], columns: dict[int, Column]
) -> tuple[Array, Array]:
    """Where each column's values other than point masses end (2, d), and whether rows lie at those ends.

    A column ends at 0 if it never crosses it, and at 1 or 100 if it runs up to there. One of counts or of
    listed values ends at its last value, if rows repeat that. Otherwise an end is infinite.
    """
    ranges, has_rows = np.array([survey.low, survey.high]), np.zeros((2, len(survey.low)), dtype=bool)
    for column, finding in findings.items():
        examined = columns[column]
        is_spike = np.isin(ranges[:, column], list(finding.spikes))
        ranges[is_spike, column] = examined.ends[is_spike]
        has_rows[:, column] = examined.has_rows & (
            abs(examined.ends - ranges[:, column]) <= finding.tolerance
        )
    low, high = ranges
    ends = np.array([np.where(low >= 0, 0, -np.inf), np.where(high <= 0, 0, np.inf)])
    for whole in (1, 100):
        ends[1, (low >= 0) & (high <= whole) & (high > 0.97 * whole)] = whole
    for column, finding in findings.items():
        if 0 in finding.spikes and low[column] > 0:  # or else draws cut off there would swell the point mass
            first_step = finding.origin or finding.step
            ends[0, column] = min(first_step, low[column]) or 10 ** np.floor(np.log10(low[column]))
        if finding.values or (finding.is_discrete and finding.step >= 1):
            ends[:, column] = np.where(has_rows[:, column], ranges[:, column], ends[:, column])
        has_rows[:, column] &= finding.is_discrete
        has_rows[:, column] |= np.isin(ranges[:, column], list(finding.heaps))
    return np.where(low == high, ranges, ends), has_rows & (ends == ranges)
