"""Turn columns of text into numbers, or say which cell stands in the way."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from zmixfw.cli.cells import MISSING, number_pattern
from zmixfw.cli.table import Table


def present(table: Table, name: str) -> Any:
    """A column's cells that are not missing."""
    cells = table.cells[name]
    return cells[~(cells.str.lower().isin(MISSING) | cells.isin(table.layout.missing))]


def read_numbers(table: Table, names: Sequence[str], advice: str) -> dict[str, Any]:
    """The named columns as floats, under one decimal mark. `advice` goes with a cell that is no number."""
    columns = {name: _tidied(present(table, name)) for name in names}
    decimal, grouped = (table.layout.decimal, True) if table.layout.decimal else _find_decimal(table, columns)
    numbers = {}
    for name, cells in columns.items():
        plain = cells.where(cells.str.fullmatch(number_pattern(decimal, grouped)), "nan")
        values = plain.str.replace("," if decimal == "." else ".", "").str.replace(",", ".").astype(float)
        if len(bad := cells[~np.isfinite(values)]):
            mark = "Give --decimal '.' or ','." if _is_number_somewhere(bad.iloc[0]) else advice
            raise ValueError(f"{_place(table, name, bad)} is not a number like the rest. {mark}")
        numbers[name] = values.reindex(table.cells.index)
    return numbers


def _tidied(cells: Any) -> Any:
    """Without typographic minus signs, and without spaces or apostrophes between groups of thousands."""
    cells, gap = cells.str.replace("\u2212", "-"), "[ '\u00a0\u202f]"
    grouped = cells.str.fullmatch(f"[+-]?[0-9]{{1,3}}(?:{gap}[0-9]{{3}})+(?:[.,][0-9]+)?")
    return cells.mask(grouped, cells[grouped].str.replace(gap, "", regex=True)) if grouped.any() else cells


def _is_number_somewhere(cell: str) -> bool:
    return bool(re.search("[.,]", cell)) and any(
        re.fullmatch(number_pattern(mark, True), cell) for mark in ".,"
    )


def _place(table: Table, name: str, cells: Any) -> str:
    return f"{table.path}, row {cells.index[0]}, column {name!r}: {cells.iloc[0][:60]!r}"


def _find_decimal(table: Table, columns: dict[str, Any]) -> tuple[str, bool]:
    """The decimal mark, and whether the other mark groups thousands. 1,234 alone settles neither."""
    votes, doubtful, mixed = {".": 0, ",": 0}, {}, False
    for name, cells in columns.items():
        marked = cells[cells.str.contains("[.,]")]
        point, comma = (marked.str.fullmatch(number_pattern(mark, True)) for mark in ".,")
        votes["."] += (point & ~comma).sum()
        votes[","] += (comma & ~point).sum()
        has = {mark: marked.str.contains(mark, regex=False) for mark in ".,"}
        mixed |= bool(((point | comma) & has[","] & has["."]).any())
        for mark in ".,":
            if mark not in doubtful and len(either := marked[point & comma & has[mark]]):
                doubtful[mark] = _place(table, name, either)
    decimal, doubt = "," if votes[","] > votes["."] else ".", doubtful.get(",")
    # Semicolons usually go with decimal commas, so there 1.234 alone is as doubtful.
    if table.delimiter == ";" and not votes["."]:
        doubt = doubt or doubtful.get(".")
    if doubt and decimal == "." and not mixed:
        raise ValueError(f"{doubt} may have a decimal mark or group thousands. Give --decimal ',' or '.'.")
    return decimal, mixed
