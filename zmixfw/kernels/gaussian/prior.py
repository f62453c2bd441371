"""The prior on a kernel's spread: ν pseudo-rows with the covariance s S, where s is the kernel's own size.

    log prior = −ν/2 · (s tr(S Σ⁻¹) − d log s + log |Σ|/|S| − d) − penalty(s), at the best s

Kernels of roughly the typical size do best to share s = 1, which steadies small ones. Any other s costs a
fixed penalty, which only a far narrower or wider kernel repays. Below 1, it also costs κ d/2 · log(1/s), so
that κ rows or fewer cannot shrink a kernel.
"""

from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.gaussian.typical import smallest_size, within_covariance
from zmixfw.part import check_number
from zmixfw.survey import Survey
from zmixfw.survey.summary import extra_squares

COLLAPSED = 1e-12  # a variance this far below the data's scale is rounding error
SINGULAR = 1e-5
MANY_ROWS = 20_000
SIZE_ROWS = 2.0  # κ
SIZE_PENALTY = 3.0  # nats for each pseudo-row and column
# An even spread over one step has a variance of 1/12. With 1/10, no 0/1 column repays splitting a kernel.
STEP_VARIANCE = 0.1


class ScaledKernel(Kernel):
    """A family with means and spreads, under a prior that adds pseudo-rows to each kernel.

    Args:
        prior_strength: The number of pseudo-rows in each kernel. Default: d²/16, but at most d for a
            covariance matrix and at most 1 for variances. A clustering of many rows takes fewer. 0 is plain
            maximum likelihood: no prior, no allowance for rounding, and by default no preprocessing.
        prior_scale: The pseudo-rows' covariance (d, d), or variances (d,). Default: the typical covariance
            within rough clusters of the training rows, which each kernel scales to its own size.
        prior_sphericity: From 0 (default) to 1: how far that default is blended with a sphere in
            standardised columns.
        smallest_size: The least factor by which a kernel may scale `prior_scale`, from 0 to 1. Default: no
            scaling of a given `prior_scale`, and otherwise far below the narrowest cluster in the data.
        steps: The unit that each column is rounded to, (d,), or 0 for none. Training keeps a kernel's
            variance in a column above a tenth of its square. Default: what the training rows show.
        intervals: Set in `fit`, for columns whose steps are uneven. See `Survey`.
        constant_columns: Set in `fit`. These get the same variance in every kernel, so they favour none.

    Example:
        >>> from zmixfw.kernels import FullGaussian
        >>> FullGaussian(prior_strength=5, prior_scale=[1.0, 4.0]).unit
        array([1., 2.])
    """

    prior_strength: float | None = None
    prior_scale: Any = None
    prior_sphericity: float = 0.0
    smallest_size: float | None = None
    steps: Any = None
    intervals: Any = None
    constant_columns: tuple[int, ...] = ()

    allows_missing = True

    @property
    def has_matrix(self) -> bool:
        """Whether a kernel's spread is a matrix (d, d) rather than variances (d,)."""
        return False

    @property
    def is_round(self) -> bool:
        """Whether one variance serves all columns, in their own units."""
        return False

    @property
    def unit(self) -> Any:
        """A typical deviation of each column within a kernel."""
        if self.prior_scale is None:
            return 1.0
        scale = np.asarray(self.prior_scale, dtype=float)
        return np.sqrt(scale.diagonal() if scale.ndim == 2 else scale)

    @property
    def pseudo_rows(self) -> float:
        return 0.0 if self.prior_scale is None else self.prior_strength or 0.0

    @property
    def rounding(self) -> Array | None:
        """The variance (d,) over which a rounded cell's log-density is averaged, or None if there is none."""
        if not self.pseudo_rows or self.steps is None or not np.any(self.steps):
            return None
        return np.asarray(STEP_VARIANCE * np.square(self.steps))

    @property
    def uneven_columns(self) -> list[int]:
        return list(self.intervals or ()) if self.pseudo_rows else []

    def uneven_rounding(self, X: Array) -> Array:
        """(len(uneven_columns), n): the variance that each cell of those columns adds to `rounding`."""
        return np.asarray(STEP_VARIANCE * extra_squares(self.intervals, X))

    def validate(self) -> None:
        if self.prior_strength is not None:
            check_number("prior_strength", self.prior_strength, 0)
        if self.smallest_size is not None:
            check_number("smallest_size", self.smallest_size, 0, 1, above=True)
        check_number("prior_sphericity", self.prior_sphericity, 0, 1)

    def unpenalised(self) -> Self:
        return self.replace(steps=0, intervals=None)

    def embed(self, survey: Survey) -> Array:
        if not self.is_round:
            return super().embed(survey)
        centred, variances = survey.centred()
        scaled: Array = centred / (
            np.sqrt(variances[survey.low < survey.high].mean()) if variances.any() else 1
        )
        return scaled

    def bind(self, survey: Survey, groups: Array) -> Self:
        varies, is_plain = survey.low < survey.high, self.prior_strength == 0
        steps, smallest = (
            survey.steps if self.steps is None else self._given_steps(len(varies)),
            self.smallest_size,
        )
        # A scale that was found while a column was constant says nothing about that column.
        if self.prior_scale is None or varies[list(self.constant_columns)].any():
            noise = STEP_VARIANCE * (survey.mean_steps if self.steps is None else steps) ** 2
            scale = within_covariance(
                survey, groups, noise, full=self.has_matrix, sphericity=self.prior_sphericity
            )
            if self.is_round:
                scale[:] = scale[varies].mean() if varies.any() else scale.mean()
            smallest = smallest or smallest_size(survey, scale.diagonal() if self.has_matrix else scale)
        else:
            scale = self._given_scale(len(varies))
        default = self._usual_strength(max(int(varies.sum()), 1), survey)
        return self.replace(
            prior_strength=default if self.prior_strength is None else self.prior_strength,
            prior_scale=scale,
            smallest_size=smallest,
            steps=steps * varies,
            intervals=(survey.intervals or None) if self.steps is None else self.intervals,
            constant_columns=() if is_plain and self.is_round else tuple(np.flatnonzero(~varies).tolist()),
        )

    def _usual_strength(self, d: int, survey: Survey) -> float:
        # Many rows steady a clustering's variances by themselves, and the penalty would blunt narrow ones.
        share = np.clip(MANY_ROWS / survey.totals.sum(), 0.1, 1) if len(survey.totals) == 2 else 1
        return float(min(d * d / 16, d if self.has_matrix else share))

    def _given_steps(self, d: int) -> Array:
        steps = np.array(self.steps, dtype=float)
        if steps.shape not in ((), (d,)) or not ((steps >= 0) & (steps < np.inf)).all():
            raise ValueError(f"steps must be one number of at least 0, or {d} of them; got {self.steps!r}.")
        return np.full(d, steps)

    def _given_scale(self, d: int) -> Array:
        scale = np.array(self.prior_scale, dtype=float)
        if scale.shape in ((), (d,)) and (scale > 0).all() and np.isfinite(scale).all():
            return (
                np.diag(np.full(d, scale))
                if self.has_matrix
                else np.full(d, scale.mean() if self.is_round else scale)
            )
        if (
            self.has_matrix
            and scale.shape == (d, d)
            and (np.linalg.eigvalsh(_unit_diagonal(scale)) > 0).all()
        ):
            return np.asarray((scale + scale.T) / 2)
        matrix = f", or a positive definite ({d}, {d}) matrix" if self.has_matrix else ""
        raise ValueError(f"prior_scale must be one positive variance, {d} of them{matrix}.")

    def varying(self, values: Array) -> Array:
        """The part of an array whose last axis runs over the columns that are not constant."""
        return np.delete(values, self.constant_columns, axis=-1) if self.constant_columns else values

    def with_constants(self, variances: Array, d: int) -> Array:
        """Variances (M, d) from a parameter (M,) or (M, d), with the shared ones of constant columns."""
        spread: Array = variances.reshape(len(variances), -1) * np.ones(d)
        if constant := list(self.constant_columns):
            spread[:, constant] = self.unit[constant] ** 2
        return spread

    def shrink(self, scatter: Array, counts: Array) -> Array:
        """Sums of squares, (M, d, d) or (M, d), over `counts` rows, averaged with the pseudo-rows."""
        rows = counts + self.pseudo_rows
        if self.pseudo_rows:
            sizes = self.best_sizes(scatter, counts.reshape(len(counts), -1))
            scatter = scatter + np.multiply.outer(self.pseudo_rows * sizes, self.prior_scale)
        shrunk: Array = scatter / np.where(rows > 0, rows, 1)
        return shrunk

    def best_sizes(self, scatter: Array, counts: Array) -> Array:
        """The sizes (M,) that maximise Q plus the prior, jointly with the spreads."""
        nu, d = self.pseudo_rows, scatter.shape[1] - len(self.constant_columns)
        if self.smallest_size is None or not d:
            return np.ones(len(scatter))
        if scatter.ndim == 3:
            scale = self.varying(self.varying(self.prior_scale).T)
            whitener = np.linalg.inv(np.linalg.cholesky(scale))
            white = whitener @ self.varying(self.varying(scatter).mT) @ whitener.T
            ratios = np.linalg.eigvalsh(np.nan_to_num(white))
        else:
            ratios = self.varying(scatter / self.prior_scale)
        ratios = ratios.clip(0) / nu
        rows = nu + (self.varying(counts) if counts.shape[1] > 1 else counts)
        # At the best s, Σ rows · s / (ratio + s) is νd above 1, and (ν + κ)d below it.
        at_one = (rows / (ratios + 1)).sum(axis=1)
        target = at_one.clip(nu * d, (nu + SIZE_ROWS) * d)
        sizes = np.where(at_one > target, self.smallest_size, 1.0)
        for _ in range(200):  # the sum is concave in s, so Newton's method climbs to the root from below
            totals = ratios + sizes[:, None]
            terms = rows / totals
            step = (target - terms.sum(axis=1) * sizes).clip(0) / (terms * ratios / totals).sum(axis=1).clip(
                1e-300
            )
            sizes += step
            if not (step > 1e-6 * sizes).any():
                break
        gains = nu * d * np.log(sizes) - (rows * np.log((ratios + sizes[:, None]) / (ratios + 1))).sum(axis=1)
        return np.where(gains / 2 > self._size_penalty(sizes, d), sizes, 1.0)

    def sizes_for(self, spreads: Array) -> Array:
        """The sizes (M,) that maximise the prior of given matrices (M, d, d) or variances (M, d)."""
        ratios = (
            np.linalg.inv(spreads) * self.prior_scale if spreads.ndim == 3 else self.prior_scale / spreads
        )
        traces, n_constant = ratios.reshape(len(ratios), -1).sum(axis=1), len(self.constant_columns)
        sizes, gains = self._free_sizes(traces - n_constant, spreads.shape[1] - n_constant)
        return np.where(gains > 0, sizes, 1.0)

    def _free_sizes(self, traces: Array, d: int) -> tuple[Array, Array]:
        """The best sizes other than 1, and what they gain over it."""
        if self.smallest_size is None or not d:
            return np.ones(len(traces)), np.zeros(len(traces))
        nu = self.pseudo_rows
        sizes = np.clip(1, d / traces, (1 + SIZE_ROWS / nu) * d / traces).clip(self.smallest_size)
        return sizes, nu / 2 * (d * np.log(sizes) - (sizes - 1) * traces) - self._size_penalty(sizes, d)

    def _size_penalty(self, sizes: Array, d: int) -> Array:
        penalty: Array = d * (SIZE_PENALTY * self.pseudo_rows - SIZE_ROWS / 2 * np.log(sizes).clip(max=0))
        return penalty

    def estimate_variances(self, old: Array, scatter: Array, counts: Array) -> Array:
        """The variances that maximise Q plus the prior, or the old ones where they would collapse."""
        d = scatter.shape[1]
        if not self.is_round:
            new = self.with_constants(self.shrink(scatter, counts), d)
            return np.where(new > COLLAPSED * self._least_variance, new, old)
        if len(self.constant_columns) == d:
            return old
        scatter, counts = (
            self.varying(sums * np.ones(d)).mean(axis=1, keepdims=True) for sums in (scatter, counts)
        )
        new = self.shrink(scatter * np.ones(d), counts)[:, 0]
        return np.where(new > COLLAPSED * np.mean(self._least_variance), new, old)

    @property
    def _least_variance(self) -> Any:
        return self.unit**2 * (self.smallest_size or 1)

    def spread_prior(self, traces: Array, log_ratios: Array, d: int) -> Array:
        """The log prior (M,), from each kernel's tr(S Σ⁻¹) and log |Σ|/|S|. It is at most 0."""
        nu, n_constant = self.pseudo_rows, len(self.constant_columns)
        traces, d = traces - n_constant, d - n_constant
        if not nu or not d:
            return np.zeros(len(traces))
        return np.asarray(-nu / 2 * (traces + log_ratios - d) + self._free_sizes(traces, d)[1].clip(0))

    def variance_prior(self, variances: Array) -> Array:
        """The log prior (M,) of variances (M, d)."""
        ratios = self.unit**2 / variances
        return self.spread_prior(ratios.sum(axis=1), -np.log(ratios).sum(axis=1), variances.shape[1])

    def has_collapsed(
        self, variances: Array, rows: Array, has_free_shape: bool = True, fewest: int = 3
    ) -> Array:
        """Whether kernels rest on too few `rows` (M,), or have conditional `variances` (M, d) near none."""
        variances, d = self.varying(variances), variances.shape[1] - len(self.constant_columns)
        least = self.varying(self._least_variance * np.ones(d + len(self.constant_columns)))
        if self.pseudo_rows:  # only repeats of one row can squeeze a kernel that has a prior
            return (rows < 3) & (variances < 10 * least).all(axis=1)
        if not has_free_shape:  # one kernel cannot flatten a shape that it shares
            least = SINGULAR * least
        elif self.steps is not None and not self.is_round:
            least = np.maximum(1e-4 * least, self.varying(np.asarray(self.steps)) ** 2 / 50)
        collapsed: Array = (rows < fewest) | (variances < least).any(axis=1)
        return collapsed


def _unit_diagonal(matrix: Array) -> Array:
    sizes = np.sqrt(np.maximum(abs(matrix.diagonal()), np.finfo(float).tiny))
    scaled: Array = np.nan_to_num(matrix / sizes / sizes[:, None])
    return scaled
