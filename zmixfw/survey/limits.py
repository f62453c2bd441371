"""What a numeric column can hold: where it ends, how its cells are spread, and the grid that they lie on."""

from collections.abc import Mapping

import attrs
import numpy as np

from zmixfw.arrays import Array, ranges_of
from zmixfw.survey.findings import blanked
from zmixfw.survey.summary import Survey

HEAP_ROWS = 3
HEAP_SHARE = 0.01
OFF_GRID = 2e-3  # of a step: single precision may err by so much
SIGNS = np.array([[1], [-1]])
_TAIL = np.array([0.001, 0.003, 0.007, 0.015])
LEVELS = np.sort(np.hstack([np.linspace(0, 1, 41), _TAIL, 1 - _TAIL]))


@attrs.frozen(eq=False)
class Limits:
    """A column ends at 0 if it never crosses it, or at its last value if rows are heaped there.

    Attributes:
        ends: (2, d), the least and the greatest value, which may be infinite.
        grid: (2, d), the step between a column's values, or 0 if there is none, and one of those values.
        quantiles: By place, at `LEVELS`, for each column that has an end. Cells set aside are left out.
    """

    ends: Array
    grid: Array
    quantiles: Mapping[int, Array]

    @classmethod
    def of(cls, survey: Survey) -> "Limits":
        unsure = {column: attrs.evolve(own, spikes={}) for column, own in survey.findings.items()}
        ends, plain = _ends(survey, blanked(survey.X, unsure)), blanked(survey.X, survey.findings)
        columns = np.flatnonzero(np.isfinite(ends).any(axis=0) & (survey.n_levels == 0) & (ends[0] < ends[1]))
        found = zip(columns.tolist(), _quantiles(plain[:, columns], survey.weights), strict=True)
        steps = np.array([float(f"{step:.4g}") for step in survey.steps])
        origins = np.nan_to_num(np.fmin.reduce(plain))
        turns = origins / np.where(steps > 0, steps, np.nan)
        grid = np.array([steps, np.where(abs(turns - turns.round()) < OFF_GRID, 0, origins)])
        is_whole = np.equal(
            plain, np.floor(plain), where=~np.isnan(plain), out=np.ones(plain.shape, bool)
        ).all(axis=0)
        grid = np.where(_lies_on(plain, grid), grid, np.outer([1, 0], is_whole))
        return cls(ends, grid, {column: own for column, own in found if not np.isnan(own).any()})

    @classmethod
    def by_sign(cls, ranges: Array) -> "Limits":
        """All that the columns' ranges (2, d) tell."""
        return cls(np.where(SIGNS * ranges >= 0, 0, -np.inf * SIGNS), np.zeros(ranges.shape), {})

    def widened(self, X: Array) -> "Limits":
        """After more rows, without what they contradict."""
        ranges = ranges_of(X)
        is_crossed = SIGNS * ranges < SIGNS * self.ends
        return Limits(
            np.where(is_crossed, self.by_sign(ranges).ends, self.ends),
            self.grid * _lies_on(X, self.grid),
            {column: own for column, own in self.quantiles.items() if not is_crossed[:, column].any()},
        )

    def is_beyond(self, X: Array) -> Array:
        low, high = self.ends - SIGNS * 1e-6 * abs(self.ends)  # single precision may cross an end
        return np.asarray(np.less(X, low) | np.greater(X, high))

    def reshaped(self, column: int, cells: Array, model: Array, means: Array, deviations: Array) -> Array:
        """Draws of one column, moved to the data's values for their ranks among the `model`'s quantiles.

        Each was drawn with a mean and a deviation. It moves by at most three of those deviations, and not at
        all if the mean is well inside the ends: a tight kernel, or a cell that its row settles, is right.
        """
        (low, high), data = self.ends[:, column], self.quantiles[column]
        # A heap's true share lies between two of the levels, so it gets half of that stretch.
        edges = (model[:-1] + model[1:]) / 2
        targets = np.where(
            cells <= edges.max(where=data[:-1] == low, initial=-np.inf), low, np.interp(cells, model, data)
        )
        targets = np.where(cells >= edges.min(where=data[1:] == high, initial=np.inf), high, targets)
        room = np.minimum(means - low, high - means) / (deviations + 1e-300)
        moved = cells + ((3 - room) / 1.5).clip(0, 1) * (targets - cells).clip(
            -3 * deviations, 3 * deviations
        )
        is_heaped = np.isin(targets, (low, high)) & (abs(targets - cells.clip(low, high)) <= 4 * deviations)
        return np.where(is_heaped, targets, moved)

    def applied(self, cells: Array) -> Array:
        """Draws (n, d) on the columns' grids. The few that lie beyond an end are mirrored."""
        (low, high), (steps, origins) = self.ends, self.grid
        cells = np.where(cells < low, 2 * low - cells, np.where(cells > high, 2 * high - cells, cells))
        for column in np.flatnonzero(steps).tolist():
            step, origin = steps[column], origins[column]
            on_grid = (
                origin + step * ((cells[:, column].clip(low[column], high[column]) - origin) / step).round()
            )
            cells[:, column] = on_grid.round(6 - int(np.log10(step)))  # or 0.1 × 3 would not be 0.3
        return np.asarray(cells.clip(low, high) + 0.0)


def _ends(survey: Survey, X: Array) -> Array:
    seen = ranges_of(X)
    masses = np.einsum("n,snd->sd", survey.weights, seen[:, None] == X)
    is_heap = (masses >= HEAP_ROWS) & (masses > HEAP_SHARE * (survey.weights @ ~np.isnan(X)))
    # The sample may lack the last value, unless that was set aside.
    last = np.where(seen == ranges_of(survey.X), [survey.low, survey.high], seen)
    is_heap = (is_heap | (seen[0] == seen[1])) & (last == seen)
    ends = np.where(is_heap, seen, Limits.by_sign(last).ends)
    for whole in (1, 100):  # shares and percentages
        ends[1, (last[0] >= 0) & (last[1] <= whole) & (last[1] > 0.97 * whole) & ~is_heap[1]] = whole
    return ends


def _quantiles(X: Array, weights: Array) -> list[Array]:
    found = []
    for cells in X.T:
        order = cells.argsort()[: max(np.count_nonzero(~np.isnan(cells)), 1)]
        below = weights[order].cumsum()
        found.append(cells[order[below.searchsorted(LEVELS * below[-1] * (1 - 1e-9))]])
    return found


def _lies_on(X: Array, grid: Array) -> Array:
    found = grid[0] > 0
    for rows in (X[:4], X):  # a few rows rule out most columns
        turns = (rows[:, found] - grid[1, found]) / grid[0, found]
        found[found] = ~(abs(turns - turns.round()) > OFF_GRID).any(axis=0)
    return np.asarray(found)
