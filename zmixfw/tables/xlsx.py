"""Read a worksheet. Only cells that hold something are kept, however far apart they lie."""

import math
import re
import zipfile
import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl import utils

from zmixfw.arrays import Array
from zmixfw.tables import limits
from zmixfw.tables.cells import SUMMARY, TOTAL, UNCOMPUTED
from zmixfw.tables.grid import BATCH, Grid
from zmixfw.tables.memory import Memory
from zmixfw.tables.options import Layout
from zmixfw.tables.workbook import MAX_ENTRIES, Workbook, text_size, unescaped

LAST_ROW = 2**20
WIDEST_GAP = 20  # empty columns; with no header, those in a narrower gap keep their numbers
FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ExpatError, LookupError, ValueError, OverflowError, TypeError),
)


def read_xlsx(data: bytes, layout: Layout, memory: Memory) -> Grid:
    try:
        book = Workbook(data)
        wanted = layout.sheet or memory.sheet or ""
        named = [name for name in book.sheets if name.casefold() == wanted.casefold()]
        filled = _filled(book, named) or _filled(book, book.sheets)
        if len(filled) == 1 and (filled == named or not layout.sheet):
            notes = [f"Read the sheet {filled[0]!r}."] if memory.sheet and not layout.sheet else []
            return _Sheet(book, filled[0]).grid(layout.skip_rows or 0, notes)
    except limits.TooLarge:
        raise
    except FAULTS as error:
        raise ValueError(f"is damaged or cut short, or is not an xlsx workbook ({error}).") from None
    raise ValueError(f"has data in the sheets {filled}. Choose one with --sheet." if filled else "is empty.")


def _filled(book: Workbook, names: Iterable[str]) -> list[str]:
    return [name for name in names if any(_Sheet(book, name).cells())]


