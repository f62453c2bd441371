"""Decide what each column of a table is, for training and for prediction."""

import re
from typing import Any

import attrs
import numpy as np
import pandas as pd

from zmixfw.cli.cells import DATE, NUMBER_LIKE, QUANTITY, name_key
from zmixfw.cli.numbers import present, read_numbers
from zmixfw.cli.options import Roles
from zmixfw.cli.table import Table
from zmixfw.data.columns import MAX_LEVELS, Columns

NUMERIC, CATEGORICAL = "numeric", "categorical"
ID_NAMES = {"index", "idx", "row", "rowid", "rownames", "row names", "no", "nr", "key", "index level 0"}
ID_WORDS = {"id", "uuid", "guid", "identifier"}
ID_HINTS = {"number", "num", "no", "nr", "code", "key", "serial"}
DATE_WORDS = {"date", "datetime", "timestamp"}
TEXT_WORDS = {"comment", "comments", "note", "notes", "remark", "remarks"}


@attrs.frozen(eq=False)
class Features:
    """The rows to use, and for the report: each column's role or the reason to leave it out, and notes."""

    X: Any
    y: Any
    roles: dict[str, str]
    notes: list[str]


def for_training(table: Table, wishes: Roles) -> Features:
    roles = _given_roles(table, wishes)
    guessed = [name for name in table.cells if name not in roles]
    roles |= {name: _text_role(name, present(table, name)) for name in guessed}
    advice = "Mend it, or give --missing WORD, --categorical COLUMN or --drop COLUMN."
    numbers = read_numbers(table, [name for name, role in roles.items() if role == NUMERIC], advice)
    for name in set(guessed) & set(numbers):
        roles[name] = _number_role(table, name, numbers[name].dropna().to_numpy())
    roles = {name: roles[name] for name in table.cells}
    used = {
        name: numbers[name] if role == NUMERIC else _levels(table, name)
        for name, role in roles.items()
        if role in (NUMERIC, CATEGORICAL)
    }
    if not used:
        found = "; ".join(f"{name!r}: {role}" for name, role in list(roles.items())[:10])
        raise ValueError(
            f"{table.path} has no column to learn from ({found}). See --numeric and --delimiter."
        )
    X, notes = pd.DataFrame(used), list(table.notes)
    for name in (name for name, role in roles.items() if role == CATEGORICAL):
        notes += _spelling_notes(name, X[name])
    if wishes.label is None:
        return Features(X, None, roles, notes)
    y = _labels(table, table.find(wishes.label, "--label"), wishes.unlabeled, notes)
    if wishes.unlabeled is None and y.isna().any():
        notes.append(
            f"Left out {y.isna().sum()} rows with no label. To learn from them, give --unlabeled ''."
        )
        X, y = X[y.notna()], y.dropna()
    return Features(X, y.to_numpy(dtype=object, na_value=np.nan), roles, notes)


def _given_roles(table: Table, wishes: Roles) -> dict[str, str]:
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


def _text_role(name: str, cells: Any) -> str:
    words, n_levels = _words(name), cells.nunique()
    if n_levels < 2:
        return "constant" if n_levels else "empty"
    if " ".join(words) in ID_NAMES or words[:1] == ["unnamed"] or ID_WORDS & {*words[:1], *words[-1:]}:
        return "identifier"
    if cells.str.fullmatch(DATE).mean() > 0.9 or DATE_WORDS & {*words[:1], *words[-1:]}:
        return "date"
    is_number = cells.str.fullmatch(NUMBER_LIKE)
    if is_number.mean() >= 0.5 or cells[is_number].nunique() > 20:
        return "identifier" if cells.str.fullmatch("0[0-9]{2,}").all() and n_levels == len(cells) else NUMERIC
    if n_levels > 20 and cells.str.fullmatch(QUANTITY).mean() > 0.9:
        return NUMERIC
    if TEXT_WORDS & set(words[-1:]) or (n_levels > 20 and cells.str.count(" ").mean() >= 3):
        return "free text"
    is_unique = n_levels > MAX_LEVELS or n_levels > max(len(cells) / 2, 10) or n_levels == len(cells) > 5
    return "identifier" if is_unique else CATEGORICAL


def _number_role(table: Table, name: str, values: Any) -> str:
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


def _levels(table: Table, name: str) -> Any:
    return present(table, name).reindex(table.cells.index).astype(object)


def _labels(table: Table, name: str, unlabeled: str | None, notes: list[str]) -> Any:
    cells = table.cells[name]
    y = cells.where((cells != "") & (cells != (unlabeled or "")))
    counts = y.value_counts()
    if len(counts) < 2:
        raise ValueError(
            f"The label column {name!r} needs at least two classes, and has {list(counts.index)}."
        )
    if len(counts) > min(max(counts.sum() / 2, 20), MAX_LEVELS):
        raise ValueError(
            f"Column {name!r} has {len(counts)} values in {counts.sum()} rows, so it holds no classes."
        )
    notes += _spelling_notes(name, y)
    return y


def _spelling_notes(name: str, cells: Any) -> list[str]:
    levels = pd.Index(cells.dropna().unique())
    alike = list(levels[levels.map(name_key).duplicated(keep=False)])
    return (
        [f"In {name!r}, these differ only in case or spacing, but are kept apart: {alike}."] if alike else []
    )


def for_prediction(table: Table, columns: Columns, trained_on: dict[str, str]) -> Features:
    """`trained_on` gives the role of each column of the training table, if the command line read it."""
    found = _by_name(table, columns) if table.has_header and columns.from_frame else None
    found = found or _by_place(table, columns, trained_on)
    numeric = [name for place, name in enumerate(found) if place not in columns.levels]
    cells, notes = read_numbers(table, numeric, "Mend it, or give --missing WORD."), list(table.notes)
    for place, levels in columns.levels.items():
        typed = _levels(table, found[place])
        known = {name_key(level): level for level in levels} | {str(level): level for level in levels}
        cells[found[place]] = typed.map(
            lambda cell, known=known: known.get(cell, known.get(name_key(cell))), "ignore"
        )
        if len(new := typed[typed.notna() & cells[found[place]].isna()]):
            notes.append(
                f"Column {found[place]!r} has {len(new)} cells with new levels, such as {new.iloc[0]!r}. "
                "They count as missing."
            )
    X = pd.DataFrame({name: cells[name] for name in found}).set_axis(columns.names, axis=1)
    roles = dict.fromkeys(table.cells, "not in the model") | {
        name: NUMERIC if name in numeric else CATEGORICAL for name in found
    }
    return Features(X if columns.from_frame else X.to_numpy(), None, roles, notes)


def _by_name(table: Table, columns: Columns) -> list[str]:
    found = {name: table.match(name) for name in columns.names}
    if absent := [name for name, own in found.items() if own is None]:
        raise ValueError(f"{table.path} lacks the columns {absent[:10]}, which the model needs.")
    return [own for own in found.values() if own is not None]


def _by_place(table: Table, columns: Columns, trained_on: dict[str, str]) -> list[str]:
    """The table must have the training table's columns, with or without the label, or just the model's."""
    layouts = (
        list(trained_on),
        [name for name, role in trained_on.items() if role != "label"],
        list(columns.names),
    )
    for names in layouts:
        if len(names) == table.cells.shape[1]:
            return [table.cells.columns[names.index(name)] for name in columns.names]
    widths = " or ".join(map(str, sorted({len(names) for names in layouts if names})))
    raise ValueError(
        f"{table.path} has {table.cells.shape[1]} columns. To match them by place, it needs {widths}."
    )
