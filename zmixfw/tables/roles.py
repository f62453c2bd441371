"""Decide what each column of a training table is: a feature, something to leave out, or a doubt.

Files are often sorted by class, so an identifier would leak the label, while a feature that is left out
costs accuracy. Only clear cases are decided here. The user settles the rest.
"""

import re
import shlex
from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.columns import MAX_LEVELS
from zmixfw.tables.cells import DATE, NUMBER_LIKE, QUANTITY
from zmixfw.tables.column import Kind, matches
from zmixfw.tables.options import Roles
from zmixfw.tables.table import Table

LABEL, NUMERIC, CATEGORICAL = "label", "numeric", "categorical"
IDENTIFIER, ROW_NUMBER, INDEX = "identifier", "row number", "stored index"
ID_WORDS = {"id", "uuid", "guid", "identifier", "rowid", "rownames"}
INDEX_NAME = r"index|idx|row|row names|index level \d+|unnamed( \d+)*"
CODE_WORDS = {"number", "num", "no", "nr", "code", "key", "serial"}
ASIDE_WORDS = {"date", "datetime", "timestamp", "comment", "comments", "notes", "remark", "remarks"}


class Doubt(NamedTuple):
    """Why a column may be no feature, and its role if it is one."""

    reason: str
    role: str


def given_roles(table: Table, wishes: Roles) -> dict[str, str]:
    roles: dict[str, str] = {}
    for option, role, columns in (
        ("--label", LABEL, [] if wishes.label is None else [wishes.label]),
        ("--drop", "dropped", wishes.drop),
        ("--numeric", NUMERIC, wishes.numeric),
        ("--categorical", CATEGORICAL, wishes.categorical),
    ):
        for name in (table.find(column, option) for column in columns):
            if roles.setdefault(name, role) != role and (roles[name], role) != (LABEL, CATEGORICAL):
                raise ValueError(f"The column {name!r} cannot be both {roles[name]} and {role}.")
    return roles


def settled(table: Table, roles: dict[str, str | Doubt]) -> dict[str, str]:
    """The roles in the table's order, or one message about every doubt."""
    questions = [
        f"{name!r} {role.reason}: give --drop {shlex.quote(name)} or --{role.role} {shlex.quote(name)}."
        for name in table.names
        if isinstance(role := roles[name], Doubt)
    ]
    if questions:
        raise ValueError(
            f"{table.path} does not show whether to learn from some columns. {' '.join(questions)}"
        )
    return {name: str(roles[name]) for name in table.names}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _is_named(name: str, words: set[str]) -> bool:
    name_words = _words(name)
    return bool(words & {*name_words[:1], *name_words[-1:]})


def _is_named_as_index(table: Table, name: str) -> bool:
    is_corner = name in table.unnamed and name == table.names[0]  # as pandas and R write an index
    return is_corner or re.fullmatch(INDEX_NAME, " ".join(_words(name))) is not None


def text_role(table: Table, name: str) -> str | Doubt:
    """NUMERIC means that the column is to be read as numbers, and judged by `number_role`."""
    column = table.column(name)
    if column.kind is Kind.NUMBER:
        return NUMERIC
    counts = np.where(column.gaps(table.layout.missing), 0, column.counts)
    heads, n_cells, n_levels = column.heads, counts.sum(), np.count_nonzero(counts)

    def holding(pattern: str) -> Array:
        found: Array = counts[matches(heads, pattern) & (counts > 0)]
        return found

    if n_levels < 2:
        return "constant" if n_levels else "empty"
    if name in table.unnamed and n_cells < len(table.rows) / 10:
        return "notes in the margin"
    numbers = holding(NUMBER_LIKE)
    is_numeric = numbers.sum() >= n_cells / 2 or len(numbers) > 20
    if _is_named(name, ID_WORDS) and not (
        is_numeric and holding("[+-]?[0-9]*[.,][0-9]+").sum() > n_cells / 2
    ):
        return IDENTIFIER
    if column.kind is Kind.DATE or holding(DATE).sum() > 0.9 * n_cells:
        return "date"
    seldom_repeats = n_levels > MAX_LEVELS or n_levels > max(n_cells / 2, 10)
    # A spreadsheet keeps leading zeros only in a cell that was made text on purpose.
    is_code = (table.format == "xlsx" or seldom_repeats) and holding("[0-9]+").sum() == n_cells
    is_code = is_code and len(holding("0[0-9]+")) > 0
    if column.kind is Kind.UNTYPED and not is_code:
        if is_numeric or (n_levels > 20 and holding(QUANTITY).sum() > 0.9 * n_cells):
            return NUMERIC
    elif column.kind is not Kind.CATEGORY and is_numeric and (seldom_repeats or n_levels > 20):
        return Doubt("holds numbers written as text or codes", NUMERIC if seldom_repeats else CATEGORICAL)
    # Neither can be used: no level would come again, or the estimators would refuse so many.
    if n_levels == n_cells > 5 or n_levels > MAX_LEVELS:
        return "text that never repeats" if n_levels == n_cells else f"over {MAX_LEVELS} levels"
    if seldom_repeats:
        return Doubt("holds text that seldom repeats", CATEGORICAL)
    return _doubt_by_name(table, name, CATEGORICAL) or CATEGORICAL


def _doubt_by_name(table: Table, name: str, role: str) -> Doubt | None:
    if _is_named(name, ASIDE_WORDS):
        return Doubt("is named like a date or a comment", role)
    return Doubt("is named like an index", role) if _is_named_as_index(table, name) else None


def number_role(table: Table, name: str, values: Array) -> str | Doubt:
    values = values[~np.isnan(values)]
    if (n_distinct := len(np.unique(values))) < 2:
        return "constant" if n_distinct else "empty"
    is_whole, is_id = not (values % 1).any(), _is_named(name, ID_WORDS)
    if not is_whole:
        if is_id or _is_named(name, ASIDE_WORDS):
            return Doubt("is named like an identifier or a date, but holds fractions", NUMERIC)
        return NUMERIC
    if is_id:
        return IDENTIFIER
    n_rows, steps = len(values), np.diff(values)
    if n_rows >= 5 and values[0] in (0, 1) and (steps == 1).all():
        return ROW_NUMBER
    counts_up = n_distinct >= min(n_rows, 10) >= 5 and max((steps == 1).mean(), (steps == -1).mean()) >= 0.8
    seldom_repeats = n_distinct > 0.8 * n_rows and n_rows >= 10
    if _is_named_as_index(table, name) and (counts_up or n_distinct == n_rows):
        return IDENTIFIER
    if counts_up or (seldom_repeats and max((steps >= 0).mean(), (steps <= 0).mean()) >= 0.9):
        return Doubt("holds whole numbers in order", NUMERIC)
    is_dense = n_distinct == n_rows >= 20 and np.ptp(values) < 3 * n_rows
    # Codes have one length, or come first in a file with no names to say more.
    is_long = values.min() >= 1e5 and int(np.log10(values.min())) == int(np.log10(values.max()))
    is_first = name == table.names[0] and not table.has_header and np.median(values) >= 1e4
    if seldom_repeats and (is_dense or is_long or is_first or _is_named(name, CODE_WORDS)):
        return Doubt("holds whole numbers that seldom repeat, as identifiers do", NUMERIC)
    if values.min() >= 36_526 and values.max() < 50_000:  # the years 2000 to 2036
        return Doubt("may hold dates, as a spreadsheet numbers them", NUMERIC)
    return _doubt_by_name(table, name, NUMERIC) or NUMERIC
