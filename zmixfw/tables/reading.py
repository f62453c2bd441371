"""Open a file of any supported format as a table."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from zmixfw.tables import limits
from zmixfw.tables.cells import name_key
from zmixfw.tables.delimited import NOT_A_TABLE, read_text
from zmixfw.tables.grid import Grid, Row
from zmixfw.tables.header import find_start
from zmixfw.tables.memory import Memory
from zmixfw.tables.options import Layout
from zmixfw.tables.table import Table, check_names

ROWS_EXAMINED = 2000
CELLS_EXAMINED = 200_000
UNSUPPORTED = {b"\xd0\xcf\x11\xe0": "an old Excel (.xls) file", b"\x1f\x8b": "compressed with gzip"}


def read_table(
    path: Path, layout: Layout, expected: Collection[object] = (), memory: Memory | None = None
) -> Table:
    """`expected` are names that the header would hold, if there is one. `memory` is for prediction."""
    if layout.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ','; got {layout.decimal!r}.")
    try:
        return _read(path, layout, {name_key(name) for name in expected}, memory or Memory())
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None


def _read(path: Path, layout: Layout, expected: set[str], memory: Memory) -> Table:
    with open(path, "rb") as stream:
        limits.check("bytes", path.stat().st_size)
        data = stream.read(limits.LIMITS["bytes"] + 1)  # a pipe has no size
    limits.check("bytes", len(data))
    if data.startswith(b"PAR1"):
        from zmixfw.tables.parquet import read_parquet

        return read_parquet(path, data, layout)
    for magic, name in UNSUPPORTED.items():
        if data.startswith(magic):
            raise ValueError(f"is {name}, which is not supported. Save it as CSV or xlsx.")
    if data.startswith(b"PK\x03\x04"):
        from zmixfw.tables.xlsx import read_xlsx

        grid = read_xlsx(data, layout, memory)
    elif path.suffix.lower() in (".json", ".jsonl", ".html", ".xml", ".pdf"):
        raise ValueError(NOT_A_TABLE)
    else:
        grid = read_text(data, layout, expected, memory)
    del data
    return _table(path, grid, layout, expected, memory)


def _table(path: Path, grid: Grid, layout: Layout, expected: set[str], memory: Memory) -> Table:
    if not (n_rows := len(grid.numbers)):
        raise ValueError("is empty.")
    widths = np.diff(grid.starts)
    n_top = min(ROWS_EXAMINED, max(CELLS_EXAMINED // widths.max(), 20), n_rows)
    width = Counter(widths[:n_top][::-1].tolist()).most_common(1)[0][0]
    top, rest = grid.rows(range(n_top)), grid.rows(range(n_rows - 1, n_top - 1, -(n_rows // n_top))[::-1])
    known = layout._replace(missing=[*layout.missing, *memory.missing])
    start, has_header = find_start(top, rest, width, known, expected, memory)
    if memory.skip_rows and layout.skip_rows is None and not has_header:
        raise ValueError(
            f"has no header to mark its start, and the model's table had --skip-rows {memory.skip_rows}. "
            "Give --skip-rows, with 0 if this one starts at the top."
        )
    if (first := start + has_header) == n_rows:
        raise ValueError("has a header but no rows.")
    filled = np.asarray(pc.not_equal(grid.texts, ""))
    starts, ends = grid.starts[first:-1], grid.starts[first + 1 :]
    before = np.concatenate([[0], np.cumsum(filled, dtype=np.int32)], dtype=np.int32)
    is_ragged = (widths[first:] < width) | (before[ends] > before[np.minimum(starts + width, ends)])
    if is_ragged.any():
        at = first + is_ragged.argmax()
        raise ValueError(
            f"has {widths[at]} cells in row {grid.numbers[at]}, and {width} in most rows. "
            "Mend that row, or give --delimiter or --skip-rows."
        )
    for row, cells in grid.merged:
        if row >= grid.numbers[first]:
            raise ValueError(f"has the cells {cells} merged across columns. Unmerge or delete them.")
    used = [filled[starts + place].any() for place in range(width)]
    header = _padded_header(top[start], grid, first, used) if has_header else [""] * width
    # Margins of empty columns are no part of the table, but a gap in the middle keeps its number.
    kept = [place for place in range(width) if header[place] or used[place]]
    if not has_header:
        kept = list(range(kept[0] if grid.format == "xlsx" else 0, kept[-1] + 1))
    names = [header[place] or (f"column {n}" if has_header else str(n)) for n, place in enumerate(kept, 1)]
    check_names(names, n_rows - first)
    places = dict(zip(names, kept, strict=True))
    return Table(
        path,
        layout,
        grid.format,
        names,
        grid.numbers[first:],
        lambda name: grid.column(places[name], first),
        has_header,
        unnamed=frozenset(name for name in names if has_header and not header[places[name]]),
        notes=_notes(grid, start, has_header),
    )


def _notes(grid: Grid, start: int, has_header: bool) -> list[str]:
    notes = (
        [*grid.notes, f"Skipped titles in rows {grid.numbers[:start].tolist()}."] if start else [*grid.notes]
    )
    if len(gaps := grid.after_gaps[grid.after_gaps > grid.numbers[start]]):
        more = " and more" * (len(gaps) > 5)
        notes.append(f"Skipped the empty rows just above rows {gaps[:5].tolist()}{more}.")
    return notes if has_header else [*notes, "There is no header, so columns go by number."]


def _padded_header(header: Row, grid: Grid, first: int, used: list[bool]) -> list[str]:
    names, width = header.cells, len(used)
    if len(names) == width - 1 and not used[-1]:
        return [*names, ""]
    # R writes no name above its row names.
    if len(names) == width - 1 and grid.format != "," and grid.column(0, first).counts.max() == 1:
        return ["", *names]
    if len(names) < width or any(names[width:]):
        raise ValueError(
            f"has {len(names)} names in row {header.number}, but {width} cells in most rows. If commas are "
            "also its decimal mark, save it with semicolons. Otherwise give --delimiter or --skip-rows."
        )
    return names[:width]
