"""The rows of a text file or a worksheet, before the header is found."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
import pyarrow as pa

from zmixfw.arrays import Array
from zmixfw.tables import limits
from zmixfw.tables.column import Column, Kind

BATCH = 2**16


class Row(NamedTuple):
    """`number` is the line or spreadsheet row, from 1."""

    number: int
    cells: list[str]


@attrs.frozen(eq=False)
class Grid:
    """The rows that are not empty, end to end in one Arrow array, as Python's strings take far more room."""

    format: str
    numbers: Array
    starts: Array  # where each row begins in `texts`, and where the last ends
    texts: Any
    after_gaps: Array  # the numbers of the rows that follow an empty one
    stored: Array | None = None  # the cells that are held as numbers
    merged: Sequence[tuple[int, str]] = ()  # ranges across columns, with their first rows
    notes: Sequence[str] = ()

    def rows(self, places: Iterable[int]) -> list[Row]:
        return [
            Row(int(self.numbers[at]), self.texts[self.starts[at] : self.starts[at + 1]].to_pylist())
            for at in places
        ]

    def column(self, place: int, first_row: int) -> Column:
        cells = self.starts[first_row:-1] + place
        stored = None if self.stored is None else self.stored[cells]
        return Column(Kind.UNTYPED, lambda: self.texts.take(cells).dictionary_encode(), stored)


def pack(rows: Iterable[Row], delimiter: str, skip_rows: int) -> Grid:
    numbers, starts, after_gaps, gap = array("q"), array("q", [0]), array("q"), False
    batches, batch, n_cells = [], [], 0
    for number, cells in rows:
        n_cells += len(cells)
        is_empty = not any(cells)
        if number > skip_rows and not is_empty:
            numbers.append(number)
            starts.append(starts[-1] + len(cells))
            batch += cells
            if gap:
                after_gaps.append(number)
        gap = is_empty
        if len(batch) > BATCH:
            limits.check("cells", n_cells)
            batches.append(pa.array(batch, pa.string()))
            batch = []
    limits.check("cells", n_cells)
    texts = pa.concat_arrays([*batches, pa.array(batch, pa.string())])
    return Grid(delimiter, np.asarray(numbers), np.asarray(starts), texts, np.asarray(after_gaps))
