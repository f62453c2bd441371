"""From a table of text to features and labels, for training and for prediction."""

from typing import Any

import attrs
import numpy as np
import pandas as pd

from zmixfw.cli.cells import MISSING, name_key
from zmixfw.cli.numbers import present, read_numbers
from zmixfw.cli.options import Roles
from zmixfw.cli.roles import CATEGORICAL, NUMERIC, given_roles, number_role, text_role
from zmixfw.cli.table import Table
from zmixfw.data.columns import MAX_LEVELS, Columns


@attrs.frozen(eq=False)
class Features:
    """The rows to use, and for the report: each column's role or the reason to leave it out, and notes."""

    X: Any
    y: Any
    roles: dict[str, str]
    notes: list[str]


def for_training(table: Table, wishes: Roles) -> Features:
    roles = given_roles(table, wishes)
    guessed = [name for name in table.cells if name not in roles]
    roles |= {name: text_role(name, present(table, name), name in table.categories) for name in guessed}
    advice = "Mend it, or give --missing WORD, --categorical COLUMN or --drop COLUMN."
    numbers = read_numbers(table, [name for name, role in roles.items() if role == NUMERIC], advice)
    if _ends_in_totals(list(numbers.values())):
        notes = [*table.notes, f"Skipped row {table.cells.index[-1]}, which holds the columns' totals."]
        return for_training(attrs.evolve(table, cells=table.cells.iloc[:-1], notes=notes), wishes)
    for name in set(guessed) & set(numbers):
        roles[name] = number_role(table, name, numbers[name].dropna().to_numpy())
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


def _ends_in_totals(columns: list[Any]) -> bool:
    """Whether each number in the last row is the sum of those above it, to rounding."""
    filled = [column for column in columns if pd.notna(column.iloc[-1])]
    # In a column of few values, or of both signs, that could be chance.
    return any((column > 0).sum() > 5 and column.min() >= 0 for column in filled) and all(
        np.isclose(column.iloc[-1], column.iloc[:-1].sum(), rtol=2e-3, atol=0) for column in filled
    )


def _levels(table: Table, name: str) -> Any:
    return present(table, name).reindex(table.cells.index).astype(object)


def _labels(table: Table, name: str, unlabeled: str | None, notes: list[str]) -> Any:
    cells = table.cells[name]
    # --missing 0 is meant for the features. --missing NA can only be meant for the labels.
    gaps = [word for word in table.layout.missing if word.casefold() in MISSING]
    y = cells.where(~cells.isin(["", unlabeled or "", *gaps]))
    counts = y.value_counts()
    if len(counts) < 2:
        raise ValueError(
            f"The label column {name!r} needs at least two classes, and has {list(counts.index)}."
        )
    if len(counts) > min(max(counts.sum() / 2, 20), MAX_LEVELS):
        raise ValueError(
            f"Column {name!r} has {len(counts)} values in {counts.sum()} rows, so it holds no classes."
        )
    if marks := [label for label in counts.index if label.casefold() in MISSING]:
        notes.append(f"The labels {marks} count as classes. If they mean no label, name them with --missing.")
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
