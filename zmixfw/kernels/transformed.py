"""A family on monotone transforms of the columns."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import attrs
import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from zmixfw.arrays import Array, Arrays, Index, slices, take
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.kernels.wrapper import Wrapper
from zmixfw.survey import Finding, Survey, observed_mean

_TAIL = np.array([0.001, 0.004, 0.012])
LEVELS = np.sort(np.hstack([np.linspace(0, 1, 33), _TAIL, 1 - _TAIL]))
NODES, MASSES = np.polynomial.hermite_e.hermegauss(15)
FELT = 1e-3
PROBED_CELLS = 2**16


class Transformed(Wrapper):
    """Wraps a continuous family, which sees each column's normal scores, so that skew does no harm.

    The density has the Jacobian, and rows are drawn and filled in the columns' own units. The parameters are
    the family's, on the scale of the scores.

    Args:
        family: A name or an instance. Default: "full".
        knots: By column number, an array (2, any) of values and their scores, both increasing. The map is
            linear between them, and has their overall slope outside. Default: 39 quantiles of each column.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.exp(2 * np.random.default_rng(0).normal(size=(500, 1)))
        >>> bool(Mixture(kernel=Transformed()).fit(X).score(X) > Mixture().fit(X).score(X) + 1)
        True
    """

    knots: Any = None

    def validate(self) -> None:
        super().validate()
        for knots in map(np.asarray, (self.knots or {}).values()):
            if (
                knots.ndim != 2
                or len(knots) != 2
                or knots.shape[1] < 2
                or (knots[:, 1:] <= knots[:, :-1]).any()
            ):
                raise ValueError("knots must give each column two rows of increasing numbers.")

    @property
    def changes_units(self) -> bool:
        return True

    def in_words(self) -> str:
        return (
            f"{self.inner.in_words()} on {'normal scores' if self.knots is None else 'transformed columns'}"
        )

    def _shown(self, X: Array) -> Array:
        return _Map(self.knots or {})(X)[0]

    def _with_knots(self, survey: Survey) -> Self:
        if self.knots is not None:
            return self
        columns = np.flatnonzero((survey.n_levels == 0) & (survey.low < survey.high)).tolist()
        knots = dict(zip(columns, _normal_scores(survey.X.T[columns], survey.weights), strict=True))
        return self.replace(knots={column: own for column, own in knots.items() if own.shape[1] > 1})

    def _inner(self, survey: Survey) -> Survey:
        # A step becomes the distance that it spans about the middle of the scores.
        own, steps = self._with_knots(survey), survey.steps
        X = own._shown(survey.X)
        middles = own._unmapped(observed_mean(X, survey.weights[:, None]))[0]
        around = np.clip([middles - steps, middles, middles + steps], survey.low, survey.high)
        shown = own._shown(np.vstack([survey.low, survey.high, around]))
        spans = np.diff(shown[2:], axis=0).max(axis=0)
        findings = {column: Finding(float(spans[column])) for column in np.flatnonzero(steps).tolist()}
        return attrs.evolve(survey, X=X, low=shown[0], high=shown[1], findings=findings)

    def screens(self, survey: Survey) -> Array:
        return self.inner.screens(survey)

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        self.inner.check_data(survey, n_kernels)

    def bind(self, survey: Survey, groups: Array) -> Self:
        return Wrapper.bind(self._with_knots(survey), survey, groups)

    def evaluator(self, params: Arrays) -> Evaluator:
        return _TransformedPass(self, params)

    def log_density(self, params: Arrays, X: Array) -> Array:
        scores, log_slopes = _Map(self.knots or {})(X)
        densities: Array = self.inner.log_density(params, scores) + log_slopes[:, None]
        return densities

    def _unmapped(self, scores: Array) -> Array:
        return _Map({column: np.asarray(own)[::-1] for column, own in (self.knots or {}).items()})(scores)[0]

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        return self._unmapped(self.inner.sample(params, kernels, rng))

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        """The mean of a mapped cell is not its mapped mean, so it is integrated, kernel by kernel."""
        scores = self._shown(X)
        gaps = np.isnan(X) & np.isin(np.arange(X.shape[1]), list(self.knots or {}))
        shares = np.where(resp >= FELT * resp.max(axis=1, keepdims=True), resp, 0)
        kernels, rows = np.nonzero(shares.T * gaps.any(axis=1))
        means, deviations = np.empty((2, len(rows), X.shape[1]))
        for j in np.unique(kernels):
            own = slice(*kernels.searchsorted([j, j + 1]))
            means[own], deviations[own] = self._moments(take(params, slice(j, j + 1)), scores[rows[own]])
        nodes = zip(NODES, MASSES / MASSES.sum(), strict=True)
        cells = sum(mass * self._unmapped(means + node * deviations) for node, mass in nodes)
        mix = csr_array((shares[rows, kernels], (rows, np.arange(len(rows)))), (len(X), len(rows)))
        return np.where(
            gaps, mix @ cells / shares.sum(axis=1)[:, None], self.inner.impute(params, scores, resp)
        )

    def _moments(self, params: Arrays, scores: Array) -> tuple[Array, Array]:
        """Under one kernel, each missing score's mean, and the deviation that the density's bend implies."""
        means, bends = self.inner.impute(params, scores, np.ones((len(scores), 1))), np.zeros(scores.shape)
        evaluator, (rows, columns) = evaluator_for(self.inner, params), np.nonzero(np.isnan(scores))
        for some in slices(0, len(rows), max(PROBED_CELLS // scores.shape[1], 1)):
            at, probes = (rows[some], columns[some]), np.asfortranarray(scores[rows[some]])
            for offset, factor in ((-1, -1), (0, 2), (1, -1)):
                probes[np.arange(len(probes)), at[1]] = means[at] + offset
                bends[at] += factor * evaluator(probes, slice(None))[0][0]
        return means, np.where(bends > 0, bends, np.inf) ** -0.5

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return self._unmapped(self.inner.draw_missing(params, self._shown(X), kernels, rng))


def _normal_scores(columns: Array, weights: Array) -> Iterator[Array]:
    """Knots at mid-ranks, so that a heap of equal values at one end is not sent far into the tail."""
    values = np.take_along_axis(columns, order := columns.argsort(axis=1), axis=1)
    above = (masses := weights[order] * ~np.isnan(values)).cumsum(axis=1)
    changes = np.diff(values, axis=1, prepend=np.nan, append=np.nan) != 0
    before = np.maximum.accumulate(np.where(changes[:, :-1], above - masses, 0), axis=1)
    after = np.minimum.accumulate(np.where(changes[:, 1:], above, np.inf)[:, ::-1], axis=1)[:, ::-1]
    levels = ((before + after) / 2 / above[:, -1:].clip(1e-300)).round(12).clip(1e-9, 1 - 1e-9)
    for own, ranks, count in zip(values, levels, (~np.isnan(values)).sum(axis=1).tolist(), strict=True):
        kept = np.minimum(ranks[:count].searchsorted(LEVELS), count - 1)
        kept = kept[np.append(count > 0, ranks[kept[1:]] > ranks[kept[:-1]])]
        yield np.array([own[kept], ndtri(ranks[kept])])


class _Map:
    """Piecewise linear maps of some columns, with the pieces of all of them in one table."""

    def __init__(self, knots: Mapping[int, Any]) -> None:
        self.columns, self.knots = list(knots), [np.asarray(own, dtype=float) for own in knots.values()]
        sizes, table = (
            np.array([own.shape[1] for own in self.knots], dtype=int),
            np.hstack([np.empty((2, 0)), *self.knots]),
        )
        firsts = sizes.cumsum() - sizes
        self.starts, own = firsts + np.arange(len(sizes)), np.arange(len(sizes)).repeat(sizes + 1)
        places, first, size = np.arange(len(own)) - self.starts[own], firsts[own], sizes[own]
        is_outer = (places == 0) | (places == size)
        rise = (
            table[:, first + np.where(is_outer, size - 1, places)]
            - table[:, first + np.where(is_outer, 0, places - 1)]
        )
        # Measuring from a piece's inner end keeps a very long one accurate.
        self.sources, self.targets = table[:, first + places - (places > size // 2)]
        self.slopes = rise[1] / rise[0]

    def __call__(self, X: Array) -> tuple[Array, Array]:
        """The mapped rows, and the log Jacobian (n,) of their observed cells."""
        mapped = np.array(X.T, dtype=float, order="C")
        cells = mapped[self.columns]
        pieces = np.empty(cells.shape, dtype=np.intp)
        for place, knots in enumerate(self.knots):
            pieces[place] = knots[0].searchsorted(cells[place])
        pieces += self.starts[:, None]
        log_slopes = np.log(self.slopes).take(pieces).sum(axis=0, where=~np.isnan(cells))
        mapped[self.columns] = (cells - self.sources.take(pieces)) * self.slopes.take(
            pieces
        ) + self.targets.take(pieces)
        return mapped.T, log_slopes


class _TransformedPass(Evaluator):
    def __init__(self, kernel: Transformed, params: Arrays) -> None:
        self.map, self.inner = _Map(kernel.knots or {}), evaluator_for(kernel.inner, params)
        self.block_rows = self.inner.block_rows

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        scores, log_slopes = self.map(X)
        densities, summarise = self.inner(scores, kernels)
        densities += log_slopes
        return densities, summarise

    def finish(self, sums: Arrays) -> Arrays:
        return self.inner.finish(sums)

    def log_prior(self) -> Array:
        return self.inner.log_prior()
