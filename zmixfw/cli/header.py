"""Tell titles, a header and the first row of data apart."""

from zmixfw.cli.cells import is_missing, is_number, name_key
from zmixfw.cli.files import Row
from zmixfw.cli.options import Layout

ROWS_EXAMINED = 2000


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def find_start(rows: list[Row], width: int, layout: Layout, expected: set[str]) -> tuple[int, bool]:
    """Where the table begins below any titles, and whether it begins with names."""
    fullest = max(_filled(row) for row in rows[:ROWS_EXAMINED] if len(row.cells) == width)

    def is_title(row: Row, below: Row) -> bool:
        if _numbers(row.cells) > _filled(row) / 2:
            return False
        is_comment = row.cells[0].startswith("#")
        is_above_names = len(below.cells) in (width, width - 1) and not _numbers(below.cells)
        misfits = len(row.cells) != width and (
            is_comment or (is_above_names and _numbers(rows[-1].cells) > 0)
        )
        return misfits or _filled(row) <= fullest / 2

    last = len(rows) - 1
    start = next((place for place in range(last) if not is_title(*rows[place : place + 2])), last)
    has_header = layout.header
    if has_header is None:
        has_header = _holds_names(rows[start], rows[start + 1 :], layout, expected)
    if has_header:
        return start, True
    # With no header to mark the start, a sparse row may be data.
    sparse = (place for place in range(start) if len(rows[place].cells) == width and _filled(rows[place]) > 1)
    return next(sparse, start), False


def _holds_names(first: Row, body: list[Row], layout: Layout, expected: set[str]) -> bool:
    if not body:
        return not _numbers(first.cells) and bool(expected & set(map(name_key, first.cells)))
    body = body[:: max(len(body) // ROWS_EXAMINED, 1)]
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
    raise ValueError(f"may hold either names or data in row {first.number}. Give --header or --no-header.")


def _counts_columns(cells: list[str]) -> bool:
    """0, 1, 2 and so on is what pandas writes for columns that have no names."""
    filled = cells[1:] if cells[0] == "" else cells
    return len(filled) > 2 and filled == [str(number) for number in range(len(filled))]
