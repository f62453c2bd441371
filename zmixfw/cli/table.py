"""Find the table in a file's rows: its titles, its header and its cells."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from zmixfw.cli.cells import is_missing, is_number, name_key
from zmixfw.cli.files import Row, Sheet, read_sheet
from zmixfw.cli.options import Layout

ROWS_EXAMINED = 2000


@attrs.frozen(eq=False)
class Table:
    """Text cells, indexed by row in the file. Without a header, columns are named "1", "2" and so on."""

    path: Path
    cells: Any
    has_header: bool
    titles: list[int]
    layout: Layout

    def find(self, column: str, option: str) -> str:
        """The column that a user means by a name, a number from 1, or "last"."""
        names = list(self.cells.columns)
        if (name := self.match(column)) is not None:
            return name
        if column == "last" or (column.isdecimal() and 1 <= int(column) <= len(names)):
            return str(names[-1 if column == "last" else int(column) - 1])
        listed = ", ".join(map(repr, names[:30])) + (", …" if len(names) > 30 else "")
        if self.has_header:
            raise ValueError(f"{self.path} has no column {column!r} for {option}. Its columns: {listed}.")
        raise ValueError(
            f"{self.path} has no header, so {option} needs a number from 1 to {len(names)}, or 'last'. "
            "If its first row does hold names, give --header."
        )

    def match(self, name: object) -> str | None:
        if str(name) in self.cells.columns:
            return str(name)
        alike = [own for own in self.cells.columns if name_key(own) == name_key(name)]
        if len(alike) > 1:
            raise ValueError(f"{self.path} has the columns {alike}, and {name!r} could mean either.")
        return alike[0] if alike else None


def read_table(path: Path, layout: Layout, expected: Collection[object] = ()) -> Table:
    """`expected` are names that the header would hold, if there is one."""
    if layout.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ','; got {layout.decimal!r}.")
    try:
        return _table(path, read_sheet(path, layout), layout, {name_key(name) for name in expected})
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _table(path: Path, sheet: Sheet, layout: Layout, expected: set[str]) -> Table:
    rows = sheet.rows
    if not rows:
        raise ValueError("is empty.")
    width = Counter(len(row.cells) for row in reversed(rows[:ROWS_EXAMINED])).most_common(1)[0][0]
    start, has_header = (0, True) if sheet.has_names else _find_start(rows, width, layout, expected)
    titles, body = [row.number for row in rows[:start]], rows[start + has_header :]
    if not body:
        raise ValueError("has a header but no rows.")
    names = _padded_header(rows[start], body, width, sheet.delimiter) if has_header else [""] * width
    for row in body:
        if len(row.cells) < width or any(row.cells[width:]):
            raise ValueError(
                f"has {len(row.cells)} cells in row {row.number}, and {width} in most rows. "
                "Mend that row, or give --delimiter or --skip-rows."
            )
    cells = pd.DataFrame([row.cells[:width] for row in body], [row.number for row in body], dtype="string")
    # Margins of empty columns are no part of the table, but a gap in the middle keeps its number.
    used = [place for place in range(width) if names[place] or (cells[place] != "").any()]
    kept = (
        used
        if has_header
        else list(range(used[0], used[-1] + 1) if not sheet.delimiter else range(used[-1] + 1))
    )
    names = [names[place] or (f"column {n}" if has_header else str(n)) for n, place in enumerate(kept, 1)]
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise ValueError(f"has more than one column named {name!r}. Rename one.")
    return Table(path, cells[kept].set_axis(names, axis=1), has_header, titles, layout)


def _padded_header(header: Row, body: list[Row], width: int, delimiter: str) -> list[str]:
    names = header.cells
    if len(names) == width - 1 and not any(any(row.cells[width - 1 :]) for row in body):
        return [*names, ""]
    # R writes no name above its row names.
    if len(names) == width - 1 and delimiter != "," and len({row.cells[0] for row in body}) == len(body):
        return ["", *names]
    if len(names) < width or any(names[width:]):
        raise ValueError(
            f"has {len(names)} names in row {header.number}, but {width} cells in most rows. If commas are "
            "also its decimal mark, save it with semicolons. Otherwise give --delimiter or --skip-rows."
        )
    return names[:width]


def _find_start(rows: list[Row], width: int, layout: Layout, expected: set[str]) -> tuple[int, bool]:
    """Where the table begins below any titles, and whether it begins with names."""
    fullest = max(_filled(row) for row in rows[-ROWS_EXAMINED:] if len(row.cells) == width)

    def is_title(place: int) -> bool:
        row = rows[place]
        if sum(map(is_number, row.cells)) > max(_filled(row) / 2, 0.5):
            return False
        if _filled(row) <= fullest / 2 or (
            fullest > 1 and row.cells[0].startswith("#") and len(row.cells) != width
        ):
            return True
        # A line of words above another line of words, which fits the table better.
        below = rows[place + 1].cells
        return (
            len(row.cells) != width
            and not any(map(is_number, below))
            and len(below) in (width, width - 1)
            and any(map(is_number, rows[-1].cells))
        )

    start = next((place for place in range(len(rows) - 1) if not is_title(place)), len(rows) - 1)
    has_header = (
        _holds_names(rows[start], rows[start + 1 :], layout, expected)
        if layout.header is None
        else layout.header
    )
    if not has_header:  # with no header to mark the start, a sparse row may be data
        start = next(
            (place for place in range(start) if len(rows[place].cells) == width and _filled(rows[place]) > 1),
            start,
        )
    return start, has_header


def _holds_names(first: Row, body: list[Row], layout: Layout, expected: set[str]) -> bool:
    if not body:
        return not any(map(is_number, first.cells)) and bool(expected & set(map(name_key, first.cells)))
    body = body[:: max(len(body) // ROWS_EXAMINED, 1)]
    for_names, for_data, odd = False, False, False
    for place, cell in enumerate(first.cells):
        below = [row.cells[place] for row in body if place < len(row.cells)]
        below = [other for other in below if not is_missing(other, layout.missing)]
        if is_missing(cell, layout.missing):
            continue
        if (
            name_key(cell) in expected
            and not is_number(cell)
            and below.count(cell) <= 1
            and not _could_be_level(cell, below, first)
        ):
            return True
        if 2 * sum(map(is_number, below[:200])) > len(below[:200]) or not below:
            for_names, for_data = for_names or not is_number(cell), for_data or is_number(cell)
        elif cell in below:
            for_data = True
        elif 5 * len(set(below)) < len(below):
            odd = True  # a value that never comes again, in a column that repeats itself
    counts_up = first.cells[-3:] in (
        [str(n) for n in range(s, s + len(first.cells))][-3:] for s in (-1, 0, 1)
    )
    if for_names and not for_data:
        return True
    if for_data and not (
        for_names or odd or (counts_up and len(first.cells) > 2 and first.cells[0] in ("", "0"))
    ):
        return False
    raise ValueError(f"may hold either names or data in row {first.number}. Give --header or --no-header.")


def _could_be_level(cell: str, below: list[str], first: Row) -> bool:
    return cell in below and any(map(is_number, first.cells))
