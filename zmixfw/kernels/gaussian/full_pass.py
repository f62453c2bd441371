"""The routes for Gaussians with covariance matrices."""

from functools import cache

import numpy as np
from scipy.linalg.lapack import dtrtri

from zmixfw.arrays import Array, Arrays, Index, slices
from zmixfw.compute.compiled import loops_for
from zmixfw.kernels.gaussian.conditional import Conditional
from zmixfw.kernels.gaussian.moments import (
    CACHE_VALUES,
    LOG_2PI,
    MAX_CANCELLATION,
    Evaluation,
    GaussianPass,
    block_rows,
)
from zmixfw.kernels.gaussian.prior import ScaledKernel

MAX_EXPANDED_FEATURES = 64
PANEL = 32  # rows of a triangular factor multiplied at a time, to skip most of its zeros
STACK = 8  # kernels whose panels go into one product


@cache
def _triangle(d: int) -> tuple[Array, Array, Array]:
    """For a d × d upper triangle: its flat places, their factors in -x'Ax/2, and the way back."""
    rows, columns = np.triu_indices(d)
    back = np.empty((d, d), dtype=np.intp)
    back[rows, columns] = back[columns, rows] = np.arange(len(rows))
    return rows * d + columns, np.where(rows == columns, -0.5, -1.0), back


