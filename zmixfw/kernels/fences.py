"""Shortlist the cells that may be wild: those beyond a gap that a heavy tail would not explain.

In a Pareto tail, the k-th gap from the end on a log scale, times k, is exponential with one mean for all k
(Rényi, 1953). Lighter tails have smaller gaps still.
"""

import numpy as np

from zmixfw.arrays import Array, typical_spread
from zmixfw.survey import Survey

MAX_WILD_SHARE = 0.1  # on each side of a column. More is left to the kernels
LIGHTEST_TAIL = 0.12  # the mean scaled gap of a Gaussian's outer values
FAR = 8  # times the stretch from a quartile to a decile. A column with no cell so far out is not searched
COMPARED_ROWS = 24
PSEUDO_ROWS = 3
SURPRISE = 6.5  # nats for the outermost gap. The k-th needs 2 log k more, so that all add up to little


def find_fences(survey: Survey, columns: Array) -> tuple[Array, Array]:
    """The fences (2, d) and the scales (d,) of the given `columns` (d,). The others' fences are infinite.

    A side with no gap is fenced at its range, so no training cell lies beyond.
    """
    ordered = np.sort(survey.X, axis=0)
    columns = columns & (survey.low < survey.high)
    fences = np.where(columns, [survey.low, survey.high], [[-np.inf], [np.inf]])
    n_observed = np.count_nonzero(ordered == ordered, axis=0)
    levels = np.outer([MAX_WILD_SHARE, 0.25, 0.75, 1 - MAX_WILD_SHARE], n_observed - 1)
    levels[:2] = np.ceil(levels[:2])
    low, first, third, high = np.take_along_axis(ordered, levels.astype(int).clip(0), axis=0)
    scales = np.where(high > low, high - low, survey.high - survey.low) / 2
    has_far_cells = (low - survey.low > FAR * (first - low)) | (survey.high - high > FAR * (high - third))
    unit = survey.totals.sum() / survey.weights.sum() / survey.copies
    for column in np.flatnonzero(columns & has_far_cells & (n_observed > 2)):
        cells = survey.X[:, column]
        observed = ~np.isnan(cells)
        # The sample may lack the furthest cell, but the range has it.
        values, places = np.unique([*cells[observed], *fences[:, column]], return_inverse=True)
        weights = np.bincount(places[:-2], survey.weights[observed] * unit, len(values))
        counts = np.bincount(places[:-2], survey.counts[observed], len(values))
        if len(values) > 2:
            scales[column] = scale = float(f"{typical_spread(values):.3g}")
            rows, thinning = weights.clip(1), (weights / counts.clip(1)).clip(1)
            # Where a class lies is not wild, however few its rows.
            medians = [np.nanmedian(cells[run]) for run in survey.runs if observed[run].any()]
            below = _fence(-values, rows, thinning, -min(low[column], *medians), scale)
            above = _fence(values[::-1], rows[::-1], thinning[::-1], max(high[column], *medians), scale)
            fences[:, column] = max(fences[0, column], -below), min(fences[1, column], above)
    return fences, np.where(columns, scales, 1)


def _fence(values: Array, counts: Array, thinning: Array, least: float, scale: float) -> float:
    """Just above the innermost surprising gap, from `least` up, among falling values. Infinity if none.

    Each value stands for `counts` rows, of which the sample has one in `thinning`.
    """
    ranks = counts.cumsum()
    middle = max(int(ranks.searchsorted(ranks[-1] / 2)), 1)
    tail, ranks = values[: middle + 1], ranks[:middle]
    distances = tail - tail[-1] + scale
    scaled = ranks * np.log(distances[:-1] / distances[1:])
    factors = np.maximum.accumulate(thinning[: middle + 1])[1:]
    # Hill's estimate from the next rows in, which a few more rows shrink to a Gaussian's.
    last = ranks.searchsorted(ranks + np.maximum(4 * ranks, COMPARED_ROWS * factors)).clip(max=middle - 1)
    n_inner, totals = ranks[last] - ranks + PSEUDO_ROWS, scaled.cumsum()
    means = (totals[last] - totals + PSEUDO_ROWS * LIGHTEST_TAIL) / n_inner
    resolution = 2 * scale / len(values)  # rounded values always lie so far apart
    excess = scaled - ranks * np.log1p(resolution / distances[1:])
    # Where the sample has only some of the rows, its gaps are wider.
    sampled = np.maximum(ranks / factors, 1)
    bars = (SURPRISE + 2 * np.log(sampled) + np.log(factors * sampled / ranks)) * ranks / sampled
    is_surprising = excess > means.clip(LIGHTEST_TAIL) * bars
    is_surprising &= (tail[1:] >= least) & (n_inner >= ranks) & (distances[0] > 2 * distances[1:])
    if not is_surprising.any():
        return np.inf
    gap = np.flatnonzero(is_surprising)[-1]
    return float(tail[gap + 1] + min(tail[gap] - tail[gap + 1], scale) / np.pi)
