"""One pass of Gaussian kernels over the rows: log-densities and moments, by the fastest accurate route.

The fast route expands each block once to (1, x, products of x) about a common centre. Log-densities are then
one matrix product, and moments another. It loses (distance from the centre / kernel width)² × machine
epsilon, so tight, distant kernels take a route that is centred on each kernel. Rows with missing cells take
a third.

Rounding of variance D takes tr(Σ⁻¹ D)/2 from each log-density, and adds D to each row's second moment. Where
D differs between cells, the excess is charged as if the row had no gaps, which still bounds the likelihood.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from zmixfw.arrays import Array, Arrays, Index, add
from zmixfw.compute.compiled import loops_for
from zmixfw.kernels.evaluator import Block, Evaluator, Summarise, block_sums
from zmixfw.kernels.factors import Factorisation, GaussianFactor
from zmixfw.softmax import NEGLIGIBLE, softmax

LOG_2PI = float(np.log(2 * np.pi))
MAX_CANCELLATION = 2e7  # keeps the error of a log-density below about 1e-8
MAX_SINGLE_CANCELLATION = 2e4  # and below about 1e-3 in single precision
MAX_FUSED_TERMS = 48  # with more, most responsibilities are 0, and skipping them gains more
TILE_VALUES = 2**14
CACHE_VALUES = 2**16
BLOCK_VALUES = 2**19  # smaller blocks would fit a faster cache, but threads would queue for the interpreter


def block_rows(values_per_row: int, d: int) -> int:
    return min(max(BLOCK_VALUES // values_per_row, 1024), max(2**20 // d, 16), 2**15)


class Evaluation(NamedTuple):
    """m kernels on n rows.

    Attributes:
        log_density: (m, n), of each row's observed cells.
        log_peak: (m, 1) or (m, n), the same at the kernel's mean.
        moments: Maps two sets of weights (m, n) to sums. The first weighs the rows, with missing cells at
            their expectations; the second weighs the variance of those cells.
    """

    log_density: Array
    log_peak: Array
    moments: Callable[[Array, Array], Arrays]


class GaussianPass(Evaluator):
    """Chooses among the routes, which a covariance form supplies."""

    rounding: Array | None
    means: Array
    centre: Array
    log_peak: Array
    rounding_penalty: Array
    coefficients: Array
    cancellations: Array
    accurate: Array
    whiteners: Array

    def _may_expand(self, n_kernels: int) -> bool:
        """Whether so many kernels repay the expansion."""
        return True

    def _expand(self, X: Array) -> Array:
        """The terms (1, x, products) of X less the centre, (terms, n)."""
        raise NotImplementedError

    def _unpack(self, products: Array) -> Array:
        """Second moments from the sums of the expansion's products."""
        raise NotImplementedError

    def _centred(self, X: Array, kernels: Index) -> Evaluation:
        raise NotImplementedError

    def _incomplete(self, X: Array, kernels: Index) -> Evaluation:
        raise NotImplementedError

    def conditional_variances(self) -> Array:
        """(M, d), each column's variance given all the others."""
        raise NotImplementedError

    def colour(self, noise: Array, kernels: Array) -> Array:
        """Give each row of standard normal noise (n, d) the covariance of its kernel in `kernels` (n,)."""
        raise NotImplementedError

    def expect_cells(self, X: Array, resp: Array) -> Array:
        """Each cell's expectation (n, d) given its row's observed cells and posteriors `resp` (M, n)."""
        raise NotImplementedError

    def _centre_in(self, dtype: Any) -> Array:
        """(2, d): the centre as a sum, so that single precision loses nothing of it."""
        high = self.centre.astype(dtype)
        return np.array([high, self.centre - high], dtype)

    def _less_centre(self, X: Array, out: Array) -> Array:
        """(d, n), in the precision of X."""
        high, low = self._centre_in(X.dtype)[:, :, None]
        np.subtract(X.T, high, out=out)
        return out if X.dtype == float else np.subtract(out, low, out=out)

    @cached_property
    def single_error(self) -> float | None:
        variances, worst = self.conditional_variances(), self.cancellations.max()
        are_in_range = 1e-24 < variances.min() <= variances.max() < 1e24
        if self.kernel.uneven_columns or not (are_in_range and worst < MAX_SINGLE_CANCELLATION):
            return None
        return float(3e-8 * (worst + abs(self.log_peak).max() + len(self.centre)))

    def factorisation(self) -> Factorisation | None:
        if self.kernel.uneven_columns:
            return None
        expands = self._may_expand(len(self.means)) and self.accurate.all()
        expansion = self.centre, self.coefficients if expands else None
        log_peaks = self.log_peak - self.rounding_penalty / 2
        return Factorisation(
            [GaussianFactor(np.arange(len(self.centre)), self.means, self.whiteners, log_peaks, *expansion)]
        )

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        log_density, _, moments = self.evaluate(X, kernels)
        return log_density, lambda resp: moments(resp, resp)

    def sums(self, block: Block, weights: Array | None, firsts: list[int]) -> tuple[float, Array, Arrays]:
        """With few terms, the whole step is one compiled loop."""
        X, kernels, log_mix, assign = block
        is_plain = assign is softmax and log_mix.shape[1] == 1 and self.accurate[kernels].all()
        is_small = self._may_expand(len(log_mix)) and self.coefficients.shape[1] <= MAX_FUSED_TERMS
        if (
            is_plain
            and not self.kernel.uneven_columns
            and is_small
            and not np.isnan(X[:32]).any()
            and (loops := loops_for(len(X) * len(log_mix)))
        ):
            coefficients = np.array(self.coefficients[kernels])
            coefficients[:, 0] += log_mix[:, 0].clip(-1e300 if X.dtype == float else -1e30)
            tile = (16 * min(max(TILE_VALUES // 16 // sum(coefficients.shape), 4), 32) + 8) * 8 // X.itemsize
            row_weights = np.array([] if weights is None else weights, X.dtype)
            arrays = X.T, self._centre_in(X.dtype), coefficients.astype(X.dtype), row_weights
            total, sums = loops.block_step(*arrays, NEGLIGIBLE, tile)
            if np.isfinite(total):  # a missing cell needs another route
                return total, sums[:, :1], {"expanded": sums}
        return block_sums(*self.posterior(block), weights, firsts)

    def evaluate(self, X: Array, kernels: Index) -> Evaluation:
        if np.isnan(X.min()):
            log_density, log_peak, moments = self._with_gaps(X.astype(float, copy=False), kernels)
        else:
            log_density, log_peak, moments = self._complete(X, kernels)
        if not (uneven := self.kernel.uneven_columns):
            return Evaluation(log_density, log_peak, moments)
        rounding = self.kernel.uneven_rounding(X)
        log_density -= 0.5 / self.conditional_variances()[kernels][:, uneven] @ rounding
        return Evaluation(
            log_density,
            log_peak,
            lambda weights, resp: {**moments(weights, resp), "uneven": weights @ rounding.T},
        )

    def _with_gaps(self, X: Array, kernels: Index) -> Evaluation:
        gaps = np.isnan(X).any(axis=1)
        if 2 * np.count_nonzero(gaps) > len(X):
            return self._incomplete(X, kernels)
        rows = np.flatnonzero(gaps)
        whole = self._complete(np.where(gaps, self.centre[:, None], X.T).T, kernels)
        rest = self._incomplete(X.T.take(rows, axis=1).T, kernels)
        log_density, log_peak = (
            whole.log_density,
            whole.log_peak.repeat(len(X) // whole.log_peak.shape[1], axis=1),
        )
        log_density[:, rows], log_peak[:, rows] = rest.log_density, rest.log_peak

        def moments(weights: Array, resp: Array) -> Arrays:
            complete = weights * ~gaps
            return add(
                whole.moments(complete, complete), rest.moments(weights.take(rows, 1), resp.take(rows, 1))
            )

        return Evaluation(log_density, log_peak, moments)

    def _complete(self, X: Array, kernels: Index) -> Evaluation:
        accurate = self.accurate[kernels]
        if not (count := int(np.count_nonzero(accurate))) or not self._may_expand(count):
            return self._centred(X, kernels)
        if count < len(accurate):
            return self._by_both_routes(X, np.arange(len(self.means))[kernels], accurate)
        terms = self._expand(X)
        return Evaluation(
            self.coefficients[kernels].astype(X.dtype, copy=False) @ terms,
            self.log_peak[kernels, None],
            lambda weights, _: {"expanded": self._weighted_sums(weights, terms)},
        )

    def _weighted_sums(self, weights: Array, terms: Array) -> Array:
        weights, d, sums = weights.astype(terms.dtype, copy=False), len(self.centre), None
        # With many features, a row is near only a few kernels, and most weights are exactly 0.
        if len(terms) >= 32 and (loops := loops_for(weights.size)):
            weights = np.ascontiguousarray(weights)
            if len(terms) > 2 * d + 1:
                sums = loops.sparse_gram(weights, terms[: d + 1], weights.size // 5)
            else:
                sums = loops.sparse_product(weights, terms, weights.nbytes // 64)
        return np.asarray(weights @ terms.T if sums is None else sums)

    def _by_both_routes(self, X: Array, kernels: Array, accurate: Array) -> Evaluation:
        """One tight kernel must not slow the others."""
        routes = (
            (accurate, self._complete(X, kernels[accurate])),
            (~accurate, self._centred(X, kernels[~accurate])),
        )
        log_density = np.empty((len(kernels), len(X)))
        for is_routed, evaluation in routes:
            log_density[is_routed] = evaluation.log_density

        def moments(weights: Array, resp: Array) -> Arrays:
            sums = {}
            for is_routed, evaluation in routes:
                for name, values in evaluation.moments(weights[is_routed], resp[is_routed]).items():
                    sums[name] = np.zeros((len(kernels), *values.shape[1:]))
                    sums[name][is_routed] = values
            return sums

        return Evaluation(log_density, self.log_peak[kernels, None], moments)

    def finish(self, sums: Arrays) -> Arrays:
        sums, d = dict(sums), len(self.centre)
        if (raw := sums.pop("expanded", None)) is not None:
            about_centre = {
                "count": raw[:, 0],
                "first": raw[:, 1 : d + 1],
                "second": self._unpack(raw[:, d + 1 :]),
            }
            sums = dict(add(sums, recentre(about_centre, self.means - self.centre)))
        if self.rounding is not None:
            rounding = self.rounding if sums["second"].ndim == 2 else np.diag(self.rounding)
            sums["second"] = sums["second"] + np.multiply.outer(sums["count"], rounding)
        if (uneven := sums.pop("uneven", None)) is not None:
            sums["second"] = second = np.array(sums["second"])
            variances = second if second.ndim == 2 else np.einsum("mdd->md", second)
            variances[:, self.kernel.uneven_columns] += uneven
        return sums


def recentre(moments: Arrays, shift: Array) -> Arrays:
    """The moments about a point that lies `shift` (M, d) further on."""
    first = moments["first"] - moments["count"][:, None] * shift
    midway = (moments["first"] + first) / 2
    if moments["second"].ndim == 2:
        change = 2 * shift * midway
    else:
        change = shift[:, :, None] * midway[:, None]
        change = change + change.mT
    return {**moments, "first": first, "second": moments["second"] - change}
