"""Decide what each column of a training table is: a feature, or something to leave out."""

import re
from typing import Any

import numpy as np

from zmixfw.cli.cells import DATE, NUMBER_LIKE, QUANTITY
from zmixfw.cli.options import Roles
from zmixfw.cli.table import Table
from zmixfw.data.columns import MAX_LEVELS

NUMERIC, CATEGORICAL = "numeric", "categorical"
ID_NAMES = {"index", "idx", "row", "rowid", "rownames", "row names", "no", "nr", "key", "index level 0"}
ID_WORDS = {"id", "uuid", "guid", "identifier"}
ID_HINTS = {"number", "num", "no", "nr", "code", "key", "serial"}
DATE_WORDS = {"date", "datetime", "timestamp"}
TEXT_WORDS = {"comment", "comments", "note", "notes", "remark", "remarks"}


def given_roles(table: Table, wishes: Roles) -> dict[str, str]:
    roles: dict[str, str] = {}
    for option, role, columns in (
        ("--label", "label", [] if wishes.label is None else [wishes.label]),
        ("--drop", "dropped", wishes.drop),
        ("--numeric", NUMERIC, wishes.numeric),
        ("--categorical", CATEGORICAL, wishes.categorical),
    ):
        for name in (table.find(column, option) for column in columns):
            if roles.setdefault(name, role) != role:
                raise ValueError(f"The column {name!r} cannot be both {roles[name]} and {role}.")
    return roles


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def text_role(name: str, cells: Any, is_category: bool) -> str:
    words, n_levels = _words(name), cells.nunique()
    if n_levels < 2:
        return "constant" if n_levels else "empty"
    if " ".join(words) in ID_NAMES or words[:1] == ["unnamed"] or ID_WORDS & {*words[:1], *words[-1:]}:
        return "identifier"
    if cells.str.fullmatch(DATE).mean() > 0.9 or DATE_WORDS & {*words[:1], *words[-1:]}:
        return "date"
    is_number = cells.str.fullmatch(NUMBER_LIKE) & (not is_category)
    if is_number.mean() >= 0.5 or cells[is_number].nunique() > 20:
        return "identifier" if cells.str.fullmatch("0[0-9]{2,}").all() and n_levels == len(cells) else NUMERIC
    if not is_category and n_levels > 20 and cells.str.fullmatch(QUANTITY).mean() > 0.9:
        return NUMERIC
    if TEXT_WORDS & set(words[-1:]) or (n_levels > 20 and cells.str.count(" ").mean() >= 3):
        return "free text"
    is_unique = n_levels > MAX_LEVELS or n_levels > max(len(cells) / 2, 10) or n_levels == len(cells) > 5
    return "identifier" if is_unique else CATEGORICAL


def number_role(table: Table, name: str, values: Any) -> str:
    """Row numbers and identifiers would leak the label of a file that is sorted by class."""
    n_distinct, steps = len(np.unique(values)), np.diff(values)
    if n_distinct < 2:
        return "constant"
    if (values % 1).any() or len(values) < 5:
        return NUMERIC
    counts = max((steps == 1).mean(), (steps == -1).mean()) >= 0.8 and n_distinct >= min(len(values), 10)
    is_sorted = len(values) >= 20 and ((steps > 0).all() or (steps < 0).all())
    is_dense = n_distinct == len(values) >= 20 and np.ptp(values) < 3 * len(values)
    if counts or is_sorted or is_dense:
        return "row number"
    is_first = name == table.cells.columns[0]
    is_long_code = (
        is_first and np.median(values) >= 1e4 and (not table.has_header or (steps > 0).mean() > 0.7)
    )
    is_hinted = bool(ID_HINTS & set(_words(name)[-1:]))
    return "identifier" if n_distinct > 0.8 * len(values) and (is_long_code or is_hinted) else NUMERIC
