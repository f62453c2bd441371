"""What a numeric column holds besides ordinary measurements: steps, spikes, sentinels and wild cells."""

import math
import re
from collections.abc import Mapping

import attrs
import numpy as np

from zmixfw.arrays import Array

ABSURD = 10  # ranges beyond the training range


@attrs.frozen
class Finding:
    """What was found in one numeric column. Print it for words.

    Attributes:
        step: The unit that its values are rounded to, or 0.
        spikes: Values that are far commoner than their neighbours, with their shares of the cells. Each
            kernel has its own chance of each.
        sentinels: The same for distant values that stand for "not known". They count as missing cells.
        fences: Cells below the first or above the second are wild, and count as missing.
        wild: The share of the cells that are wild.
        middle: The centre from which the fences were measured.

    Example:
        >>> print(Finding(step=1.0, sentinels={-9999.0: 0.02}))
        steps of 1; the sentinel -9999 in 2% of cells, taken as missing
    """

    step: float = 0.0
    spikes: Mapping[float, float] = attrs.field(factory=dict)
    sentinels: Mapping[float, float] = attrs.field(factory=dict)
    fences: tuple[float, float] = (-math.inf, math.inf)
    wild: float = 0.0
    middle: float = 0.0

    @property
    def sets_cells_aside(self) -> bool:
        return bool(self.spikes or self.sentinels or self.wild)

    def __str__(self) -> str:
        sides = zip(("below", "above"), self.fences, strict=True)
        beyond = " or ".join(f"{side} {fence:.4g}" for side, fence in sides if math.isfinite(fence))
        notes = [
            *([f"steps of {self.step:.4g}"] if self.step else []),
            *(f"a spike at {value:.10g} in {_cells(share)}" for value, share in self.spikes.items()),
            *(f"{_name(v)} in {_cells(share)}, taken as missing" for v, share in self.sentinels.items()),
            *([f"wild values {beyond} in {_cells(self.wild)}, taken as missing"] if self.wild else []),
        ]
        return "; ".join(notes) or "nothing unusual"


def _name(value: float) -> str:
    return f"the {'sentinel' if is_code(value) else 'stray value'} {value:.10g}"


def _cells(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}% of cells"


def blanked(X: Array, findings: Mapping[int, Finding]) -> Array:
    """A copy of X with NaN in place of spikes, sentinels and wild cells."""
    X = np.array(X, dtype=float, order="F")
    for column, finding in findings.items():
        cells, (low, high) = X[:, column], finding.fences
        if finding.wild:
            cells[(cells < low) | (cells > high)] = np.nan
        for value in (*finding.spikes, *finding.sentinels):
            np.putmask(cells, is_at(cells, value), np.nan)
    return X


def without_absurd_cells(X: Array, plain_range: Array) -> Array:
    """New rows with NaN where a cell lies absurdly far outside `plain_range` (2, d), or outside it as a code.

    A row with nothing else to go by keeps its cells.
    """
    low, high = plain_range
    span = np.where(high > low, high - low, np.nan)
    if not (odd := np.less(X, low - span) | np.greater(X, high + span)).any():
        return X
    values, places = np.unique(X[odd], return_inverse=True)
    are_codes = np.array([is_code(value) and abs(value) > 9 for value in values.tolist()])[places]
    absurd = np.less(X, low - ABSURD * span) | np.greater(X, high + ABSURD * span)
    absurd &= ~(absurd | np.isnan(X) | ~(high != low)).all(axis=1, keepdims=True)
    absurd[odd] |= are_codes
    return np.where(absurd, np.nan, X)


def is_at(cells: Array, value: float) -> Array:
    """Which cells hold the value, in double or in single precision."""
    single = float(np.float32(value)) if 1e-30 < abs(value) < 1e30 else value
    at: Array = cells == value if single == value else (cells == value) | (cells == single)
    return at


def is_code(value: float) -> bool:
    """Whether a value is written as people write "not known": 9, -99, 999.9, 9998, 8888 and so on."""
    return re.fullmatch(r"-?(9|99+(\.9+)?|99+[78]|88+|77+)|-9\.9+", f"{value:.7g}") is not None


def is_plain_code(value: float) -> bool:
    """Whether it is a code that could hardly be a price or a score, so that it is safe to overwrite."""
    return is_code(value) and not 0 < value < 9999
