"""From a table to features and labels, and a memory of how they were read."""

from typing import Any

import pandas as pd

from zmixfw.data.columns import MAX_LEVELS
from zmixfw.tables.cells import MISSING, name_key
from zmixfw.tables.column import Kind
from zmixfw.tables.features import Features
from zmixfw.tables.memory import Memory
from zmixfw.tables.numbers import read_numbers
from zmixfw.tables.options import Roles
from zmixfw.tables.roles import (
    CATEGORICAL,
    INDEX,
    LABEL,
    NUMERIC,
    Doubt,
    given_roles,
    number_role,
    settled,
    text_role,
)
from zmixfw.tables.summaries import find_summaries
from zmixfw.tables.table import Table


def for_training(table: Table, wishes: Roles) -> tuple[Features, Memory]:
    given = dict.fromkeys(table.indexes, INDEX) | given_roles(table, wishes)
    label = next((name for name, role in given.items() if role == LABEL), None)
    # Text's dropped columns cost nothing to read, and often name the summaries.
    unread = (LABEL, INDEX, "dropped") if table.format == "parquet" else (LABEL,)
    is_summary = find_summaries(table, [name for name in table.names if given.get(name) not in unread], label)
    if is_summary.any():
        table = table.filter(~is_summary, f"Skipped {table.listed(is_summary)}: totals or other summaries.")
    notes = list(table.notes)
    y = None if label is None else _labels(table, label, wishes.unlabeled, notes)
    guesses: dict[str, str | Doubt] = {
        name: given.get(name) or text_role(table, name) for name in table.names
    }
    advice = "Mend it, or give --missing WORD, --categorical COLUMN or --drop COLUMN."
    numbers = read_numbers(table, [name for name in guesses if guesses[name] == NUMERIC], advice)
    guesses |= {
        name: number_role(table, name, column)
        for name, column in numbers.columns.items()
        if name not in given
    }
    roles = settled(table, guesses)
    used = {
        name: numbers.columns[name] if role == NUMERIC else _levels(table, name, notes)
        for name, role in roles.items()
        if role in (NUMERIC, CATEGORICAL)
    }
    if not used:
        found = "; ".join(f"{name!r}: {role}" for name, role in list(roles.items())[:10])
        raise ValueError(
            f"{table.path} has no column to learn from ({found}). See --numeric and --delimiter."
        )
    X = pd.DataFrame(used, copy=False)
    if y is not None and wishes.unlabeled is None and (unknown := pd.isna(y)).any():
        notes.append(f"Left out {unknown.sum()} rows with no label. To learn from them, give --unlabeled ''.")
        X, y = X[~unknown], y[~unknown]
    layout = table.layout
    memory = Memory(
        roles=roles,
        missing=list(layout.missing),
        missing_numbers=numbers.missing,
        format=table.format,
        header=table.has_header,
        decimal=numbers.notation.decimal,
        grouped=numbers.notation.grouped,
        delimiter=layout.delimiter,
        encoding=layout.encoding,
        sheet=layout.sheet,
        skip_rows=layout.skip_rows,
    )
    return Features(X, y, roles, notes), memory


def _levels(table: Table, name: str, notes: list[str]) -> Any:
    column = table.spelt_out(name).unified()
    cells = pd.Series(column.objects(column.gaps(table.layout.missing)), dtype=object, copy=False)
    notes += _spelling_notes(name, cells.dropna().unique()[: MAX_LEVELS + 1])
    return cells


def _labels(table: Table, name: str, unlabeled: str | None, notes: list[str]) -> Any:
    column = table.spelt_out(name).unified()
    # --missing 0 is meant for the features. --missing NA can only be meant for the labels.
    gaps = [word for word in table.layout.missing if word.casefold() in MISSING]
    blank = column.marks([unlabeled or "", *gaps], usual=False) | (column.counts == 0)
    n_classes, n_rows = (~blank).sum(), column.counts[~blank].sum()
    if n_classes > min(max(n_rows / 2, 20), MAX_LEVELS):
        raise ValueError(f"Column {name!r} has {n_classes} values in {n_rows} rows, so it holds no classes.")
    classes = column.picked(~blank)
    if n_classes < 2:
        raise ValueError(f"The label column {name!r} needs at least two classes, and has {classes}.")
    if column.kind is Kind.UNTYPED and (marks := [label for label in classes if label.casefold() in MISSING]):
        notes.append(f"The labels {marks} count as classes. If they mean no label, name them with --missing.")
    if lone := column.picked(~blank & (column.counts == 1)):
        notes.append(f"The classes {lone[:10]} have one row each.")
    notes += _spelling_notes(name, classes)
    return column.objects(blank)


def _spelling_notes(name: str, levels: Any) -> list[str]:
    levels = pd.Index(levels, dtype=object)
    alike = list(levels[levels.map(lambda level: name_key(level).rstrip(".,;:")).duplicated(keep=False)])
    return [f"In {name!r}, these look alike, but are kept apart: {alike}."] if alike else []
