"""Kernels that are products of flexible one-column densities."""

from collections.abc import Collection, Iterator
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from zmixfw.arrays import Array, Arrays, Index
from zmixfw.domains import Domains, Real
from zmixfw.kernels.base import Kernel, Resolved
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.splines import NO_SPLINES, LogLinear, Masses, Spline, Splines
from zmixfw.kernels.support import Support
from zmixfw.part import check_number
from zmixfw.survey import Survey

LOGITS = "log_densities"
MAX_KNOTS = 33
MAX_LEVELS = 12  # a column with no more values has a probability for each
MAX_ALL_KNOTS = 4096  # shared evenly among the columns
REPEATED = 0.9  # the share of the rows whose values must repeat, for a column to have a knot at each


class LogSpline(Kernel):
    """Independent columns, each with a log-density that is linear between knots: "log_densities" (M, L).

    The columns' knots lie side by side. A column whose values repeat has a knot at each, and any other has
    them at quantiles. Beyond the outer knots, all kernels fall off alike. Takes missing cells.

    Args:
        n_knots: The most knots at quantiles in a column. Default: twice the cube root of the rows, up to 33.
        prior_strength: Pseudo-rows in each kernel, spread as all the training rows are. Default: 10.
        tied: All kernels have the same densities, so the columns favour none. Default: False.
        knots, prior_shares: Set in `fit`: each column's knots, and the pseudo-rows' shares of them (L,).
        categorical, repeated: Set in `fit`: the columns that have a probability for each knot, and the others
            that have a knot at each value.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.random.default_rng(0).exponential(size=(5000, 1))
        >>> np.exp(Mixture(kernel=LogSpline()).fit(X).score_samples([[0.7], [2.3]])).round(1)
        array([0.5, 0.1])
    """

    n_knots: int | None = None
    prior_strength: float = 10.0
    tied: bool = False
    knots: Any = None
    prior_shares: Any = None
    categorical: tuple[int, ...] = ()
    repeated: tuple[int, ...] = ()

    allows_missing = True

    def validate(self) -> None:
        check_number("prior_strength", self.prior_strength, 0, above=True)
        if self.n_knots is not None:
            check_number("n_knots", self.n_knots, 2, whole=True)

    def describe(self) -> str:
        return "log-spline kernels"

    def domains(self) -> Domains:
        return {LOGITS: Real(tied=self.tied)}

    def supports(self, n_features: int) -> list[Support]:
        levels = Support(values="seen")
        return [levels if column in self.categorical else self.support for column in range(n_features)]

    def resolved(self, survey: Survey) -> Resolved:
        if self.knots is not None:
            return Resolved(self, {})
        tallies = enumerate(_tallies(survey))
        few = [c for c, (_, rows) in tallies if len(rows) <= MAX_LEVELS and rows.min(initial=2) > 1]
        return Resolved(self.replace(categorical=tuple(few)), {})

    def bind(self, survey: Survey, groups: Array) -> Self:
        if self.knots is not None:
            return self
        room = max(MAX_ALL_KNOTS // len(survey.names), 4)
        n_knots = self.n_knots or min(round(2 * survey.counts.sum() ** (1 / 3)), MAX_KNOTS, room)
        knots, repeated = [], []
        for column, (values, rows) in enumerate(_tallies(survey)):
            is_repeated = rows > 1
            if column in self.categorical:
                knots.append(values if len(values) else survey.low[[column]])
            elif 1 < is_repeated.sum() <= room and rows @ is_repeated > REPEATED * rows.sum():
                knots.append(values[is_repeated])
                repeated.append(column)
            else:
                knots.append(_quantile_knots(values, rows, n_knots, survey.low[column], survey.high[column]))
        bound = self.replace(knots=knots, repeated=tuple(repeated))
        splines = bound._splines()
        counts = splines.smoothed_counts(survey.X, survey.weights)
        return bound.replace(prior_shares=(counts / splines.by_knot(splines.by_column(counts)))[0])

    def _splines(self) -> Splines:
        return Splines([self._spline(column, np.asarray(knots)) for column, knots in enumerate(self.knots)])

    def _spline(self, column: int, knots: Array) -> Spline:
        if column in self.categorical:
            return Spline.of_levels(column, knots, is_ordered=len(knots) > 2)
        pieces, atoms = np.append(np.diff(knots), 0), np.zeros(len(knots))
        atoms[[0, -1]] = _tail_scales(knots)
        if column in self.repeated:  # each value has half of the piece on either side of it
            return Spline(column, knots, atoms + (pieces + np.roll(pieces, 1)) / 2, 0 * pieces, True)
        return Spline(column, knots, atoms, pieces, True)

    def log_linear(self) -> LogLinear:
        return NO_SPLINES if self.tied else LogLinear(self._splines(), lambda logits: {LOGITS: logits})

    def screens(self, survey: Survey) -> Array:
        return np.full(len(survey.names), not self.tied)  # or else point masses would tell kernels apart

    def embed(self, survey: Survey) -> Array:
        """Normal scores, since a kernel's shape may be anything."""
        if self.tied:
            return np.zeros((len(survey.X), 1))
        scores = np.zeros(survey.X.shape)
        for column, cells in enumerate(survey.X.T):
            observed = ~np.isnan(cells)
            places = np.unique(cells[observed], return_inverse=True)[1]
            masses = np.bincount(places, survey.weights[observed])
            scores[observed, column] = ndtri((masses.cumsum() - masses / 2) / masses.sum())[places]
        return scores.clip(-5, 5)

    def init(self, X: Array, resp: Array) -> Arrays:
        return self._fitted(self.statistics({}, X, resp)["counts"], None)

    def _fitted(self, counts: Array, logits: Array | None) -> Arrays:
        counts = counts + self._pseudo_counts
        if not self.tied:
            return {LOGITS: self._splines().fitted(counts, logits)}
        common = self._splines().fitted(
            counts.sum(axis=0, keepdims=True), None if logits is None else logits[:1]
        )
        return {LOGITS: common.repeat(len(counts), axis=0)}

    @property
    def _pseudo_counts(self) -> Array:
        return np.asarray(self.prior_strength * np.asarray(self.prior_shares))

    def evaluator(self, params: Arrays) -> Evaluator:
        return _LogSplinePass(self, params)

    def log_density(self, params: Arrays, X: Array) -> Array:
        return _LogSplinePass(self, params)(X, slice(None))[0].T

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return {"counts": (self._splines().terms(X).T @ resp).T}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return self._fitted(stats["counts"], params[LOGITS])

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        if self.tied:
            return {}
        splines, counts = self._splines(), stats["counts"]
        expected = splines.masses(params[LOGITS]).expected_terms
        return {LOGITS: counts - splines.by_knot(splines.by_column(counts)) * expected}

    def log_prior(self, params: Arrays) -> Array:
        return _LogSplinePass(self, params).log_prior()

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        n_kernels, n_knots = params[LOGITS].shape
        return 0 if LOGITS in frozen else int((1 if self.tied else n_kernels) * (n_knots - len(self.knots)))

    def check_shapes(self, params: Arrays) -> None:
        if self.knots is None or params[LOGITS].shape[1:] != (sum(map(len, self.knots)),):
            raise ValueError(f"LogSpline needs knots, and a column of {LOGITS} for each of them.")

    def _columns(self, params: Arrays) -> Iterator[tuple[Spline, Masses, Array]]:
        """Each column's spline, its masses, and the mean (L,) by which a cell lies beyond each knot."""
        for spline in self._splines().columns:
            first = sum(map(len, self.knots[: spline.column]))
            logits = params[LOGITS][:, first : first + len(spline.knots)]
            beyond = np.zeros(len(spline.knots))
            if spline.pieces.any():
                beyond[[0, -1]] = _tail_scales(spline.knots) * [-1, 1]
            yield spline, Splines([spline]).masses(logits), beyond

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        columns = []
        for spline, masses, beyond in self._columns(params):
            # With j added to kernel j's cumulative probabilities, one search serves all the kernels.
            cumulative = np.hstack([masses.atoms, masses.pieces]).cumsum(axis=1).clip(max=1)
            offsets = np.arange(len(cumulative))[:, None]
            picks = (cumulative + offsets).ravel().searchsorted(kernels + rng.random(len(kernels)), "right")
            is_piece, knot = np.divmod(picks % cumulative.shape[1], len(spline.knots))
            along = _truncated_exponential(masses.rises[kernels, knot], rng) * spline.pieces[knot]
            in_tail = beyond[knot] * rng.exponential(size=len(knot))
            columns.append(spline.knots[knot] + np.where(is_piece, along, in_tail))
        return np.column_stack(columns)

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        means = []
        for spline, masses, beyond in self._columns(params):
            in_pieces = masses.pieces * (spline.knots + masses.positions * spline.pieces)
            means.append(masses.atoms @ (spline.knots + beyond) + in_pieces.sum(axis=1))
        return np.asarray(resp @ np.column_stack(means))

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return self.sample(params, kernels, rng)


class _LogSplinePass(Evaluator):
    """Finds each block's terms once, for both the densities and the counts."""

    kernel: LogSpline

    def __init__(self, kernel: LogSpline, params: Arrays) -> None:
        self.kernel, self.params, self.splines = kernel, params, kernel._splines()
        self.logs = np.ascontiguousarray(self.splines.normalised(params[LOGITS]).T)
        self.block_rows = max(2**18 // (self.logs.shape[1] + 4 * len(kernel.knots)), 64)
        self.numeric = [column for column in range(len(kernel.knots)) if column not in kernel.categorical]
        knots = [np.asarray(kernel.knots[column]) for column in self.numeric]
        self.low, self.high = np.reshape([column[[0, -1]] for column in knots], (-1, 2)).T
        self.scales = np.reshape(list(map(_tail_scales, knots)), (-1, 2)).T

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        terms, cells = self.splines.terms(X), X[:, self.numeric]
        beyond = np.fmax(
            np.fmax((self.low - cells) / self.scales[0], (cells - self.high) / self.scales[1]), 0
        )
        # A fall that is common to all the kernels must not swamp their differences.
        densities = (terms @ self.logs[:, kernels]).T - beyond.sum(axis=1).clip(max=1e6)
        return np.ascontiguousarray(densities), lambda resp: {"counts": (terms.T @ resp.T).T}

    def log_prior(self) -> Array:
        return np.asarray(self.kernel._pseudo_counts @ self.logs)


def _tallies(survey: Survey) -> Iterator[tuple[Array, Array]]:
    """Each column's sorted distinct values, and the independent rows that have each."""
    for cells in survey.X.T:
        observed = ~np.isnan(cells)
        values, places = np.unique(cells[observed], return_inverse=True)
        yield values, np.bincount(places, survey.counts[observed], len(values))


def _quantile_knots(values: Array, rows: Array, n_knots: int, low: float, high: float) -> Array:
    """The range, and between it quantiles that are evenly spaced in normal scores."""
    if low == high:
        return np.asarray(low + 1e-3 * (abs(low) or 1) * np.array([-1, 1]))
    reach = -ndtri(min(4 / rows.sum(), 0.5)) if len(rows) else 0  # a few rows lie beyond the outer quantiles
    levels = ndtr(np.linspace(-1, 1, n_knots - 2) * min(reach, 3))
    places = np.unique(rows.cumsum().searchsorted(levels * rows.sum()))
    places = places[places < len(values) - 1]
    # For privacy, a knot moves off a value that only one row has, by an irrational share of the gap.
    inner = values[places] + (rows[places] < 2) * (values[places + 1] - values[places]) / np.pi
    return np.asarray(np.unique([low, *inner.clip(low, high), high]))


def _tail_scales(knots: Array) -> Array:
    """(2,), the means of the exponential tails beyond the ends."""
    return np.asarray(np.diff(knots)[[0, -1]] / 2)


def _truncated_exponential(rises: Array, rng: np.random.Generator) -> Array:
    """Draws from 0 to 1, whose log-densities rise by so much from one end to the other."""
    falls = -np.maximum(abs(rises), 1e-12)
    from_the_peak = np.log1p(rng.random(len(rises)) * np.expm1(falls)) / falls
    return np.asarray(np.where(rises > 0, 1 - from_the_peak, from_the_peak))
