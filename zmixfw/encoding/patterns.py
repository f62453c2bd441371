"""Columns that may be better read in another way: one-hot columns, and skewed ones."""

import numpy as np

from zmixfw.arrays import Array
from zmixfw.survey.summary import Survey

SKEWED = 1.0
CHANCE_PAIRS = 8


def two_valued(survey: Survey) -> Array:
    is_at_an_end = np.equal(survey.X, survey.low) | np.equal(survey.X, survey.high) | np.isnan(survey.X)
    return np.asarray((survey.low < survey.high) & is_at_an_end.all(axis=0))


def one_hot_groups(survey: Survey) -> list[list[int]]:
    """Runs of adjacent 0/1 columns of which no row has two set, though by chance many rows would."""
    are_flags = np.append(two_valued(survey) & (survey.low == 0) & (survey.high == 1), False)
    is_set, groups, run = survey.X == 1, list[list[int]](), list[int]()
    for column, is_flag in enumerate(are_flags.tolist()):
        if run and (not is_flag or is_set[np.ix_(is_set[:, column], run)].any()):
            shares = survey.weights @ is_set[:, run] / survey.weights.sum()
            expected_overlaps = (shares.sum() ** 2 - shares @ shares) / 2 * survey.weights.sum()
            if expected_overlaps > CHANCE_PAIRS:
                groups.append(run)
            run = []
        if is_flag:
            run.append(column)
    return groups


def skewed_ranges(survey: Survey) -> dict[int, tuple[float, float]]:
    """The range of each positive column whose skew a logarithm would mostly remove."""
    ranges = {}
    for column, cells in enumerate(survey.X.T):
        cells, weights = cells[~np.isnan(cells)], survey.weights[~np.isnan(cells)]
        if len(cells) and 0 < cells.min() < cells.max() / 3:
            skew = _skew(cells / cells.max(), weights)
            if skew > max(SKEWED, 1.5 * abs(_skew(np.log(cells), weights))):
                ranges[column] = cells.min(), cells.max()
    return ranges


def _skew(cells: Array, weights: Array) -> float:
    centred, shares = cells - np.average(cells, weights=weights), weights / weights.sum()
    return float(shares @ centred**3 / (shares @ centred**2) ** 1.5)
