"""The scale that priors on variances shrink towards: the spread of the rows within rough clusters."""

from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array
from zmixfw.kernels.base import Kernel
from zmixfw.part import check_number
from zmixfw.survey import Survey, observed_mean

COLLAPSED = 1e-12  # a variance this far below the data's scale is rounding error
DIAGONAL_SHARE = 0.05  # keeps the scale positive definite when columns are collinear


def within_covariance(survey: Survey, groups: Array, *, full: bool, sphericity: float = 0.0) -> Array:
    """The pooled covariance within `groups`, (d, d), or its diagonal, (d,). Always positive definite."""
    weights = survey.weights[:, None]
    centred, totals = survey.centred()
    cells = np.where(np.isnan(survey.X), np.nan, centred)
    members = weights * (groups[:, None] == np.unique(groups))
    residuals = cells - observed_mean(cells, members)[members.argmax(axis=1)]
    variances = observed_mean(residuals**2, weights)[0]
    # A column with no spread within groups borrows a scale from its overall spread, or else from its size.
    span = survey.high - survey.low
    overall = np.where(totals > 0, totals, span**2 / len(centred))
    borrowed = np.where(span > 0, 1e-2 * overall, 1e-6 * np.where(survey.low != 0, survey.low**2, 1))
    flat = variances <= 1e-26 * overall
    scale = np.where(flat, borrowed, variances)
    sphere = scale.copy()
    if (span > 0).any():
        sphere[span > 0] = overall[span > 0] * np.mean(scale[span > 0] / overall[span > 0])
    if full:
        standard = np.where(np.isnan(residuals) | flat, 0, residuals) * np.sqrt(weights)
        standard /= np.where(flat, 1, np.linalg.norm(standard, axis=0))
        correlation = (1 - DIAGONAL_SHARE) * (standard.T @ standard)
        np.fill_diagonal(correlation, 1)
        scale, sphere = correlation * np.outer(np.sqrt(scale), np.sqrt(scale)), np.diag(sphere)
    blend: Array = (1 - sphericity) * scale + sphericity * sphere
    return blend


class ScaledKernel(Kernel):
    """A family with means and spreads, whose prior adds pseudo-rows with a covariance of `prior_scale`.

    Args:
        prior_strength: The number of pseudo-rows in each kernel. 0 is plain maximum likelihood.
            Default: d²/16, but at most d for a covariance matrix and at most 1 for variances.
        prior_scale: The pseudo-rows' covariance (d, d), or variances (d,). Default: the pooled covariance
            within rough clusters of the training rows.
        prior_sphericity: From 0 (default) to 1: how far that default is blended with a sphere in
            standardised columns.
        constant_columns: Set in `fit`. These get the same variance in every kernel, so they favour none.
    """

    prior_strength: float | None = None
    prior_scale: Any = None
    prior_sphericity: float = 0.0
    constant_columns: tuple[int, ...] = ()

    @property
    def allows_missing(self) -> bool:
        return True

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

    def validate(self) -> None:
        if self.prior_strength is not None:
            check_number("prior_strength", self.prior_strength, 0)
        check_number("prior_sphericity", self.prior_sphericity, 0, 1)

    def embed(self, survey: Survey) -> Array:
        if not self.is_round:
            return super().embed(survey)
        centred, variances = survey.centred()
        scaled: Array = centred / (np.sqrt(variances.mean()) or 1)
        return scaled

    def bind(self, survey: Survey, groups: Array) -> Self:
        d = len(survey.names)
        constant = tuple(np.flatnonzero(survey.low == survey.high).tolist())
        # A scale that was found while a column was constant says nothing about that column.
        if self.prior_scale is None or set(self.constant_columns) - set(constant):
            scale = within_covariance(survey, groups, full=self.has_matrix, sphericity=self.prior_sphericity)
        else:
            scale = self._given_scale(d)
        if self.is_round:
            scale = np.full(d, (np.delete(scale, constant) if len(constant) < d else scale).mean())
        default = min(d * d / 16, d if self.has_matrix else 1)
        strength = default if self.prior_strength is None else self.prior_strength
        return self.replace(prior_strength=strength, prior_scale=scale, constant_columns=constant)

    def _given_scale(self, d: int) -> Array:
        scale = np.array(self.prior_scale, dtype=float)
        if scale.shape in ((), (d,)) and (scale > 0).all() and np.isfinite(scale).all():
            return np.diag(np.full(d, scale)) if self.has_matrix else np.full(d, scale)
        if (
            self.has_matrix
            and scale.shape == (d, d)
            and (np.linalg.eigvalsh(_unit_diagonal(scale)) > 0).all()
        ):
            return np.asarray((scale + scale.T) / 2)
        matrix = f", or a positive definite ({d}, {d}) matrix" if self.has_matrix else ""
        raise ValueError(f"prior_scale must be one positive variance, {d} of them{matrix}.")

    def shrink(self, scatter: Array, counts: Array) -> Array:
        """Sums of squares over `counts` rows, averaged with the pseudo-rows."""
        rows = counts + self.pseudo_rows
        pseudo_scatter = self.pseudo_rows * self.prior_scale if self.pseudo_rows else 0
        shrunk: Array = (scatter + pseudo_scatter) / np.where(rows > 0, rows, 1)
        return shrunk

    def estimate_variances(self, old: Array, scatter: Array, counts: Array) -> Array:
        """The variances that maximise Q plus the prior, or the old ones where they would collapse."""
        if self.is_round:
            new = self.shrink(scatter.mean(axis=1)[:, None], counts.mean(axis=1)[:, None])[:, 0]
            return np.where(new > COLLAPSED * np.mean(self.unit**2), new, old)
        new = self.shrink(scatter, counts)
        if constant := list(self.constant_columns):
            new[:, constant] = self.unit[constant] ** 2
        return np.where(new > COLLAPSED * self.unit**2, new, old)

    def variance_prior(self, variances: Array) -> Array:
        """The log prior (M,) of variances (M, d): 0 at the prior's scale, and negative elsewhere."""
        ratios = self.unit**2 / variances
        log_prior: Array = -0.5 * self.pseudo_rows * (ratios - np.log(ratios) - 1).sum(axis=1)
        return log_prior


def _unit_diagonal(matrix: Array) -> Array:
    sizes = np.sqrt(np.maximum(abs(matrix.diagonal()), np.finfo(float).tiny))
    scaled: Array = np.nan_to_num(matrix / sizes / sizes[:, None])
    return scaled
