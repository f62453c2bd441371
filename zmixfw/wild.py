"""Tell wild cells from heavy tails, and from small groups that lie far away.

A tail of measurements thins out: each doubling of the distance holds fewer of them than the last. Cells that
lie beyond a trough in those counts have another cause. They are wild, unless their rows keep together.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from zmixfw.arrays import Array

if TYPE_CHECKING:
    from zmixfw.survey import Survey

CORE_TAIL = 0.15  # a Gaussian's core then reaches about one deviation from its middle
NEAREST_TROUGH = 3.0  # in half-widths of the core
MAX_WILD_SHARE = 0.1
MIN_GROUP_ROWS = 5
MAX_COMPARED = 1000


class Fenced(NamedTuple):
    fences: tuple[float, float]
    wild: float
    middle: float


def core(X: Array, weights: Array) -> Array:
    """The range (2, d) of each column without its tails. NaN for a column with no values."""
    order = X.argsort(axis=0)
    values = np.take_along_axis(X, order, axis=0)
    below = (weights[order] * ~np.isnan(values)).cumsum(axis=0)
    places = [
        (below >= below[-1] * share).argmax(axis=0) for share in (CORE_TAIL + 1e-9, 1 - CORE_TAIL - 1e-9)
    ]
    return np.take_along_axis(values, np.array(places), axis=0)


def find_fences(survey: "Survey", X: Array, numeric: Array, findings: Mapping[int, Any]) -> dict[int, Fenced]:
    """For each column with wild cells: its two fences, and their share. X has no spikes or sentinels."""
    cores = np.array([core(X[rows], survey.weights[rows]) for rows in survey.runs])
    low, high = np.fmin.reduce(cores[:, 0]), np.fmax.reduce(cores[:, 1])
    steps = np.array([findings[c].step if c in findings else 0.0 for c in range(X.shape[1])])
    middle, half = (low + high) / 2, np.maximum((high - low) / 2, steps)
    scaled = (X - middle) / np.where(numeric & (half > 0), half, np.inf)
    # The sample may lack the wildest cell, but the range has it.
    extremes = np.array([survey.low, survey.high])
    unseen = (extremes != [np.fmin.reduce(survey.X), np.fmax.reduce(survey.X)]) & numeric & (half > 0)
    reach = np.where(unseen, abs(extremes - middle), 0) / np.where(half > 0, half, 1)

    troughs = {}
    for side, sign in enumerate((-1, 1)):
        farthest = np.fmax(np.fmax.reduce(sign * scaled), reach[side])
        for column in np.flatnonzero(farthest > 2 * NEAREST_TROUGH).tolist():
            distances = np.append(sign * scaled[:, column], reach[side, column])
            if trough := _trough(distances, np.append(survey.weights, 1e-9)):
                troughs[column, side] = trough, sign * scaled[:, column] > trough
    if not troughs:
        return {}
    grouped = _keep_together(scaled, survey, np.any([far for _, far in troughs.values()], axis=0))
    fenced: dict[int, Fenced] = {}
    for (column, side), (limit, far) in troughs.items():
        sign, weights = 2 * side - 1, survey.weights * ~np.isnan(X[:, column])
        distances = np.nan_to_num(sign * scaled[:, column])
        if _is_group(far, grouped, survey) or weights[far].sum() > MAX_WILD_SHARE * weights.sum():
            limit = 2 * distances[far & grouped if (far & grouped).any() else far].max()
        if max(distances.max(), reach[side, column]) > limit:
            (below, above), share, _ = fenced.get(column, ((-np.inf, np.inf), 0.0, 0.0))
            fence = float(middle[column] + sign * limit * half[column])
            share += max(weights[distances > limit].sum() / weights.sum(), 1 / survey.totals.sum())
            fences = (below, fence) if side else (fence, above)
            fenced[column] = Fenced(fences, float(min(share, 2 * MAX_WILD_SHARE)), float(middle[column]))
    return fenced


def _trough(distances: Array, weights: Array) -> float | None:
    """A distance inside the first doubling that holds less than half of the weight beyond it."""
    far = np.flatnonzero(distances > NEAREST_TROUGH)
    far = far[distances[far].argsort()]
    distances, beyond = distances[far], np.append(weights[far][::-1].cumsum()[::-1], 0)
    starts = np.append(NEAREST_TROUGH, distances)
    outer = beyond[distances.searchsorted(2 * starts, "right")]
    inner = beyond[distances.searchsorted(starts, "right")] - outer
    found = starts[inner < outer * (0.5 - 1e-9)]
    return 1.5 * float(found[0]) if len(found) else None


def _keep_together(scaled: Array, survey: "Survey", far: Array) -> Array:
    """Which of the far rows have company: enough other far rows, close by for their distance."""
    rows, together = np.flatnonzero(far), np.zeros(len(far), dtype=bool)
    points = np.nan_to_num(scaled[rows])
    others = slice(None, None, len(rows) // MAX_COMPARED + 1)
    radii = np.maximum(abs(points).max(axis=1) / 4, NEAREST_TROUGH)
    # In a sample of many rows, a far row's weight is a small part of a typical one.
    counts = np.maximum(survey.weights[rows][others] / np.median(survey.weights), 1)
    counts = np.where(counts > 4 * MIN_GROUP_ROWS, counts, 1)
    company = (cdist(points, points[others], "chebyshev") < radii[:, None]) @ counts
    together[rows] = company >= max(MIN_GROUP_ROWS, counts.sum() / 12)
    return together


def _is_group(far: Array, grouped: Array, survey: "Survey") -> bool:
    if survey.weights[far & grouped].sum() * 2 <= survey.weights[far].sum():
        return False
    # Slips of the keyboard or of units can keep together too, but they are few, and strike every class.
    sizes, totals = (np.bincount(survey.labels + 1, survey.weights * rows)[1:] for rows in (far, True))
    return bool((sizes >= 0.9 * sizes.sum()).any() or (sizes > MAX_WILD_SHARE / 2 * totals).any())
