"""The typical spread of the rows within a cluster, which no one cell or cluster can distort."""

import numpy as np
from scipy.sparse import csr_array

from zmixfw.arrays import Array
from zmixfw.survey import Survey, observed_mean

DIAGONAL_SHARE = 0.05  # keeps the scale positive definite when columns are collinear
WIDEST_GROUP = 10.0  # a group counts as at most this many times the median group's variance
WINDOW = 8
NARROWEST = 0.1


def within_covariance(survey: Survey, groups: Array, noise: Array, *, full: bool, sphericity: float) -> Array:
    """The pooled covariance within `groups`, (d, d), or its diagonal, (d,). Always positive definite.

    `noise` (d,) is the variance that rounding adds to each column.
    """
    weights = survey.weights[:, None]
    residuals, totals = survey.centred()
    residuals[np.isnan(survey.X)] = np.nan
    group_numbers = np.unique(groups, return_inverse=True)[1]
    members = csr_array((survey.weights, group_numbers, np.arange(len(group_numbers) + 1)))
    residuals -= observed_mean(residuals, members)[group_numbers]
    residuals *= np.sqrt(_discounts(observed_mean(residuals**2, members) + noise, members.sum(axis=0)))[
        group_numbers
    ]
    variances = observed_mean(residuals**2, weights)[0]
    # A column with no spread within groups borrows a scale from its overall spread, or else from its size.
    span = survey.high - survey.low
    overall = np.where(totals > 0, totals, span**2 / len(residuals))
    borrowed = np.where(span > 0, 1e-2 * overall, 1e-6 * np.where(survey.low != 0, survey.low**2, 1))
    flat = variances <= 1e-26 * overall
    scale = np.where(flat, borrowed, variances)
    sphere = scale.copy()
    if (span > 0).any():
        sphere[span > 0] = overall[span > 0] * np.mean(scale[span > 0] / overall[span > 0])
    if full:
        standard = np.where(np.isnan(residuals) | flat, 0, residuals) * np.sqrt(weights)
        standard /= np.where(flat, 1, np.linalg.norm(standard, axis=0))
        # In a clustering, more than the rows need would hide that a column is nearly a function of others.
        needed = ((span > 0).sum() / survey.counts.sum()) ** 2 if len(survey.totals) == 2 else 1
        correlation = (1 - np.clip(needed, 1e-8, DIAGONAL_SHARE)) * (standard.T @ standard)
        np.fill_diagonal(correlation, 1)
        scale, sphere = correlation * np.outer(np.sqrt(scale), np.sqrt(scale)), np.diag(sphere)
    blend: Array = (1 - sphericity) * scale + sphericity * sphere + (np.diag(noise) if full else noise)
    return blend


def _discounts(variances: Array, sizes: Array) -> Array:
    """Factors (G, d) that bring each group's variances down to a bound. Groups with none do not set it."""
    order = variances.argsort(axis=0)
    ordered = np.take_along_axis(variances, order, axis=0)
    below = (sizes[order] * (ordered > 1e-26 * ordered[-1])).cumsum(axis=0)
    bounds = WIDEST_GROUP * np.take_along_axis(ordered, (below > below[-1] * 0.499).argmax(axis=0)[None], 0)
    return np.asarray(np.divide(bounds, variances, out=np.ones_like(variances), where=variances > bounds))


def smallest_size(survey: Survey, variances: Array) -> float:
    """A multiple of `variances` (d,) well below the narrowest cluster that the columns show. 1 if none."""
    values = np.sort(survey.X, axis=0)
    # So many values in a row span a small part of their cluster, in proportion to the number of rows.
    spans = (values[WINDOW:] - values[:-WINDOW]) * (len(values) / WINDOW / 2)
    finest = np.min(
        spans, axis=0, where=spans > 16 * len(values) * np.spacing(abs(values[WINDOW:])), initial=np.inf
    )
    # One skewed column is no sign of a narrow cluster. Collinear columns would then shrink the prior away.
    ratios = np.sort((finest**2 / variances)[np.isfinite(finest)])
    typical = ratios[(len(ratios) - 1) // 2] if len(ratios) else 1.0
    return float(NARROWEST * typical) if typical < 0.3 else 1.0
