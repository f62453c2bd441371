"""The hypothesis that a far cell is wild, as a term of the likelihood.

In kernel j, a cell of column c is wild with the odds ε_j ω_c. It then says nothing of its row, and has a
fixed heavy-tailed density g, which is 0 up to the column's fences and rises from there. A row's density is
the sum over its readings: the sets of its cells beyond the fences that might be wild. Where far cells come
together, one more reading is that the whole row is scattered evenly over the columns' ranges.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import attrs
import numpy as np
from scipy.special import gammainc, gammaincinv

from zmixfw.arrays import Array, Arrays, Index, normalise, slices
from zmixfw.domains import Domains, Positive
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.factors import Factorisation
from zmixfw.kernels.fences import find_fences
from zmixfw.kernels.product import Product
from zmixfw.kernels.support import Support
from zmixfw.kernels.uniform import Uniform
from zmixfw.survey import Survey

WILD = "wild"
PSEUDO_CELLS = 0.25  # wild ones, which shrink each kernel's odds to those of the whole table
BACKGROUND_REACH = 30
SUMMED_CELLS = 3  # in a row with more far cells, the furthest are wild together or not at all


class Readings(NamedTuple):
    """Each row as it is, and then its other readings, with NaN for their wild cells.

    `rows` gives each reading's row, `n_wild` its number of wild cells, and `log_terms` their log ω g.
    """

    X: Array
    rows: Array
    n_wild: Array
    log_terms: Array


class Contaminated(Product):
    """A `Product` in which cells may be wild. Estimators use it themselves where the rows support that.

    It has the product's parameters, and "wild" (M,): each kernel's odds of a wild cell in an average column.

    Args:
        parts, rest: As in `Product`. The families must take missing cells.
        fences: (2, d), beyond which a cell may be wild. Default: at a gap in a column's tail, or its range.
        scales, shares, ranges: Set in `fit`: each column's spread (d,), the share of its cells beyond each
            fence (2, d), and its range (2, d), to which draws keep.
        scattered: Set in `fit`: the share of the rows that have several cells beyond the fences.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.append(np.linspace(-1, 1, 99), 9999)[:, None]
        >>> abs(Mixture(kernel=Contaminated()).fit(X).model_.params["means"]).round(3)
        array([[0.]])
    """

    fences: Any = None
    scales: Any = None
    shares: Any = None
    ranges: Any = None
    scattered: float = 0.0

    def validate(self) -> None:
        super().validate()
        if not self.tags.allows_missing:
            raise ValueError("Contaminated needs families that take missing cells.")

    def uncontaminated(self) -> Kernel:
        """The bound family without the hypothesis."""
        return self.parts[0][0] if len(self.parts) == 1 else Product(parts=self.parts, rest=None)

    def fenced(self, survey: Survey, columns: Array | None = None) -> Self:
        """With fences in the given `columns` (d,), unless it has some."""
        if self.shares is not None:
            return self
        if columns is None:
            supports = self.resolved(survey).kernel.supports(len(survey.names))
            columns = np.array([support == Support() for support in supports])
        fences, scales = find_fences(survey, columns)
        fences = fences if self.fences is None else np.array(self.fences, dtype=float)
        is_beyond = np.array([np.less(survey.X, fences[0]), np.greater(survey.X, fences[1])])
        shares = survey.weights @ is_beyond / survey.weights.sum()
        scattered = float(np.average(is_beyond.sum(axis=(0, 2)) > 1, weights=survey.weights))
        ranges = np.array([survey.low, survey.high])
        is_crossed = np.array([ranges[0] < fences[0], ranges[1] > fences[1]])
        shares = np.maximum(shares, is_crossed / survey.totals.sum())
        return self.replace(fences=fences, scales=scales, shares=shares, ranges=ranges, scattered=scattered)

    @property
    def _odds_factors(self) -> Array:
        """(2, d): ω for each side, which follows the shares but is never 0."""
        is_fenced = np.isfinite(self.fences)
        smoothed = is_fenced * (self.shares + (self.shares.sum() or 1) / max(is_fenced.sum(), 1))
        return np.asarray(smoothed * is_fenced.any(axis=0).sum() / (smoothed.sum() or 1))

    @property
    def usual_odds(self) -> float:
        return float(max(self.shares.sum() / max(np.isfinite(self.fences).any(axis=0).sum(), 1), 1e-9))

    def _distances(self, X: Array) -> Array:
        """(n, d): how far each cell lies beyond a fence, in its column's scale. Otherwise 0."""
        return np.asarray(np.fmax(np.fmax(self.fences[0] - X, X - self.fences[1]), 0) / self.scales)

    def readings(self, X: Array) -> Readings:
        found = [Readings(X, np.arange(len(X)), np.zeros(len(X)), np.zeros(len(X)))]
        sizes = (np.less(X, self.fences[0]) | np.greater(X, self.fences[1])).sum(axis=1)
        for size in np.unique(sizes[sizes > 0]).tolist():
            rows = np.flatnonzero(sizes == size)
            distances = self._distances(X[rows])
            columns = distances.argsort(axis=1)[:, -size:]
            sides = np.greater(X[rows[:, None], columns], self.fences[1, columns]).astype(int)
            # log(1 + distance) has a gamma distribution of shape 2 and scale 2.
            logs = np.log1p(np.take_along_axis(distances, columns, axis=1))
            log_terms = (
                np.log(logs / 4 * self._odds_factors[sides, columns] / self.scales[columns]) - 1.5 * logs
            )
            for is_wild in _subsets(size):
                cells = np.array(X[rows], dtype=float)
                np.put_along_axis(cells, columns[:, is_wild], np.nan, axis=1)
                n_wild = np.full(len(rows), is_wild.sum())
                found.append(Readings(cells, rows, n_wild, log_terms[:, is_wild].sum(axis=1)))
        if self.scattered and len(rows := np.flatnonzero(sizes)):
            cells = np.where(np.isfinite(self.fences).any(axis=0), np.nan, X[rows])
            found.append(Readings(cells, rows, np.ones(len(rows)), self._log_scatter(X[rows])))
        return found[0] if len(found) == 1 else Readings(*map(np.concatenate, zip(*found, strict=True)))

    def _log_scatter(self, X: Array) -> Array:
        """(n,), for rows with a far cell: flat over the ranges, and rising from 0 at the fences."""
        columns = np.isfinite(self.fences).any(axis=0)
        flat = Uniform().log_density({"bounds": self.ranges[None, :, columns]}, X[:, columns])[:, 0]
        rise = np.log(-np.expm1(-self._distances(X).max(axis=1)))
        return np.asarray(flat + rise + np.log(self.scattered / self.usual_odds))

    def exposures(self) -> Array:
        """(d + 1,): ω for each column, and last for a whole row."""
        return np.append(self._odds_factors.sum(axis=0), self.scattered / self.usual_odds)

    def domains(self) -> Domains:
        return {**super().domains(), WILD: Positive()}

    def embed(self, survey: Survey) -> Array:
        fenced = self.fenced(survey)
        inner = survey.X.clip(*fenced.fences)
        squashed = 2 * fenced.scales * np.log1p(np.log1p(fenced._distances(survey.X)))
        return super().embed(attrs.evolve(survey, X=inner + np.sign(survey.X - inner) * squashed))

    def reach(self) -> Array:
        """(2, d), the part of the ranges that is near enough to the fences for a background to cover."""
        margins = BACKGROUND_REACH * (self.fences[1] - self.fences[0])
        return np.asarray(self.ranges.clip(self.fences[0] - margins, self.fences[1] + margins))

    def bind(self, survey: Survey, groups: Array) -> Self:
        fenced = self.fenced(survey)
        low, high = fenced.reach()
        inner = attrs.evolve(
            survey, X=np.where(fenced._distances(survey.X) > 0, np.nan, survey.X), low=low, high=high
        )
        return Product.bind(fenced, inner, groups)

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        return super().solver(frozen)  # this `update` is safe with any of them frozen

    def evaluator(self, params: Arrays) -> Evaluator:
        return _ContaminatedPass(self, params)

    def init(self, X: Array, resp: Array) -> Arrays:
        """A kernel starts without its far cells, unless its rows are more than two, and mostly far alike."""
        is_far = self._distances(X) > 0
        far = np.flatnonzero(is_far.any(axis=1))
        masses = resp[far].sum(axis=0)
        are_several = masses**2 > 2.5 * (resp[far] ** 2).sum(axis=0)
        # Rows that are each far in another column are no cluster.
        in_one_column = (is_far[far].T @ resp[far]).max(axis=0, initial=0)
        keeps = are_several & (masses > resp.sum(axis=0) / 2) & (in_one_column > masses / 3)
        both = np.vstack([resp, resp[far] * keeps])
        both[far] *= ~keeps
        stats = {WILD: is_far.sum(axis=1) @ resp * ~keeps, "cells": resp.T @ _observed(X)}
        odds = self._updated_odds(np.zeros(resp.shape[1]), stats)
        return {**super().init(np.vstack([np.where(is_far, np.nan, X), X[far]]), both), WILD: odds}

    def log_density(self, params: Arrays, X: Array) -> Array:
        evaluate = _ContaminatedPass(self, params)
        return np.hstack(
            [evaluate(X[rows], slice(None))[0] for rows in slices(0, len(X), evaluate.block_rows)]
        ).T

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        evaluate = _ContaminatedPass(self, params)
        return evaluate.finish(evaluate(X, slice(None))[1](resp.T))

    def _updated_odds(self, odds: Array, stats: Arrays) -> Array:
        """The peak of a tangent bound on Q, since log(1 + ε ω) is concave."""
        odds_factors = self.exposures()
        exposure = (stats["cells"] * odds_factors / (1 + np.outer(odds, odds_factors))).sum(axis=1)
        return np.asarray((stats[WILD] + PSEUDO_CELLS) / (exposure + PSEUDO_CELLS / self.usual_odds))

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return {**super().update(params, stats), WILD: self._updated_odds(params[WILD], stats)}

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        return {**stats, **super().carry(stats, old, new)}

    def odds_prior(self, params: Arrays) -> Array:
        ratios = params[WILD] / self.usual_odds
        return np.asarray(PSEUDO_CELLS * (np.log(ratios) - ratios + 1))

    def log_prior(self, params: Arrays) -> Array:
        return np.asarray(super().log_prior(params) + self.odds_prior(params))

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        return super().n_parameters(params, frozen) + len(params[WILD]) * (WILD not in frozen)

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        rows, odds_factors = super().sample(params, kernels, rng), self._odds_factors
        odds = params[WILD][kernels, None]
        turns = rng.random(rows.shape) * (1 + odds * odds_factors.sum(axis=0)) / odds
        for side, column in np.argwhere(self.shares):
            is_wild = (turns[:, column] - side * odds_factors[0, column]) // odds_factors[side, column] == 0
            fence, scale = self.fences[side, column], self.scales[column]
            room = gammainc(2, np.log1p(abs(self.ranges[side, column] - fence) / scale) / 2)
            distances = np.expm1(2 * gammaincinv(2, room * rng.random(is_wild.sum())))
            rows[is_wild, column] = fence + (2 * side - 1) * scale * distances
        return rows

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        readings = self.readings(X)
        joint = resp[readings.rows] * _ContaminatedPass(self, params).weighed(readings, slice(None))[1].T
        guesses = super().impute(params, readings.X, normalise(joint, 1, resp[readings.rows]))
        expected = np.where(np.isnan(X), guesses[: len(X)] * joint[: len(X)].sum(axis=1, keepdims=True), 0)
        others = slice(len(X), None)
        np.add.at(expected, readings.rows[others], guesses[others] * joint[others].sum(axis=1, keepdims=True))
        return np.where(np.bincount(readings.rows)[:, None] > 1, expected, guesses[: len(X)])

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        readings = self.readings(X)
        posteriors = _ContaminatedPass(self, params).weighed(readings, slice(None))[1]
        keys = posteriors[kernels[readings.rows], np.arange(len(readings.rows))]
        order = np.lexsort((-keys / rng.exponential(size=len(keys)), readings.rows))
        drawn = order[readings.rows[order].searchsorted(np.arange(len(X)))]
        return super().draw_missing(params, readings.X[drawn], kernels, rng)


