"""Gaussians conditioned on the observed cells of each row.

With precision matrix P, the missing cells m of a row have covariance C = inv(P[m, m]). So the work for a row
is cubic in its number of missing cells, not in d. Rows with one pattern share C, and rows that miss equally
many cells are handled in one call.
"""

from collections.abc import Iterator

import numpy as np

from zmixfw.arrays import Array, Arrays, slices
from zmixfw.compute.compiled import loops_for
from zmixfw.kernels.gaussian.moments import LOG_2PI

BATCH_VALUES = 2**17
UNFELT = 1e-13  # of a row's largest responsibility


class Conditional:
    """m kernels on n rows with NaN. `rounding` (d,) is the variance D of rounding in each column, or None.

    Attributes:
        deviations: (m, d, n), each row less each mean, with missing cells at their conditional expectation.
        log_peak: (m, n), the conditional log-density of the missing cells at that expectation.
        unobserved_penalty: (m, n), the part of tr(P D) that missing cells take away: tr(C (P D P)[m, m]).
    """

    def __init__(self, X: Array, means: Array, precisions: Array, rounding: Array | None = None) -> None:
        self.precisions, self.rounding = precisions, rounding
        self.rounding_curvatures = None if rounding is None else precisions * rounding @ precisions
        (m, d), n, gaps = means.shape, len(X), np.isnan(X.T)
        self.deviations = np.subtract(np.where(gaps, 0, X.T), means[:, :, None], out=np.empty((m, d, n)))
        self.deviations *= np.ascontiguousarray(~gaps, dtype=float)
        self.log_peak, self.unobserved_penalty = found = np.zeros((2, m, n))
        self.pulls = pulls = precisions @ self.deviations
        sizes = gaps.sum(axis=0)
        self.loops = loops_for(0 if _are_alike(gaps) else m * int(sizes @ sizes) // 4, "gap_loops")
        self.groups = [] if self.loops else list(_groups(gaps, m))
        self.by_size = list(_by_size(gaps, sizes)) if self.loops else []
        for rows, columns in self.by_size:
            self.loops.condition(*self._matrices(), rows, columns, pulls, self.deviations, found)
        if self.loops:
            self.log_peak = (self.log_peak - sizes * LOG_2PI) / 2
        for rows, patterns, row_patterns in self.groups:
            places, cells = _places(patterns, d), (slice(None), patterns.take(row_patterns, axis=1), rows)
            covariances, log_volumes = _invert(_blocks(precisions, places))
            guesses = np.einsum("ijmb,mjb->mib", covariances.take(row_patterns, axis=3), pulls[cells])
            self.deviations[cells] = -guesses
            self.log_peak[:, rows] = (log_volumes.take(row_patterns, axis=1) - len(patterns) * LOG_2PI) / 2
            if self.rounding_curvatures is not None:
                self.unobserved_penalty[:, rows] = np.einsum(
                    "ijmp,ijmp->mp", covariances, _blocks(self.rounding_curvatures, places)
                ).take(row_patterns, 1)

    def _matrices(self) -> tuple[Array, Array]:
        return np.ascontiguousarray(self.precisions), np.empty(
            (0, 0, 0)
        ) if self.rounding_curvatures is None else self.rounding_curvatures

    def distances(self) -> Array:
        """Squared Mahalanobis distances (m, n) of the observed cells."""
        distances: Array = np.einsum("mdn,mdn->mn", self.deviations, self.pulls)
        distances = np.where(distances < np.inf, distances.clip(0), np.inf)  # an overflow may give NaN
        return distances

    def moments(self, weights: Array, resp: Array) -> Arrays:
        """Rounding is counted as it differs from the D that a complete row adds."""
        (m, d, _), carried = self.deviations.shape, np.zeros_like(self.precisions)
        first, second = np.empty((m, d)), np.empty((m, d, d))
        is_felt = resp > UNFELT * resp.max(axis=0)
        for j, selector in enumerate(is_felt):
            rows = np.flatnonzero(selector)
            roots = np.sqrt(weights[j].take(rows))
            scaled = self.deviations[j].take(rows, axis=1) * roots
            first[j], second[j] = scaled @ roots, scaled @ scaled.T

        def scatter(values: Array, places: Array) -> Array:
            return np.bincount(places.ravel(), values.ravel(), second.size).reshape(second.shape)

        for rows, patterns, selector in self.groups:
            firsts = np.flatnonzero(np.diff(selector, prepend=-1))
            totals = np.add.reduceat(resp.take(rows, axis=1), firsts, axis=1)
            kernels, used = np.nonzero(totals)
            places = _places(patterns, d).take(used, axis=2) + kernels * d * d
            covariances = _invert(self.precisions.take(places))[0]
            terms = covariances * totals[kernels, used]
            if (
                self.rounding_curvatures is not None
            ):  # a guess at a missing cell moves with the rounding of the others
                scaled = (
                    covariances * np.add.reduceat(weights.take(rows, axis=1), firsts, axis=1)[kernels, used]
                )
                left, middle, right = (
                    np.ascontiguousarray(a.T)
                    for a in (scaled, self.rounding_curvatures.take(places), covariances)
                )
                terms += (left @ middle @ right).T
                carried += scatter(scaled, places)
            second += scatter(terms, places)
        lower = np.zeros((2, *second.shape))
        for rows, columns in self.by_size:
            kernels, places = map(np.ascontiguousarray, np.nonzero(is_felt.take(rows, axis=1)))
            shares = resp[kernels, rows[places]], weights[kernels, rows[places]]
            self.loops.add_covariances(*self._matrices(), columns, places, kernels, *shares, lower)
        if self.by_size:
            second, carried = np.array([second, carried]) + lower + np.tril(lower, -1).mT
        if self.rounding is not None:
            second -= 2 * carried @ self.precisions * self.rounding
        return {
            "count": weights.sum(axis=1),
            "first": first,
            "second": (second + second.mT) / 2,
        }


def _are_alike(gaps: Array) -> bool:
    """Whether rows have many gaps in few patterns, so that sharing their work beats compiled loops."""
    some = np.packbits(gaps[:, :128], axis=0).T
    return bool(gaps[:, :128].sum() > 8 * len(some) > 64 * len({row.tobytes() for row in some}))


def _by_size(gaps: Array, sizes: Array) -> Iterator[tuple[Array, Array]]:
    """For each number of gaps k: the rows (b,) that have so many, and their columns (b, k)."""
    order, counts = sizes.astype(np.int16).argsort(kind="stable"), np.bincount(sizes)
    columns, first, place = np.flatnonzero(gaps.T[order]) % len(gaps), 0, 0
    for size, count in enumerate(counts.tolist()):
        if size and count:
            yield order[first : first + count], columns[place : place + size * count].reshape(count, size)
        first, place = first + count, place + size * count


def _groups(gaps: Array, n_kernels: int) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of rows with k gaps: the rows (b,), their patterns' columns (k, p), and each row's pattern."""
    sizes = gaps.sum(axis=0, dtype=np.int16 if len(gaps) < 2**15 else int)
    order = np.lexsort((*np.packbits(gaps, axis=0), sizes))
    ordered = gaps.take(order, axis=1)
    is_new = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
    counts = np.bincount(sizes)
    for size, end in (
        (size, end) for size, end in enumerate(counts.cumsum().tolist()) if size and counts[size]
    ):
        for batch in slices(end - counts[size], end, max(BATCH_VALUES // (n_kernels * size**2), 1)):
            is_new[batch.start] = True
            columns = np.nonzero(ordered[:, batch].T[is_new[batch]])[1].reshape(-1, size).T
            yield order[batch], columns, is_new[batch].cumsum() - 1


def _places(patterns: Array, d: int) -> Array:
    """The flat places (k, k, p) of each pattern's block in a d × d matrix."""
    places: Array = patterns[:, None] * d + patterns
    return places


def _blocks(matrices: Array, places: Array) -> Array:
    """(k, k, m, p) from matrices (m, d, d)."""
    blocks: Array = matrices.take(places[:, :, None] + matrices[0].size * np.arange(len(matrices))[:, None])
    return blocks


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Invert positive definite matrices (k, k, ...) in place, and give their log-determinants.

    Gauss-Jordan steps over the whole batch beat one LAPACK call for each small matrix.
    """
    pivots, change = np.empty(matrices.shape[1:]), np.empty_like(matrices)
    for i in range(len(matrices)):
        pivots[i], column = matrices[i, i], matrices[:, i].copy()
        matrices[:, i], matrices[i, i], column[i] = 0, 1, 0
        matrices[i] /= pivots[i]
        matrices -= np.multiply(column[:, None], matrices[i], out=change)
    return matrices, np.log(pivots).sum(axis=0)
