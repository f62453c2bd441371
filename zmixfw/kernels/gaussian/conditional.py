"""Gaussians conditioned on the observed cells of each row.

With precision matrix P, the missing cells m of a row have covariance C = inv(P[m, m]). So the work for a row
is cubic in its number of missing cells, not in d. Rows with one pattern share C, and rows that miss equally
many cells are handled in one call.
"""

from collections.abc import Iterator

import numpy as np

from zmixfw.arrays import Array, Arrays, slices
from zmixfw.kernels.gaussian.moments import LOG_2PI

BATCH_VALUES = 2**17


class Conditional:
    """m kernels on n rows with NaN. `rounding` (d,) is the variance D of rounding in each column, or None.

    Attributes:
        deviations: (m, d, n), each row less each mean, with missing cells at their conditional expectation.
        log_peak: (m, n), the conditional log-density of the missing cells at that expectation.
        spared: (m, n), the part of tr(P D) that falls away with the missing cells: tr(C (P D P)[m, m]).
    """

    def __init__(
        self, X: Array, means: Array, precisions: Array, whiteners: Array, rounding: Array | None = None
    ) -> None:
        self.precisions, self.whiteners, self.rounding = precisions, whiteners, rounding
        self.blurs = None if rounding is None else precisions * rounding @ precisions
        (m, d), n, gaps = means.shape, len(X), np.isnan(X.T)
        self.deviations = np.ascontiguousarray(X.T - means[:, :, None])
        np.copyto(self.deviations, 0, where=gaps)
        self.log_peak, self.spared = np.zeros((2, m, n))
        self.groups = list(_groups(gaps, m))
        pulls = precisions @ self.deviations
        for rows, patterns, own in self.groups:
            places, cells = _places(patterns, d), (slice(None), patterns.take(own, axis=1), rows)
            covariances, log_volumes = _invert(_blocks(precisions, places))
            guesses = np.einsum("ijmb,mjb->mib", covariances.take(own, axis=3), pulls[cells])
            self.deviations[cells] = -guesses
            self.log_peak[:, rows] = (log_volumes.take(own, axis=1) - len(patterns) * LOG_2PI) / 2
            if self.blurs is not None:
                self.spared[:, rows] = np.einsum(
                    "ijmp,ijmp->mp", covariances, _blocks(self.blurs, places)
                ).take(own, 1)

    def distances(self) -> Array:
        """Squared Mahalanobis distances (m, n) of the observed cells."""
        white = self.whiteners @ self.deviations
        distances: Array = np.einsum("mdn,mdn->mn", white, white)
        return distances

    def moments(self, weights: Array, resp: Array) -> Arrays:
        """Rounding is counted as it differs from the D that a complete row adds."""
        weighted, d = self.deviations * weights[:, None], self.deviations.shape[1]
        second, carried = weighted @ self.deviations.mT, np.zeros_like(self.precisions)

        def scatter(values: Array, places: Array) -> Array:
            return np.bincount(places.ravel(), values.ravel(), second.size).reshape(second.shape)

        for rows, patterns, own in self.groups:
            firsts = np.flatnonzero(np.diff(own, prepend=-1))
            totals = np.add.reduceat(resp.take(rows, axis=1), firsts, axis=1)
            kernels, used = np.nonzero(totals)
            places = _places(patterns, d).take(used, axis=2) + kernels * d * d
            covariances = _invert(self.precisions.take(places))[0]
            terms = covariances * totals[kernels, used]
            if self.blurs is not None:  # a guess at a missing cell moves with the rounding of the others
                scaled = (
                    covariances * np.add.reduceat(weights.take(rows, axis=1), firsts, axis=1)[kernels, used]
                )
                left, middle, right = (
                    np.ascontiguousarray(a.T) for a in (scaled, self.blurs.take(places), covariances)
                )
                terms += (left @ middle @ right).T
                carried += scatter(scaled, places)
            second += scatter(terms, places)
        if self.rounding is not None:
            second -= 2 * carried @ self.precisions * self.rounding
        return {
            "count": weights.sum(axis=1),
            "first": weighted.sum(axis=2),
            "second": (second + second.mT) / 2,
        }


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
