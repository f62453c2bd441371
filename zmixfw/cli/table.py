"""A file's rows as a table of text with named columns."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import attrs
import pandas as pd

from zmixfw.cli.cells import name_key
from zmixfw.cli.files import Row, Sheet, read_sheet
from zmixfw.cli.header import ROWS_EXAMINED, find_start
from zmixfw.cli.options import Layout


@attrs.frozen(eq=False)
class Table:
    """Text cells, indexed by row in the file. Without a header, columns are named "1", "2" and so on."""

    path: Path
    cells: Any
    has_header: bool
    notes: list[str]
    layout: Layout
    delimiter: str
    categories: frozenset[str]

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


def _table(path: Path, sheet: Sheet, layout: Layout, expected: set[str]) -> Table:
    rows = sheet.rows
    if not rows:
        raise ValueError("is empty.")
    width = Counter(len(row.cells) for row in reversed(rows[:ROWS_EXAMINED])).most_common(1)[0][0]
    start, has_header = (0, True) if sheet.has_names else find_start(rows, width, layout, expected)
    body = rows[start + has_header :]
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
    kept = used if has_header else list(range(0 if sheet.delimiter else used[0], used[-1] + 1))
    names = [names[place] or (f"column {n}" if has_header else str(n)) for n, place in enumerate(kept, 1)]
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise ValueError(f"has more than one column named {name!r}. Rename one.")
    cells, notes = cells[kept].set_axis(names, axis=1), _notes(rows, start, has_header)
    return Table(path, cells, has_header, notes, layout, sheet.delimiter, sheet.categories & set(names))


def _notes(rows: list[Row], start: int, has_header: bool) -> list[str]:
    notes = [f"Skipped titles in rows {[row.number for row in rows[:start]]}."] if start else []
    if gaps := [row.number for row in rows[start + 1 :] if row.follows_gap]:
        notes.append(f"Skipped the empty rows just above rows {gaps[:5]}{' and more' * (len(gaps) > 5)}.")
    return notes if has_header else [*notes, "There is no header, so columns go by number."]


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
