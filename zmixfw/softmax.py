"""Turn log joint densities into responsibilities, in place."""

import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.compiled import loops_for

# exp(-37) is lost in any sum that also holds a 1. Exact zeros let later steps skip rows.
NEGLIGIBLE = -37.0
SINGLE_NEGLIGIBLE = -20.0  # the same in single precision
UNDERFLOW = -700.0


def softmax(values: Array, floor: float = NEGLIGIBLE, repeats: int = 1) -> Array:
    """Overwrite each column of the C-ordered `values` (m, n) with its softmax; return the log-sum-exps (n,).

    Entries further than `floor` below their column's largest become exactly 0.
    A column with no finite entry gives NaN. `repeats` says how many such calls a pass makes.

    Example:
        >>> values = np.log([[1.0], [3.0]])
        >>> np.exp(softmax(values)).round(6), values.ravel().round(6)
        (array([4.]), array([0.25, 0.75]))
    """
    if (
        values.flags.c_contiguous
        and values.dtype in (float, np.float32)
        and (loops := loops_for(values.size * repeats))
    ):
        if values.dtype != float:
            floor = SINGLE_NEGLIGIBLE if floor == NEGLIGIBLE else max(floor, NEGLIGIBLE)
        peaks, totals = loops.softmax(values, floor)
    else:
        peaks = values.max(axis=0)
        values -= peaks
        _exp_above(values, floor)
        totals = values.sum(axis=0)
        values *= 1 / totals
    log_totals: Array = np.log(totals) + peaks
    return log_totals


def _exp_above(values: Array, floor: float) -> None:
    kept = values > floor
    if np.count_nonzero(kept) > 0.6 * values.size:
        np.exp(values, out=values)
        values *= kept
    else:
        flat, places = values.reshape(-1), np.flatnonzero(kept)
        exponentials = np.exp(flat.take(places))
        flat.fill(0)
        flat[places] = exponentials