def _observed(X: Array) -> Array:
    """(n, d + 1): 1 for each cell that is not missing, and for the row."""
    observed = np.ones((len(X), X.shape[1] + 1), order="F")
    np.equal(X, X, out=observed[:, :-1])
    return observed


@cache
def _subsets(size: int) -> Array:
    """Which of a row's far cells, from the nearest to the furthest, are wild in each reading."""
    free = min(size, SUMMED_CELLS)
    subsets = np.ones((2**free, size), dtype=bool)
    subsets[:, :free] = list(np.ndindex(*[2] * free))
    return np.asarray(subsets[subsets.any(axis=1)])


class _ContaminatedPass(Evaluator):
    kernel: Contaminated

    def __init__(self, kernel: Contaminated, params: Arrays) -> None:
        self.kernel, self.params, self.product = kernel, params, Product.evaluator(kernel, params)
        self.block_rows = self.product.block_rows
        self.log_normalisers = np.log1p(np.outer(params[WILD], kernel.exposures()))

    def weighed(self, readings: Readings, kernels: Index) -> tuple[Array, Array, Summarise]:
        """Each row's log-density (m, n) before it is normalised, and each reading's posterior (m, r)."""
        densities, summarise = self.product(np.asfortranarray(readings.X), kernels)
        n_rows, posteriors = np.count_nonzero(readings.n_wild == 0), np.ones(densities.shape)
        if n_rows == len(readings.rows):
            return densities, posteriors, summarise
        far = np.append(np.unique(readings.rows[n_rows:]), np.arange(n_rows, len(readings.rows)))
        terms = np.outer(np.log(self.params[WILD][kernels]), readings.n_wild[far]) + readings.log_terms[far]
        densities[:, far] = np.fmax(densities[:, far] + terms, -1e300)  # a far cell's square may overflow
        totals = np.array(densities[:, :n_rows], order="C")
        np.logaddexp.at(totals.T, readings.rows[n_rows:], densities[:, n_rows:].T)
        posteriors[:, far] = np.exp(densities[:, far] - totals[:, readings.rows[far]])
        return totals, posteriors, summarise

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        readings, observed = self.kernel.readings(X), _observed(X)
        densities, posteriors, summarise = self.weighed(readings, kernels)
        densities -= self.log_normalisers[kernels] @ observed.T

        def sums(resp: Array) -> Arrays:
            by_reading = resp.take(readings.rows, axis=1) * posteriors
            return {**summarise(by_reading), WILD: by_reading @ readings.n_wild, "cells": resp @ observed}

        return densities, sums

    @property
    def single_error(self) -> float | None:
        return self.product.single_error

    def factorisation(self) -> Factorisation | None:
        if (product := self.product.factorisation()) is None:
            return None

        def joined(sums: Sequence[Arrays], counts: Array) -> Arrays:
            cells = np.outer(counts, np.ones(self.log_normalisers.shape[1]))
            return {**product.joined(sums, counts), WILD: 0 * counts, "cells": cells}

        constants = product.constants - self.log_normalisers.sum(axis=1)
        return Factorisation(product.factors, constants, self.kernel.fences, joined)

    def finish(self, sums: Arrays) -> Arrays:
        return {**self.product.finish(sums), WILD: sums[WILD], "cells": sums["cells"]}

    def log_prior(self) -> Array:
        return np.asarray(self.product.log_prior() + self.kernel.odds_prior(self.params))