class _Sheet:
    def __init__(self, book: Workbook, name: str) -> None:
        self.book, self.part = book, book.sheets[name]
        self.merges = array("i")  # left, top, right and bottom of each range
        self.is_computed = False  # whether any formula has a value other than 0

    def cells(self) -> Iterator[tuple[int, int, str, float, bool]]:
        """Row, column, text, number or NaN, and whether it is a formula."""
        row, column, value, is_formula = 0, 0, None, False
        # A cell need not give its address, and its row's number is known only when the row ends.
        waiting: list[tuple[int, str, float, bool]] = []
        runs: list[str] = []
        size = inline = 0
        for parent, tag, attributes, text in self.book.elements(self.part):
            if tag == "v" and parent == "c":
                value = text
            elif tag == "c" and parent == "row":
                column = (
                    utils.column_index_from_string(attributes["r"].rstrip("0123456789"))
                    if "r" in attributes
                    else column + 1
                )
                if value or runs or is_formula:
                    shown, number = self._value(attributes, "".join(runs) if runs else value, is_formula)
                    if shown:
                        waiting.append((column, shown, number, is_formula))
                        limits.check("bytes of unpacked text", size := size + text_size(shown))
                        limits.check("columns", len(waiting))
                value, runs, inline, is_formula = None, [], 0, False
            elif tag == "t" and parent != "rPh":
                runs.append(text)
                limits.check("characters in a row", inline := inline + text_size(text))
            elif tag == "f" and parent == "c":
                is_formula = True
            elif tag == "row" and parent == "sheetData":
                row, column = int(float(attributes.get("r", row + 1))), 0
                if waiting and not 0 < row <= LAST_ROW:
                    raise ValueError(f"it has cells in row {row:,}, and a sheet ends at {LAST_ROW:,}")
                for cell in waiting:
                    yield row, *cell
                waiting = []
            elif tag == "mergeCell":
                if len(self.merges) > 4 * MAX_ENTRIES:
                    raise ValueError(f"it has over {MAX_ENTRIES:,} merged ranges")
                left, top, right, bottom = utils.range_boundaries(attributes["ref"])
                self.merges.extend([left or 1, top or 1, right or 2**14, min(bottom or LAST_ROW, LAST_ROW)])

    def _value(self, cell: dict[str, str], value: str | None, is_formula: bool) -> tuple[str, float]:
        kind = cell.get("t", "n")
        if not value:
            return "" if kind == "str" and value is not None else UNCOMPUTED * is_formula, math.nan
        self.is_computed |= is_formula and value != "0"
        if kind == "n":
            number = float(value)
            if (style := cell.get("s", "0")) in self.book.date_styles:
                return self.book.date(number, style), math.nan
            return value if value.lstrip("-").isdecimal() else str(number), number
        if kind == "s":
            return self.book.strings[int(value)], math.nan
        if kind == "b":
            return str(value in ("1", "true")), math.nan
        return str(utils.datetime.from_ISO8601(value)) if kind == "d" else unescaped(value), math.nan

    def _read(self, skip_rows: int) -> tuple[Array, Array, Any, Array]:
        """The cells' rows and columns, and their texts and numbers, which end with an empty cell."""
        rows, columns, numbers, formulas = array("i"), array("i"), array("d"), array("b")
        batches, batch = [], []
        for row, column, text, number, is_formula in self.cells():
            if row > skip_rows:
                rows.append(row)
                columns.append(column)
                numbers.append(number)
                formulas.append(is_formula)
                batch.append(text)
            if len(batch) > BATCH:
                batches.append(pa.array(batch))
                batch = []
        texts, stored = pa.concat_arrays([*batches, pa.array([*batch, ""])]), np.append(numbers, np.nan)
        # Some libraries store 0 for every formula, and leave the sums to the spreadsheet.
        if self.book.recalculates and not self.is_computed and any(formulas):
            unknown = np.append(formulas, 0).astype(bool) & (stored == 0)
            texts, stored = pc.if_else(unknown, UNCOMPUTED, texts), np.where(unknown, np.nan, stored)
        return np.asarray(rows), np.asarray(columns), texts, stored

    def grid(self, skip_rows: int, notes: list[str]) -> Grid:
        rows, columns, texts, stored = self._read(skip_rows)
        numbers, letters = np.unique(rows), np.unique(columns)
        steps = np.diff(letters, prepend=letters[:1] - 1)
        places = np.cumsum(np.where(steps > WIDEST_GAP, 1, steps)) - 1
        width = int(places.max(initial=0)) + 1
        limits.check_shape(len(numbers), width)
        # An empty cell inside the table takes as much room as a full one.
        limits.check("XML elements", len(numbers) * width)
        empty = len(rows)
        source = np.full((len(numbers), width), empty, dtype=np.int32)
        source[numbers.searchsorted(rows), places[letters.searchsorted(columns)]] = np.arange(empty)
        headings, across = np.zeros(len(numbers), dtype=bool), []
        is_alone = (source != empty).sum(axis=1) == 1
        for first, end, column, is_wide, bounds in self._merged(numbers, letters):
            merged = source[first:end, places[column]]
            merged[:] = merged[0]  # a label beside several rows is each one's label
            if not is_wide or merged[0] == empty:
                continue
            if is_alone[first]:
                headings[first] = True
            elif not re.fullmatch(f"(?i){TOTAL}|{SUMMARY}", texts[merged[0]].as_py()[:100]):
                across.append((int(numbers[first]), _address(*bounds)))
        after_gaps = numbers[1:][np.diff(numbers) > 1]
        if headings.any():
            notes = [*notes, f"Skipped {headings.sum()} merged headings, from row {numbers[headings][0]}."]
        numbers, cells = numbers[~headings], source[~headings].ravel()
        limits.check("bytes of unpacked text", int(np.asarray(pc.binary_length(texts))[cells].sum()))
        starts = np.arange(len(numbers) + 1) * width
        return Grid("xlsx", numbers, starts, texts.take(cells), after_gaps, stored[cells], across, notes)

    def _merged(self, numbers: Array, letters: Array) -> Iterator[tuple[int, int, int, bool, Array]]:
        """Among the rows and columns that hold cells: each range's rows, its column, and if it has more."""
        ranges = np.asarray(self.merges).reshape(-1, 4)
        firsts, ends = numbers.searchsorted(ranges[:, 1]), numbers.searchsorted(ranges[:, 3], "right")
        lefts, rights = letters.searchsorted(ranges[:, 0]), letters.searchsorted(ranges[:, 2], "right")
        limits.check("cells", int((ends - firsts).sum()))
        has_value = np.isin(ranges[:, 1], numbers) & np.isin(ranges[:, 0], letters) & (firsts < ends)
        for at in np.flatnonzero(has_value):
            yield firsts[at], ends[at], lefts[at], rights[at] - lefts[at] > 1, ranges[at]


def _address(left: int, top: int, right: int, bottom: int) -> str:
    return f"{utils.get_column_letter(left)}{top}:{utils.get_column_letter(right)}{bottom}"
