"""Gaussians conditioned on the observed cells of each row.

With precision matrix P, the missing cells m of a row have covariance inv(P[m, m]). So the work for a row is
cubic in its number of missing cells, not in d, and rows that miss equally many are handled in one call
whatever their patterns.
"""

from collections.abc import Iterator

import numpy as np

from zmixfw.arrays import Array, Arrays, slices
from zmixfw.kernels.moments import LOG_2PI

BATCH_VALUES = 2**19


class Conditional:
    """m kernels on n rows with NaN.

    Attributes:
        deviations: (m, n, d), each row less each mean, with missing cells at their conditional expectation.
        log_peak: (m, n), the conditional log-density of the missing cells at that expectation.
    """

    def __init__(self, X: Array, means: Array, precisions: Array, whiteners: Array) -> None:
        self.gaps, self.precisions, self.whiteners = np.isnan(X), precisions, whiteners
        self.deviations = np.ascontiguousarray(np.where(self.gaps, 0, X - means[:, None]))
        self.log_peak = np.zeros(self.deviations.shape[:2])
        pulls = self.deviations @ precisions
        for kernels, rows, columns, places in self._pairs(np.ones(self.log_peak.shape, dtype=bool)):
            roots = np.linalg.cholesky(precisions.take(places))
            cells = kernels[:, None], rows[:, None], columns
            self.deviations[cells] = -_solve(roots, pulls[cells])
            log_roots = np.log(roots.diagonal(0, 1, 2))
            self.log_peak[kernels, rows] = (log_roots - LOG_2PI / 2).sum(axis=1)

    def _pairs(self, wanted: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Batches of (kernel, row) pairs with equally many gaps: their columns, and flat places in P."""
        sizes, d = self.gaps.sum(axis=1), self.gaps.shape[1]
        for size in np.unique(sizes[sizes > 0]):
            alike = np.flatnonzero(sizes == size)
            columns = np.nonzero(self.gaps[alike])[1].reshape(-1, size)
            kernels, members = np.nonzero(wanted[:, alike])
            for batch in slices(0, len(kernels), max(BATCH_VALUES // size**2, 1)):
                own = columns[members[batch]]
                places = ((kernels[batch, None] * d + own) * d)[:, :, None] + own[:, None]
                yield kernels[batch], alike[members[batch]], own, places

    def distances(self) -> Array:
        """Squared Mahalanobis distances (m, n) of the observed cells."""
        white = self.deviations @ self.whiteners.mT
        distances: Array = np.einsum("mnd,mnd->mn", white, white)
        return distances

    def moments(self, weights: Array, resp: Array) -> Arrays:
        weighted = self.deviations * weights[:, :, None]
        second = weighted.mT @ self.deviations
        for kernels, rows, _, places in self._pairs(resp > 0):
            covariances = np.linalg.inv(self.precisions.take(places)) * resp[kernels, rows, None, None]
            second += np.bincount(places.ravel(), covariances.ravel(), second.size).reshape(second.shape)
        return {
            "count": weights.sum(axis=1),
            "first": weighted.sum(axis=1),
            "second": (second + second.mT) / 2,
        }


def _solve(roots: Array, targets: Array) -> Array:
    """Solve L L' x = b for a batch of Cholesky factors. NumPy has no batched triangular solver."""
    x, size = targets.copy(), targets.shape[1]
    for i in range(size):
        x[:, i] = (x[:, i] - np.einsum("bj,bj->b", roots[:, i, :i], x[:, :i])) / roots[:, i, i]
    for i in reversed(range(size)):
        x[:, i] = (x[:, i] - np.einsum("bj,bj->b", roots[:, i + 1 :, i], x[:, i + 1 :])) / roots[:, i, i]
    return x
