"""Monotone maps of a column, given by knots: an array (2, any) of values and their images."""

import numpy as np
from scipy.special import ndtri

from zmixfw.arrays import Array

_TAIL = np.array([0.001, 0.004, 0.012])
LEVELS = np.sort(np.hstack([np.linspace(0, 1, 33), _TAIL, 1 - _TAIL]))
ROWS_PER_KNOT = 4  # with fewer, the knots would give the rows away


def mapped(knots: Array, cells: Array) -> Array:
    """Linear between the knots, and with their overall slope outside."""
    values, images = knots
    beyond = cells - cells.clip(values[0], values[-1])
    return np.asarray(np.interp(cells, values, images) + beyond * _overall_slope(knots))


def slopes(knots: Array, cells: Array) -> Array:
    values, images = knots
    outer = _overall_slope(knots)
    pieces = np.hstack([outer, np.diff(images) / np.diff(values), outer])
    return np.asarray(pieces[values.searchsorted(cells)])


def _overall_slope(knots: Array) -> float:
    span, rise = knots[:, -1] - knots[:, 0]
    return float(rise / span)


def normal_density(scores: Array) -> Array:
    return np.asarray(np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi))


def normal_scores(cells: Array, weights: Array) -> Array | None:
    """Knots from quantiles to their normal scores, or None for a constant column."""
    observed = ~np.isnan(cells)
    values, places, rows = np.unique(cells[observed], return_inverse=True, return_counts=True)
    if len(values) < 2:
        return None
    masses = np.bincount(places, weights[observed]) / weights[observed].sum()
    ranks = (masses.cumsum() - masses / 2).round(12)
    edges = ndtri(np.append(0, masses.cumsum()).round(12).clip(0, 1))
    scores = -np.diff(normal_density(edges)) / masses  # a normal's mean over each value's ranks
    inner = ranks.searchsorted(LEVELS).clip(max=len(values) - 1)
    inner = inner[np.unique(rows.cumsum()[inner] // ROWS_PER_KNOT, return_index=True)[1]]
    inner = inner[(inner > 0) & (inner < len(values) - 1)]
    # For privacy, a knot moves off a value that only one row has, by an irrational share of the gap.
    shift = np.where(rows[inner] > 1, 0, 1 / np.pi)
    points = np.array([values, scores])
    ends = points[:, [0, -1]] + (rows[[0, -1]] == 1) * (points[:, [0, -1]] - points[:, [1, -2]]) / np.pi
    between = points[:, inner] + shift * (points[:, inner + 1] - points[:, inner])
    # Between two neighbouring values that repeat, the edge of their intervals has its own rank.
    kept = np.unique([0, *inner, len(values) - 1])
    lower = kept[:-1][
        (np.diff(kept) == 1) & (rows[kept[:-1]] > 1) & (rows[kept[1:]] > 1) & (masses.max() < 0.5)
    ]
    midpoints = np.array([(values[lower] + values[lower + 1]) / 2, edges[lower + 1]])
    knots = np.column_stack([ends, between, midpoints])
    knots = knots[:, knots[0].argsort()]
    return np.asarray(knots[:, np.append(True, (np.diff(knots) > 0).all(axis=0))])