class FullPass(GaussianPass):
    kernel: ScaledKernel

    def __init__(
        self, kernel: ScaledKernel, means: Array, covariances: Array, prior_share: float = 1
    ) -> None:
        self.kernel, self.means, self.prior_share, self.rounding = kernel, means, prior_share, kernel.rounding
        n_kernels, d = self.means.shape
        is_tied = d > PANEL and (covariances[1:] == covariances[0]).all()  # so one factor serves all
        roots = np.linalg.cholesky(covariances[:1] if is_tied else covariances)
        whiteners = np.array([dtrtri(root.T)[0].T for root in roots])
        self.roots, self.whiteners, self.precisions = (
            matrices.repeat(n_kernels, axis=0) if is_tied else matrices
            for matrices in (roots, whiteners, whiteners.mT @ whiteners)
        )
        self.log_peak = -np.log(self.roots.diagonal(0, 1, 2)).sum(axis=1) - d / 2 * LOG_2PI
        self.rounding_penalty = self.precisions.diagonal(0, 1, 2) @ (
            np.zeros(d) if self.rounding is None else self.rounding
        )
        self.centre = self.means.mean(axis=0)
        offsets = self.means - self.centre
        reach = offsets**2 + covariances.diagonal(0, 1, 2)
        self.cancellations = (reach * self.precisions.diagonal(0, 1, 2)).sum(axis=1)
        self.accurate = self.cancellations < MAX_CANCELLATION
        self.block_rows = block_rows(d * (d + 3) // 2 + n_kernels, d)
        if d <= MAX_EXPANDED_FEATURES:
            slopes = (self.precisions @ offsets[:, :, None])[:, :, 0]
            places, factors, _ = _triangle(d)
            curvatures = self.precisions.reshape(n_kernels, -1).take(places, axis=1) * factors
            constants = self.log_peak - ((offsets * slopes).sum(axis=1) + self.rounding_penalty) / 2
            self.coefficients = np.concatenate([constants[:, None], slopes, curvatures], axis=1)

    def log_prior(self) -> Array:
        if not self.kernel.pseudo_rows:
            return np.zeros(len(self.means))
        scale, d = self.kernel.prior_scale, len(self.centre)
        traces = self.precisions.reshape(len(self.means), -1) @ scale.ravel()
        log_ratios = -2 * self.log_peak - d * LOG_2PI - np.log(scale.diagonal()).sum()
        return self.prior_share * self.kernel.spread_prior(traces, log_ratios, d)

    def _may_expand(self, n_kernels: int) -> bool:
        return len(self.centre) <= min(20 + 3 * n_kernels, MAX_EXPANDED_FEATURES)

    def _expand(self, X: Array) -> Array:
        n, d = X.shape
        terms = np.empty((self.coefficients.shape[1], n), X.dtype)
        terms[0] = 1
        self._less_centre(X, out=terms[1 : d + 1])
        if loops := loops_for(terms.size):
            loops.fill_products(terms, d)
            return terms
        place = d + 1
        for a in range(1, d + 1):
            np.multiply(terms[a], terms[a : d + 1], out=terms[place : place + d + 1 - a])
            place += d + 1 - a
        return terms

    def _unpack(self, products: Array) -> Array:
        return products.take(_triangle(len(self.centre))[2], axis=1)

    def _stacked_distances(self, X: Array, means: Array, whiteners: Array, centre: Array) -> Array:
        """Squared distances (m, n). About one centre, many kernels can share a matrix product."""
        n, d = X.shape
        terms = np.ones((d + 1, n), X.dtype)
        np.subtract(X.T, centre[:, None], out=terms[1:])
        shifts, distances = whiteners @ (centre - means)[:, :, None], np.zeros((len(means), n), X.dtype)
        for group in slices(0, len(means), STACK):
            for panel in slices(0, d, PANEL // 2):
                maps = np.concatenate([shifts[group, panel], whiteners[group, panel, : panel.stop]], axis=2)
                white = (np.concatenate(maps) @ terms[: panel.stop + 1]).reshape(len(maps), -1, n)
                distances[group] += np.einsum("mdn,mdn->mn", white, white)
        return distances

    def _centred_distances(self, X: Array, means: Array, whiteners: Array) -> Array:
        """Squared distances (m, n), about each kernel's own mean."""
        distances = np.empty((len(means), len(X)), X.dtype)
        for group in slices(0, len(means), max(CACHE_VALUES // X.size, 1)):
            deviations = X.T - means[group, :, None]
            white = np.empty_like(deviations, order="C")
            for panel in slices(0, X.shape[1], PANEL):
                np.matmul(whiteners[group, panel, : panel.stop], deviations[:, : panel.stop], white[:, panel])
            np.einsum("mdn,mdn->mn", white, white, out=distances[group])
        return distances

    def _centred(self, X: Array, kernels: Index) -> Evaluation:
        means, whiteners, centre = self.means[kernels], self.whiteners[kernels], self.centre
        if X.dtype != float:  # the means would lose digits, and their offsets from the centre do not
            X = self._less_centre(X, np.empty(X.shape[::-1], X.dtype)).T
            means, whiteners, centre = (
                part.astype(X.dtype) for part in (means - centre, whiteners, 0 * centre)
            )
        if len(means) >= STACK // 2 and self.accurate[kernels].all():
            distances = self._stacked_distances(X, means, whiteners, centre)
        else:
            distances = self._centred_distances(X, means, whiteners)

        def moments(weights: Array, _: Array) -> Arrays:
            first, second = np.empty_like(means), np.empty_like(whiteners)
            for j, kernel_weights in enumerate(weights):
                rows = np.flatnonzero(kernel_weights)
                roots = np.sqrt(kernel_weights[rows], dtype=X.dtype)
                scaled = X.T[:, rows] - means[j, :, None]
                scaled *= roots
                first[j] = scaled @ roots
                np.matmul(scaled, scaled.T, out=second[j])
            return {"count": weights.sum(axis=1), "first": first, "second": second}

        log_peak = self.log_peak[kernels, None]
        peaks = (log_peak - self.rounding_penalty[kernels, None] / 2).astype(X.dtype)
        return Evaluation(peaks - distances / 2, log_peak, moments)

    def _condition(self, X: Array, kernels: Index) -> Conditional:
        return Conditional(X, self.means[kernels], self.precisions[kernels], self.rounding)

    def _incomplete(self, X: Array, kernels: Index) -> Evaluation:
        conditional = self._condition(X, kernels)
        log_peak = self.log_peak[kernels, None] - conditional.log_peak
        distances = (
            conditional.distances() + self.rounding_penalty[kernels, None] - conditional.unobserved_penalty
        )
        return Evaluation(log_peak - distances / 2, log_peak, conditional.moments)

    def conditional_variances(self) -> Array:
        return np.asarray(1 / self.precisions.diagonal(0, 1, 2))

    def colour(self, noise: Array, kernels: Array) -> Array:
        coloured = np.empty_like(noise)
        for j in np.unique(kernels):
            coloured[kernels == j] = noise[kernels == j] @ self.roots[j].T
        return coloured

    def expect_cells(self, X: Array, resp: Array) -> Array:
        deviations = self._condition(X, slice(None)).deviations
        cells: Array = resp.T @ self.means + np.einsum("mn,mdn->nd", resp, deviations)
        return cells
