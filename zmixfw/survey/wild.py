"""Tell wild cells from heavy tails, and from small groups that lie far away.

A tail of measurements thins out: each doubling of the distance holds fewer of them than the last. Cells that
lie beyond a trough in those counts have another cause. They are wild, unless their rows keep together.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from zmixfw.arrays import Array, ranges_of
from zmixfw.survey.summary import Survey

CORE_TAIL = 0.15  # a Gaussian's core then reaches about one deviation from its middle
NEAREST_TROUGH = 3.0  # in half-widths of the core
CROWDED = 0.008  # a Gaussian has an eighth of this share beyond the nearest trough
MAX_WILD_SHARE = 0.08
MIN_GROUP_ROWS = 5
MAX_COMPARED = 1000
STRAY_GAP = 10.0


class Fenced(NamedTuple):
    fences: tuple[float, float]
    wild: float
    middle: float


def core(X: Array, weights: Array) -> Array:
    """The range (2, d) of each column without its tails, of at least a row each. NaN if it is empty."""
    order, tail = X.argsort(axis=0), max(CORE_TAIL, 1 / len(X)) if len(X) > 2 else CORE_TAIL
    values = np.take_along_axis(X, order, axis=0)
    below = (weights[order] * ~np.isnan(values)).cumsum(axis=0)
    places = [(below >= below[-1] * share).argmax(axis=0) for share in (tail + 1e-9, 1 - tail - 1e-9)]
    return np.take_along_axis(values, np.array(places), axis=0)


def find_fences(survey: Survey, X: Array, numeric: Array, steps: Array) -> dict[int, Fenced]:
    """The fences of each column that has wild cells. X is the sample without spikes and sentinels."""
    cores = np.array([core(X[rows], survey.weights[rows]) for rows in survey.runs])
    low, high = np.fmin.reduce(cores[:, 0]), np.fmax.reduce(cores[:, 1])
    middle, half = (low + high) / 2, np.maximum((high - low) / 2, steps)
    half = np.where(numeric & (half > 0), half, np.inf)
    # The sample may lack the wildest cell, but the range has it. It joins as two rows of no weight.
    extremes = np.array([survey.low, survey.high])
    extremes[extremes == ranges_of(survey.X)] = np.nan
    scaled, weights = (
        np.nan_to_num((np.vstack([X, extremes]) - middle) / half),
        np.append(survey.weights, [1e-9] * 2),
    )
    limits, stretches = np.full((2, X.shape[1]), np.inf), np.empty((2, X.shape[1]))
    signed = np.array([-scaled, scaled]) if abs(scaled).max() > 2 * NEAREST_TROUGH else np.zeros((2, 1, 1))
    for side, column in np.argwhere(signed.max(axis=1) > 2 * NEAREST_TROUGH):
        stretches[side, column] = _stretch(
            signed[side, :-2, column], survey.weights * ~np.isnan(X[:, column])
        )
        limits[side, column] = _trough(signed[side, :, column], weights, stretches[side, column])
    if np.isinf(limits).all():
        return {}

    far = signed[:, :-2] > limits[:, None]
    grouped, totals = _keep_together(scaled[:-2], far, survey), survey.weights @ ~np.isnan(X)
    for side, column in np.argwhere(far.any(axis=1)):
        are_many = survey.weights @ far[:, :, column].any(axis=0) > MAX_WILD_SHARE * totals[column]
        if are_many or _is_group(far[side, :, column], grouped, survey):
            distances = signed[side, :, column]
            unit = np.quantile(distances[:-2][far[side, :, column]], 1 - CORE_TAIL, method="lower")
            limits[side, column] = unit * _trough(distances / unit, weights, stretches[side, column])
    shares = (weights @ (signed > limits[:, None]).any(axis=0)) / totals.clip(1e-300)
    return {
        c: Fenced(
            (float(middle[c] - limits[0, c] * half[c]), float(middle[c] + limits[1, c] * half[c])),
            float(np.clip(shares[c], min(1 / survey.totals.sum(), MAX_WILD_SHARE), 2 * MAX_WILD_SHARE)),
            float(middle[c]),
        )
        for c in np.flatnonzero(shares).tolist()
    }


def _stretch(distances: Array, weights: Array) -> float:
    """By what factor a tail's cells may lie apart: 2, or more where a lopsided core has a crowded tail."""
    is_root = (distances > NEAREST_TROUGH) & (distances <= 2 * NEAREST_TROUGH)
    if is_root.sum() < 2 or weights @ is_root < CROWDED * weights.sum():
        return 2.0
    median = np.quantile(distances, 0.5 + 1e-9, weights=weights, method="inverted_cdf")
    # For a log-normal column, this ratio is about e to the deviation of the logarithms.
    return float(np.clip((1 - median) / max(1 + median, 0.04), 1.6, None) ** 1.5)


