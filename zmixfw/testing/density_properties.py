"""Properties of a family's density: its integral, its sampler, its marginals and its parameter count."""

import numpy as np
from hypothesis import assume
from scipy.stats import qmc, t

from zmixfw.arrays import Array, take
from zmixfw.domains import Chart
from zmixfw.kernels import Kernel, Support
from zmixfw.kernels.ascent import derivatives
from zmixfw.testing.case import Case, require

N_POINTS = 2**14
TAILS = t(2)


def _proposal(case: Case, columns: list[int]) -> tuple[Array, Array]:
    """Evenly spread points over the columns' supports, densest near the first cluster, and their volumes."""
    X, supports = case.data.X, case.kernel.supports(case.data.X.shape[1])
    uniform = qmc.Sobol(len(columns), seed=case.data.seed).random(N_POINTS).clip(1e-12, 1 - 1e-12)
    axes = [
        _axis(u, supports[column], X[:, column], X[case.data.clusters == 0, column])
        for u, column in zip(uniform.T, columns, strict=True)
    ]
    return np.column_stack([points for points, _ in axes]), np.prod([v for _, v in axes], axis=0) / N_POINTS


def _axis(uniform: Array, support: Support, cells: Array, near: Array) -> tuple[Array, Array]:
    if support.values == "seen":
        levels = np.unique(cells[~np.isnan(cells)])
        return levels[(uniform * len(levels)).astype(int)], np.full(len(uniform), float(len(levels)))
    margin = 0.5 if support.values == "whole" else 0.0
    centre, scale = np.nanmean(near), np.nanstd(near) + 0.2 * np.nanstd(cells) + margin
    low, high = TAILS.cdf((np.array([support.low - margin, support.high + margin]) - centre) / scale)
    points = centre + scale * TAILS.ppf(low + uniform * (high - low))
    if support.values == "real":
        return points, (high - low) * scale / TAILS.pdf((points - centre) / scale)
    gaps = abs(points.round() - centre)
    return points.round(), (high - low) / (TAILS.sf((gaps - 0.5) / scale) - TAILS.sf((gaps + 0.5) / scale))


def _masses(case: Case, points: Array, volumes: Array) -> Array:
    with np.errstate(all="ignore"):
        masses: Array = (
            np.exp(case.kernel.log_density(take(case.start.params, slice(1)), points)[:, 0]) * volumes
        )
    return masses


def _error(masses: Array) -> float:
    return float(masses.std() * np.sqrt(len(masses)))


def density_is_normalised(case: Case) -> None:
    """A constant or a log-determinant is missing from log_density, or `support` is not the density's."""
    masses = _masses(case, *_proposal(case, list(range(case.data.X.shape[1]))))
    require(
        abs(masses.sum() - 1) <= 0.01 + 4 * _error(masses), f"the density integrates to {masses.sum():.3f}"
    )


def sampler_follows_density(case: Case) -> None:
    """sample uses a variance as a deviation, ignores a parameter, or draws the columns independently."""
    if type(case.kernel).sample is Kernel.sample:
        return
    points, volumes = _proposal(case, list(range(case.data.X.shape[1])))
    masses = _masses(case, points, volumes)
    kernels = np.arange(N_POINTS * case.start.n_kernels) % case.start.n_kernels
    try:
        drawn = case.kernel.sample(case.start.params, kernels, case.rng)[kernels == 0]
    except NotImplementedError:  # a product with a part that has no sampler
        return
    for corner in np.quantile(drawn, [0.15, 0.5, 0.85], axis=0):
        for columns in [*np.eye(len(corner), dtype=bool), np.ones(len(corner), dtype=bool)]:
            inside = masses * (points <= corner)[:, columns].all(axis=1) / masses.sum()
            share = (drawn <= corner)[:, columns].all(axis=1).mean()
            require(
                abs(share - inside.sum()) <= 0.02 + 4 * _error(inside),
                f"{share:.3f} of the draws fall in a region where the density has {inside.sum():.3f}",
            )


def missing_cells_are_integrated_out(case: Case) -> None:
    """log_density fills a missing cell in, or keeps its share of the normalising constant."""
    row = case.data.X[:1].copy()
    if not case.kernel.allows_missing:
        return
    points, volumes = _proposal(case, [0])
    masses = _masses(case, np.column_stack([points, np.repeat(row[:, 1:], N_POINTS, axis=0)]), volumes)
    row[0, 0] = np.nan
    marginal = _masses(case, row, np.ones(1))[0]
    require(
        abs(masses.sum() - marginal) <= 0.01 * marginal + 4 * _error(masses),
        f"the density with a missing cell is {marginal:.4g}, and the integral over it is {masses.sum():.4g}",
    )


def parameter_count_is_right(case: Case) -> None:
    """A domain is wider than the parameter (Real for a simplex), or n_parameters counts a redundant value."""
    # The count is the rank of the scores: the number of directions in which the density really changes.
    points = _proposal(case, list(range(case.data.X.shape[1])))[0][:512]
    params = take(case.start.params, slice(1))
    points = points[case.kernel.log_density(params, points)[:, 0] > -50]
    chart = Chart(case.kernel.domains(), params)
    scores = derivatives(lambda moved: case.kernel.log_density(moved, points)[:, 0], chart)
    sizes = np.linalg.svd(scores / (np.linalg.norm(scores, axis=1, keepdims=True) + 1e-3), compute_uv=False)
    assume(not ((sizes > 1e-7) & (sizes < 1e-5)).any())
    rank, claimed = int((sizes > 1e-6).sum()), case.kernel.n_parameters(params)
    require(rank == claimed, f"one kernel claims {claimed} parameters, but its density has {rank}")
