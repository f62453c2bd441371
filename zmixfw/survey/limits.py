"""What a numeric column can hold: where it ends, how many cells lie at an end, and whether they are whole."""

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.survey.findings import blanked
from zmixfw.survey.summary import Survey

HEAP_ROWS = 3
HEAP_SHARE = 0.01
SIGNS = np.array([[1], [-1]])


@attrs.frozen(eq=False)
class Limits:
    """A column ends at 0 if it never crosses it, or at its last value if rows are heaped there.

    Attributes:
        ends: (2, d), the least and the greatest value, which may be infinite.
        heaps: (2, d), the share of the cells at each end.
        whole: (d,), whether all cells are whole numbers.
    """

    ends: Array
    heaps: Array
    whole: Array

    @classmethod
    def of(cls, survey: Survey) -> "Limits":
        X = blanked(survey.X, {c: attrs.evolve(own, spikes={}) for c, own in survey.findings.items()})
        seen = np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
        is_at = (seen[:, None] == X) & ~np.isnan(X)
        masses = np.einsum("n,snd->sd", survey.weights, is_at)
        shares = masses / (survey.weights @ ~np.isnan(X)).clip(1e-300)
        is_heap = ((masses >= HEAP_ROWS) & (shares > HEAP_SHARE)) | (seen[0] == seen[1]) | (seen == 0)
        # The sample may lack the last value, unless that was set aside.
        last = np.where(
            seen == [np.fmin.reduce(survey.X), np.fmax.reduce(survey.X)], [survey.low, survey.high], seen
        )
        is_heap &= last == seen
        ends = np.where(is_heap, seen, cls.by_sign(last).ends)
        ends[1, (last[0] >= 0) & (last[1] <= 1) & (last[1] > 0.9) & ~is_heap[1]] = 1  # shares of a whole
        return cls(ends, np.where(is_heap, shares, 0), _is_whole(X))

    @classmethod
    def by_sign(cls, ranges: Array) -> "Limits":
        """All that the columns' ranges (2, d) tell."""
        ends = np.where(SIGNS * ranges >= 0, 0, -np.inf * SIGNS)
        return cls(ends, np.zeros(ends.shape), np.zeros(ends.shape[1], dtype=bool))

    def widened(self, X: Array) -> "Limits":
        """After more rows, without what they contradict."""
        ranges = np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
        is_crossed = SIGNS * ranges < SIGNS * self.ends
        ends = np.where(is_crossed, self.by_sign(ranges).ends, self.ends)
        return Limits(ends, np.where(is_crossed, 0, self.heaps), self.whole & _is_whole(X))

    def thresholds(self, draws: Array) -> Array:
        """(2, d): the cells of a model's `draws` beyond these would give each end its real share."""
        found = np.full(self.ends.shape, -np.inf)
        for side, column in np.argwhere(self.heaps):
            cells, end = SIGNS[side] * draws[:, column], SIGNS[side] * self.ends[side, column]
            others = np.sort(cells[cells != end])
            if (wanted := round(self.heaps[side, column] * len(cells)) - (cells == end).sum()) > 0:
                found[side, column] = others[wanted - 1] if wanted < len(others) else np.inf
        return np.asarray(SIGNS * found)

    def applied(self, draws: Array, thresholds: Array) -> Array:
        """Draws (n, d) that the columns can hold. One past an end, and not in its heap, is mirrored."""
        low, high = self.ends
        cells = np.where(draws < low, 2 * low - draws, np.where(draws > high, 2 * high - draws, draws))
        cells = np.where(self.whole, cells.round(), cells)
        inner = self.ends + SIGNS * (self.whole & (self.heaps > 0) & (high - low > 1))
        cells = np.clip(cells, *inner)
        cells = np.where((draws >= thresholds[1]) | (draws == high), high, cells)
        return np.asarray(np.where((draws <= thresholds[0]) | (draws == low), low, cells) + 0.0)


def _is_whole(X: Array) -> Array:
    return np.asarray(~(np.floor(X) < X).any(axis=0))
