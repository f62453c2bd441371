"""Find the rows of totals, averages and the like that people add to a table."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from zmixfw.arrays import Array
from zmixfw.tables.cells import SUMMARY, TOTAL
from zmixfw.tables.column import Kind, matches
from zmixfw.tables.numbers import rough_numbers
from zmixfw.tables.table import Table

MOST = 12  # at the foot
# Unlike SUMMARY, these words need the figures or their neighbours to bear them out. Max may be a person.
MAYBE = r"(min(imum)?|max(imum)?|count|n|sd|var(iance)?|[257][05]%)[.:]?"
Statistic = Callable[[Array], Any]
STATISTICS: list[Statistic] = [
    *(np.sum, np.mean, np.median, np.min, np.max, len, np.std),
    lambda values: np.std(values, ddof=1),
]


def find_summaries(table: Table, names: Sequence[str], label: str | None) -> Array:
    """Which rows are summaries. `names` are the columns to look at, apart from the label."""
    search, n_rows = _Search(table, names, label), len(table.rows)
    keep = np.ones(n_rows, dtype=bool)
    keep[search.totals()] = False
    rows = np.arange(n_rows, dtype=np.int32)[keep]
    for size in range(min(MOST, len(rows) - 3), 0, -1):
        if search.are_summaries(rows[-size:], rows[:-size]):
            keep[rows[-size:]] = False
            break
    return ~keep


class _Search:
    def __init__(self, table: Table, names: Sequence[str], label: str | None) -> None:
        self.names, self.label = names, table.peek(label) if label else None
        self.numbers = cache(lambda name: rough_numbers(table.peek(name), table.layout.decimal))
        self.n_rows = len(table.rows)
        # A summary is named in the label, or in one of the columns at either edge.
        edges = map(table.peek, dict.fromkeys([*names[:20], *names[-20:], *filter(None, [label])]))
        self.worded = [column for column in edges if column.kind not in (Kind.NUMBER, Kind.DATE)]
        self.sure, self.maybe = self._named(SUMMARY, 1), self._named(MAYBE, 1)
        # A row with the label of other rows is data, unless it adds them up.
        self.is_odd = np.zeros(self.n_rows, dtype=bool)
        if self.label is not None:
            self.is_odd = ((self.label.counts == 1) | self.label.marks((), usual=False))[self.label.codes]
            self.sure, self.maybe = self.sure & self.is_odd, self.maybe & self.is_odd

    def _named(self, pattern: str, most: int) -> Array:
        """The rows with such a word. One that many rows hold is a level, as "average" is of a rating."""
        rows = np.zeros(self.n_rows, dtype=bool)
        for column in self.worded:
            if (found := matches(column.heads, f"(?i){pattern}")).any():
                rows |= (found & (column.counts <= most))[column.codes]
        return rows

    def totals(self) -> list[int]:
        """Rows anywhere that are called totals, and add up the group above them or the whole table."""
        named = self._named(TOTAL, self.n_rows // 3)
        places = np.flatnonzero(named).tolist()
        if not 0 < len(places) <= 2000:
            return []
        starts = [0, *(row + 1 for row in places[:-1])]
        return [
            row
            for start, row in zip(starts, places, strict=True)
            if self._holds(row, np.arange(start, row), np.sum)
            or (row in (places[0], places[-1]) and self._holds(row, ~named, np.sum))
        ]

    def are_summaries(self, foot: Array, body: Array) -> bool:
        @cache
        def is_sure(row: int) -> bool:
            # In a column of few values, or of both signs, a sum could be chance.
            return bool(self.sure[row]) or (
                self._holds(row, body, np.sum)
                and any(
                    values[row] > 0 and (values > 0).sum() > 5 and not (values < 0).any()
                    for values in map(self.numbers, self.names)
                )
            )

        def is_summary(row: int) -> bool:
            if is_sure(row):
                return True
            has_company = any(map(is_sure, foot))
            if self.maybe[row]:
                return has_company or any(self._holds(row, body, statistic) for statistic in STATISTICS)
            if self.is_odd[row] and has_company:
                return any(self._holds(row, body, statistic, least=2) for statistic in STATISTICS)
            is_suspect = self.is_odd[row] or (has_company and self.label is None)
            return is_suspect and self._holds(row, body, np.mean, least=2)

        return all(map(is_summary, foot[::-1]))

    def _holds(self, row: int, body: Array, statistic: Statistic, least: int = 1) -> bool:
        """Whether the row has `least` numbers or more, each that statistic of the body, to rounding."""
        n_found = 0
        for values in map(self.numbers, self.names):
            if np.isfinite(value := values[row]):
                above = values[body]
                if len(above := above[np.isfinite(above)]) < 2:
                    return False
                with np.errstate(over="ignore", invalid="ignore"):
                    exact = float(statistic(above))
                rounding = 0.5 * 10.0 ** -len(np.format_float_positional(value).partition(".")[2])
                # Rounding to whole numbers would let most rows of small counts pass for their mean.
                if not abs(value - exact) <= max(2e-3 * abs(exact), min(rounding, 0.051)):
                    return False
                n_found += 1
        return n_found >= least
