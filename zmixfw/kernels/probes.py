"""What trying a family shows of it, where training would otherwise go wrong in silence."""

from collections.abc import Callable

import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Chart
from zmixfw.kernels.base import Kernel
from zmixfw.survey import Survey

PROBED_ROWS = 256
MAX_UPDATES = 30
MAX_SLOPE = 1e-3  # for each row


def couples_kernels(function: Callable[[Arrays], Array], chart: Chart) -> bool:
    """Whether the first or the last kernel's parameters change another's entry of a function (..., M)."""
    n_kernels, width = chart.origin.shape
    nudge, before = 0.01 * np.cos(np.arange(width)) * ~chart.tied, function(chart.params)
    for j in (0, n_kernels - 1) if n_kernels > 1 else ():
        is_moved = np.arange(n_kernels) == j
        with np.errstate(all="ignore"):
            after = function(chart.from_free(chart.origin + np.outer(is_moved, nudge)))
            if (abs(after - before) > 1e-6 * (1 + abs(before)))[..., ~is_moved].any():
                return True
    return False


def restricts_updates(kernel: Kernel, survey: Survey, n_kernels: int) -> bool:
    """Whether its `update` settles where Q still has a slope, as one that keeps a constraint does.

    It is tried on groups of very unequal widths, in both orders.
    """
    rows = slice(None, None, -(-len(survey.X) // PROBED_ROWS))
    X, points = survey.X[rows], kernel.embed(survey)[rows]
    by_place = points[:, 0].argsort().argsort() * n_kernels // len(X)
    distances = ((points - points[points[:, 0].argsort()[-len(X) // 4]]) ** 2).sum(axis=1)
    uneven = np.where(distances.argsort().argsort() <= len(X) // 8, 0, by_place.clip(1, n_kernels - 1))
    with np.errstate(all="ignore"):
        return any(
            settles_on_a_slope(kernel, X, (groups[:, None] == np.arange(n_kernels)) + 1e-4)
            for groups in (uneven, by_place, n_kernels - 1 - by_place)
        )


def settles_on_a_slope(kernel: Kernel, X: Array, resp: Array) -> bool:
    """Whether repeated updates for these responsibilities (n, M) stop short of a peak of Q."""

    def q(params: Arrays) -> float:
        return float((resp * kernel.log_density(params, X)).sum() + kernel.log_prior(params).sum())

    params, value = kernel.init(X, resp), np.nan
    for _ in range(MAX_UPDATES):
        params = {**params, **kernel.update(params, kernel.statistics(params, X, resp))}
        previous, value = value, q(params)
        if abs(value - previous) < 1e-10 * len(X):
            break
    else:
        return False
    chart = Chart(kernel.domains(), params)
    for direction in 1e-5 * np.random.default_rng(0).normal(size=(3, *chart.origin.shape)):
        step = np.where(chart.tied, direction[0], direction)
        up, down = (q(chart.from_free(chart.origin + sign * step)) - value for sign in (1, -1))
        slope, bend = (up - down) / 2, -(up + down)
        if abs(slope) > MAX_SLOPE * 1e-5 * len(X) and slope**2 > 1e-6 * len(X) * bend:
            return True
    return False
