"""Integrate a density over any support, by importance sampling from a proposal that adapts to it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from zmixfw.arrays import Array
from zmixfw.kernels.support import Support, grouped

N_POINTS = 2**14
TRIAL_POINTS = 2**11
ROUNDS = 12
TAILS = 4  # the proposal's degrees of freedom
RADIUS = stats.lognorm(0.2)  # a point on a sphere gets a made-up radius, and so ordinary coordinates
MIN_EFFECTIVE = 200


class Integral(NamedTuple):
    """Points (n, d) with their shares (n,) of the integral, and its logarithm."""

    points: Array
    shares: Array
    log_total: float

    @property
    def is_reliable(self) -> bool:
        return bool(np.isfinite(self.log_total) and 1 / (self.shares**2).sum() > MIN_EFFECTIVE)

    @property
    def total(self) -> float:
        return float(np.exp(min(self.log_total, 700)))

    @property
    def margin(self) -> float:
        """A bound on the relative error of the total, or on that of a mean in units of the deviation."""
        return float(0.01 + 4 * np.sqrt((self.shares**2).sum() - 1 / N_POINTS + 1e-12))

    @property
    def is_one(self) -> bool:
        return self.is_reliable and abs(self.log_total) <= self.margin


class _Axis(NamedTuple):
    """A column's interval. A whole number, or a level's place, stands for the unit interval about it."""

    column: int
    low: float
    high: float
    is_whole: bool
    levels: Array | None

    def free(self, cells: Array, rng: np.random.Generator) -> Array:
        cells = cells if self.levels is None else self.levels.searchsorted(cells)
        cells = cells + rng.uniform(-0.4, 0.4, len(cells)) * self.is_whole
        if np.isinf([self.low, self.high]).all():
            return cells
        gaps = np.clip([cells - self.low, self.high - cells], 1e-9, None)
        return np.asarray(np.array([1, -1]) @ np.log(np.where(np.isinf(gaps), 1, gaps)))

    def cells(self, free: Array) -> tuple[Array, Array]:
        """The cells, and the log of their volumes."""
        low, high = self.low, self.high
        if np.isfinite([low, high]).all():
            cells = low + (high - low) * special.expit(free)
            volumes = np.log(high - low) + special.log_expit(free) + special.log_expit(-free)
        elif np.isinf([low, high]).all():
            cells, volumes = free, np.zeros(len(free))
        else:
            volumes = free if np.isfinite(low) else -free
            cells = low + np.exp(volumes) if np.isfinite(low) else high - np.exp(volumes)
        volumes = np.where((cells > low) & (cells < high) & (abs(cells) < 1e15), volumes, -np.inf)
        cells = cells.round() if self.is_whole else cells
        return cells if self.levels is None else self.levels.take(cells.astype(int), mode="clip"), volumes


class _Space:
    """Free coordinates for the columns that are not given."""

    def __init__(self, supports: Sequence[Support], X: Array) -> None:
        self.axes: list[_Axis] = []
        self.spheres: list[tuple[float, list[int]]] = []
        self.totals: list[tuple[Support, int, list[int]]] = []
        for support, columns in grouped(supports):
            if support.norm:
                self.spheres.append((support.norm, columns))
            elif support.total is not None:
                last = columns.pop(int(np.nanmean(X[:, columns], axis=0).argmax()))
                self.totals.append((support, last, columns))
            for column in () if support.values == "given" else columns:
                self.axes.append(_axis(column, Support() if support.norm else support, X[:, column]))

    def free(self, X: Array, rng: np.random.Generator) -> Array:
        X = X.copy()
        for norm, columns in self.spheres:
            X[:, columns] *= RADIUS.ppf(rng.random((len(X), 1))) / norm
        return np.array([axis.free(X[:, axis.column], rng) for axis in self.axes]).reshape(-1, len(X)).T

    def rows(self, free: Array, given: Array) -> tuple[Array, Array]:
        X, volumes = given.copy(), np.zeros(len(free))
        for axis, coordinates in zip(self.axes, free.T, strict=True):
            X[:, axis.column], volume = axis.cells(coordinates)
            volumes += volume
        for norm, columns in self.spheres:
            radii = np.linalg.norm(X[:, columns], axis=1)
            X[:, columns] *= norm / radii[:, None]
            volumes += RADIUS.logpdf(radii) + (len(columns) - 1) * np.log(norm / radii)
        for support, last, others in self.totals:
            total = given[:, [last, *others]].sum(axis=1) if support.total == "given" else support.total
            X[:, last] = np.asarray(total) - X[:, others].sum(axis=1)
            volumes[support.excludes(X[:, last])] = -np.inf
        return X, volumes


def _axis(column: int, support: Support, cells: Array) -> _Axis:
    if support.values == "seen":
        levels = np.unique(cells[~np.isnan(cells)])
        return _Axis(column, -0.5, len(levels) - 0.5, True, levels)
    margin = (support.values == "whole") * (-0.5 if support.open else 0.5)
    return _Axis(column, support.low - margin, support.high + margin, bool(margin), None)


@cache
def _standard_draws(width: int) -> tuple[Array, Array]:
    """Evenly spread draws from a multivariate t, with their log-densities."""
    uniform = stats.qmc.Sobol(width + 1, seed=0).random(N_POINTS).clip(1e-12, 1 - 1e-12)
    draws = special.ndtri(uniform[:, 1:]) * np.sqrt(TAILS / stats.chi2.ppf(uniform[:, :1], TAILS))
    return draws, stats.multivariate_t(np.zeros(width), df=TAILS).logpdf(draws) if width else np.zeros(
        N_POINTS
    )


def integrate(
    log_density: Callable[[Array], Array], supports: Sequence[Support], X: Array, near: Array, given: Array
) -> Integral:
    """Over the `supports` of the rows X, starting from the rows `near`. Given cells come from `given`."""
    space, rng = _Space(supports, X), np.random.default_rng(0)
    near = np.where(np.isnan(near), np.nanmedian(X, axis=0), near)
    free, given = space.free(near, rng), given[rng.integers(len(given), size=N_POINTS)]
    shares, (draws, log_proposal) = np.full(len(free), 1 / len(free)), _standard_draws(free.shape[1])
    size = TRIAL_POINTS
    for turn in range(ROUNDS):
        centred = free - (centre := shares @ free)
        spread = (shares * centred.T) @ centred
        root = np.linalg.cholesky(spread + np.diag(1e-4 * spread.diagonal() + 1e-24 * (1 + centre**2)))
        free = centre + draws[:size] @ root.T
        with np.errstate(all="ignore"):
            points, terms = space.rows(free, given[:size])
            inside = np.isfinite(terms)
            terms[inside] += log_density(points[inside])
            terms += np.log(root.diagonal()).sum() - log_proposal[:size] - np.log(size)
        terms[~np.isfinite(terms)] = -np.inf
        if np.isinf(terms).all():
            return Integral(points, np.full(size, 1 / size), -np.inf)
        if size == N_POINTS:
            break
        # Flattened weights move the proposal by as much as these points can tell.
        power = 1.0
        while ((shares := special.softmax(power * terms)) ** 2).sum() > 8 / np.isfinite(terms).sum():
            power /= 2
        size = N_POINTS if (power == 1 and turn) or turn == ROUNDS - 2 else size
    kept = np.isfinite(terms)
    return Integral(points[kept], special.softmax(terms[kept]), float(special.logsumexp(terms)))
