"""The routes for Gaussians with independent columns."""

import numpy as np

from zmixfw.arrays import Array, Arrays, Index, slices
from zmixfw.kernels.gaussian.moments import (
    CACHE_VALUES,
    LOG_2PI,
    MAX_CANCELLATION,
    Evaluation,
    GaussianPass,
    block_rows,
)
from zmixfw.kernels.gaussian.prior import ScaledKernel


class DiagonalPass(GaussianPass):
    kernel: ScaledKernel

    def __init__(self, kernel: ScaledKernel, means: Array, variances: Array, prior_share: float = 1) -> None:
        self.kernel, self.means, self.prior_share, self.rounding = kernel, means, prior_share, kernel.rounding
        n_kernels, d = self.means.shape
        self.variances = kernel.with_constants(variances, d)
        self.noise = np.zeros(d) if self.rounding is None else self.rounding
        self.log_peaks = -0.5 * (np.log(self.variances) + LOG_2PI)
        self.log_peak = self.log_peaks.sum(axis=1)
        self.centre = self.means.mean(axis=0)
        offsets = self.means - self.centre
        slopes = offsets / self.variances
        self.whiteners, self.cancellations = 1 / np.sqrt(self.variances), (offsets * slopes).sum(axis=1)
        self.accurate = self.cancellations < MAX_CANCELLATION
        self.rounding_penalty = (self.noise / self.variances).sum(axis=1)
        constants = self.log_peak - (self.cancellations + self.rounding_penalty) / 2
        self.coefficients = np.column_stack([constants, slopes, -0.5 / self.variances])
        self.block_rows = block_rows(2 * d + n_kernels, d)

    def log_prior(self) -> Array:
        return self.prior_share * self.kernel.variance_prior(self.variances)

    def _expand(self, X: Array) -> Array:
        n, d = X.shape
        terms = np.empty((2 * d + 1, n), X.dtype)
        terms[0] = 1
        self._less_centre(X, out=terms[1 : d + 1])
        np.square(terms[1 : d + 1], out=terms[d + 1 :])
        return terms

    def _unpack(self, products: Array) -> Array:
        return products

    def _centred(self, X: Array, kernels: Index) -> Evaluation:
        means, variances, gaps = self.means[kernels], self.variances[kernels], np.isnan(X.T)
        groups = slices(0, len(means), max(CACHE_VALUES // X.size, 1))

        def deviations(group: slice) -> Array:
            cells: Array = X.T - means[group, :, None]
            np.copyto(cells, 0, where=gaps)
            return cells

        def moments(weights: Array, resp: Array) -> Arrays:
            first, second = (
                np.empty_like(means),
                variances * (resp @ gaps.T) - self.noise * (weights @ gaps.T),
            )
            for group in groups:
                cells = deviations(group)
                first[group] = (cells @ weights[group, :, None])[..., 0]
                second[group] += (cells**2 @ weights[group, :, None])[..., 0]
            return {"count": weights.sum(axis=1), "first": first, "second": second}

        distances = np.vstack([(1 / variances[g, None] @ deviations(g) ** 2)[:, 0] for g in groups])
        log_peak = self.log_peaks[kernels] @ ~gaps
        if self.rounding is not None:
            distances += self.rounding / variances @ ~gaps
        return Evaluation(log_peak - distances / 2, log_peak, moments)

    def _incomplete(self, X: Array, kernels: Index) -> Evaluation:
        if not self.accurate[kernels].all():
            return self._centred(X, kernels)
        # The same expansion, with a term for each observed cell in place of the constant one.
        (n, d), offsets, variances = X.shape, self.means[kernels] - self.centre, self.variances[kernels]
        terms = np.empty((3 * d, n))
        np.equal(X.T, X.T, out=terms[:d])
        terms[d : 2 * d] = np.fmax(X.T - self.centre[:, None], -1e300) * terms[:d]
        np.square(terms[d : 2 * d], out=terms[2 * d :])
        constants = self.log_peaks[kernels] - (offsets**2 + self.noise) / variances / 2

        def moments(weights: Array, resp: Array) -> Arrays:
            seen, first, second = np.split(weights @ terms.T, 3, axis=1)
            count, about = weights.sum(axis=1), first - seen * offsets
            second = second - offsets * (first + about) + (variances - self.noise) * (count[:, None] - seen)
            return {"count": count, "first": about, "second": second}

        log_density = np.hstack([constants, self.coefficients[kernels, 1:]]) @ terms
        return Evaluation(log_density, self.log_peak[kernels, None], moments)

    def conditional_variances(self) -> Array:
        return self.variances

    def colour(self, noise: Array, kernels: Array) -> Array:
        coloured: Array = noise * np.sqrt(self.variances[kernels])
        return coloured

    def expect_cells(self, X: Array, resp: Array) -> Array:
        cells: Array = resp.T @ self.means
        return cells
