"""Tell titles, a header and the first row of data apart."""

from zmixfw.tables.cells import is_missing, is_number, name_key
from zmixfw.tables.grid import Row
from zmixfw.tables.memory import Memory
from zmixfw.tables.options import Layout


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def find_names(rows: list[Row], expected: set[str]) -> int | None:
    """The first row that holds every expected name."""
    return next((place for place, row in enumerate(rows) if expected <= set(map(name_key, row.cells))), None)


def find_start(
    top: list[Row], rest: list[Row], width: int, layout: Layout, expected: set[str], memory: Memory
) -> tuple[int, bool]:
    """Where in `top` the table begins, and whether it begins with names. `rest` samples the other rows."""
    if memory.header and layout.header is not False and (named := find_names(top, expected)) is not None:
        return named, True
    rows = top + rest
    # The fullest tenth may hold notes in the margin.
    counts = sorted(_filled(row) for row in top if len(row.cells) == width)
    fullest = counts[len(counts) * 9 // 10]

    def is_title(row: Row, below: Row) -> bool:
        if _numbers(row.cells) > _filled(row) / 2:
            return False
        is_comment = row.cells[0].startswith("#")
        is_above_names = len(below.cells) in (width, width - 1) and not _numbers(below.cells)
        misfits = len(row.cells) != width and (
            is_comment or (is_above_names and _numbers(rows[-1].cells) > 0)
        )
        return misfits or _filled(row) <= fullest / 2

    last = len(top) - 1
    start = next((place for place in range(last) if not is_title(*rows[place : place + 2])), last)
    has_header = layout.header
    if has_header is None:
        has_header = _holds_names(rows[start], rows[start + 1 :], layout, expected)
    if has_header is None and memory.header is not False:
        raise ValueError(
            f"may hold either names or data in row {rows[start].number}. Give --header or --no-header."
        )
    if has_header:
        return start, True
    # With no header to mark the start, a sparse row may be data.
    sparse = (place for place in range(start) if len(rows[place].cells) == width and _filled(rows[place]) > 1)
    return next(sparse, start), False


def _holds_names(first: Row, body: list[Row], layout: Layout, expected: set[str]) -> bool | None:
    """None if the signs are mixed."""
    if not body:
        return not _numbers(first.cells) and bool(expected & set(map(name_key, first.cells)))
    signs = {"doubt"} if _counts_columns(first.cells) else set()
    for place, cell in enumerate(first.cells):
        column = (row.cells[place] for row in body if place < len(row.cells))
        below = [other for other in column if not is_missing(other, layout.missing)]
        if is_missing(cell, layout.missing):
            continue
        if name_key(cell) in expected and not is_number(cell) and cell not in below:
            return True
        if not below or _numbers(below[:200]) > len(below[:200]) / 2:
            signs.add("data" if is_number(cell) else "names")
        elif cell in below:
            signs.add("data")
        elif len(set(below)) < len(below) / 5:
            signs.add("doubt")  # a value that never comes again, in a column that repeats itself
    if signs == {"data"} or signs - {"doubt"} == {"names"}:
        return "names" in signs
    return None


def _counts_columns(cells: list[str]) -> bool:
    """0, 1, 2 and so on is what pandas writes for columns that have no names."""
    filled = cells[1:] if cells[0] == "" else cells
    return len(filled) > 2 and filled == [str(number) for number in range(len(filled))]