def _trough(distances: Array, weights: Array, stretch: float) -> float:
    """A distance inside the first stretch that holds less than half of the weight beyond it, or infinity."""
    far = np.flatnonzero(distances > NEAREST_TROUGH)
    far = far[distances[far].argsort()]
    distances, beyond = distances[far], np.append(weights[far][::-1].cumsum()[::-1], 0)
    starts = np.append(NEAREST_TROUGH, distances)
    outer = beyond[distances.searchsorted(stretch * starts, "right")]
    inner = beyond[distances.searchsorted(starts, "right")] - outer
    return 0.75 * stretch * float(starts.min(where=inner < outer * (0.5 - 1e-9), initial=np.inf))


def _keep_together(scaled: Array, far: Array, survey: Survey) -> Array:
    """Which rows are far, and have company. `far` (2, s, d) marks the cells beyond each side's trough."""
    rows, together = np.flatnonzero(far.any(axis=(0, 2))), np.zeros(len(scaled), dtype=bool)
    others = rows[:: len(rows) // MAX_COMPARED + 1]
    points, sides = scaled[rows], far[1].astype(float) - far[0]
    counts = survey.weights[others] / np.median(survey.weights)
    counts = np.where(counts > 4 * MIN_GROUP_ROWS, counts, 1)  # a few copies of a row are no company
    # In a group no wider than the core, a fair part of the rows that are far in the same way are close by.
    alike = sides[rows] @ sides[others].T > 0
    used = sides.any(axis=0)
    close = (cdist(points[:, used], scaled[others][:, used], "chebyshev") < 2) @ counts
    together[rows] = close >= np.maximum(MIN_GROUP_ROWS, alike @ counts / 4)
    # A slip spoils one cell. Rows far in several columns need only lie the same way, as junk does not.
    radii = 0.6 * np.linalg.norm(points, axis=1, keepdims=True)
    near, opposite = ((cdist(sign * points, scaled[others]) < radii) @ counts for sign in (1, -1))
    is_whole_row = abs(sides[rows]).sum(axis=1) >= min(2, (survey.low < survey.high).sum())
    least = 3 if scaled.shape[1] > 1 else MIN_GROUP_ROWS
    together[rows] |= is_whole_row & (near >= np.maximum(least, 4 * opposite)) & (near > counts.sum() / 12)
    return together


def _is_group(far: Array, grouped: Array, survey: Survey) -> bool:
    """Slips strike every class alike, and seldom."""
    keeps_together = survey.weights[far & grouped].sum() * 2 > survey.weights[far].sum()
    if np.count_nonzero(survey.totals[:-1]) < 2:
        return bool(keeps_together)
    sizes, totals = (np.bincount(survey.labels + 1, survey.weights * rows)[1:] for rows in (far, True))
    main = sizes.argmax()
    chance = (totals[main] / totals.sum()) ** np.count_nonzero(far & (survey.labels == main))
    is_one_class = sizes[main] >= 0.9 * sizes.sum()
    if is_one_class and chance < 1e-3:
        return True
    return bool(keeps_together and (is_one_class or (sizes > MAX_WILD_SHARE / 2 * totals).any()))


def find_strays(survey: Survey, X: Array, steps: Array) -> list[tuple[int, float]]:
    """Columns and values of lone cells that no fence can catch, as other clusters lie further out."""
    values, window = np.sort(X, axis=0), max(len(X) // 10, 8)
    if len(X) < 4 * window:
        return []
    padded = np.pad(values, ((window + 2, window + 2), (0, 0)), constant_values=np.nan)

    def shifted(places: int) -> Array:
        return padded[window + 2 + places :][: len(X)]

    is_lone = ~np.isnan(values)
    for sign in (-1, 1):  # the second neighbour is judged, so that two strays do not hide each other
        width = np.maximum(abs(shifted(sign * (window + 2)) - shifted(2 * sign)), steps)
        is_lone &= np.isnan(shifted(2 * sign)) | (
            abs(values - shifted(2 * sign)) > STRAY_GAP * np.where(width > 0, width, np.nan)
        )
    class_sizes = np.bincount(survey.labels + 1)[survey.labels + 1]
    return [
        (column, float(values[place, column]))
        for place, column in np.argwhere(is_lone).tolist()
        if (survey.weights * np.where(class_sizes > 2, 1, np.inf))[
            X[:, column] == values[place, column]
        ].sum()
        < MAX_WILD_SHARE / 2 * survey.weights.sum()
    ]
