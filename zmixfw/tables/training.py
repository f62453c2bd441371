"""From a table to features and labels, and a memory of how they were read."""

import re
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from zmixfw.arrays import Array
from zmixfw.data.columns import MAX_LEVELS
from zmixfw.tables.cells import ERRORS, MISSING, is_number, name_key
from zmixfw.tables.column import Kind, among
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

FEW_CLASSES = 20


def for_training(table: Table, wishes: Roles) -> tuple[Features, Memory]:
    given = dict.fromkeys(table.indexes, INDEX) | given_roles(table, wishes)
    label = next((name for name, role in given.items() if role == LABEL), None)
    # Text's dropped columns cost nothing to read, and often name the summaries.
    unread = (LABEL, INDEX, "dropped") if table.format == "parquet" else (LABEL,)
    is_summary = find_summaries(table, [name for name in table.names if given.get(name) not in unread], label)
    if is_summary.any():
        table = table.filter(~is_summary, f"Skipped {table.listed(is_summary)}: totals or other summaries.")
    notes = list(table.notes)
    y = None if label is None else _labels(table, label, wishes, notes)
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
    notes += _error_notes(table, [*X.columns[X.isna().any()], *filter(None, [label])])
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


def _labels(table: Table, name: str, wishes: Roles, notes: list[str]) -> Any:
    column = table.spelt_out(name).unified()
    # --missing 0 is meant for the features. --missing NA can only be meant for the labels.
    gaps = [word for word in table.layout.missing if word.casefold() in MISSING]
    blank = column.marks([wishes.unlabeled or "", *gaps, *ERRORS], usual=False) | (column.counts == 0)
    n_classes, n_rows = (~blank).sum(), column.counts[~blank].sum()
    if n_classes > min(max(n_rows / 2, FEW_CLASSES), MAX_LEVELS):
        raise ValueError(f"Column {name!r} has {n_classes} values in {n_rows} rows, so it holds no classes.")
    classes = column.picked(~blank)
    is_declared = name in (table.find(each, "--categorical") for each in wishes.categorical)
    if not is_declared and _are_measurements(classes, column.counts[~blank]):
        raise ValueError(
            f"Column {name!r} holds {n_classes} different numbers, which look like measurements and not like "
            f"classes. Cut it into ranges, or give --categorical {shlex.quote(name)} if they are classes."
        )
    if n_classes < 2:
        raise ValueError(f"The label column {name!r} needs at least two classes, and has {classes}.")
    if column.kind is Kind.UNTYPED and (marks := [label for label in classes if label.casefold() in MISSING]):
        notes.append(f"The labels {marks} count as classes. If they mean no label, name them with --missing.")
    if lone := column.picked(~blank & (column.counts == 1)):
        notes.append(f"The classes {lone[:10]} have one row each.")
    notes += _spelling_notes(name, classes)
    return column.objects(blank)


def _are_measurements(labels: list[str], counts: Array) -> bool:
    """Codes for classes are few, or are whole numbers that come again."""
    if len(labels) <= FEW_CLASSES or not all(map(is_number, labels)):
        return False
    has_fractions = any(re.search(r"[.,]\d*[1-9]", label) for label in labels)
    return has_fractions or bool(np.mean(counts == 1) > 0.1)


def _error_notes(table: Table, names: Iterable[str]) -> list[str]:
    """Only text and sheets can hold a formula's error."""
    found = (
        (name, among(column.texts, ERRORS))
        for name in names
        if (column := table.column(name)).kind is Kind.UNTYPED
    )
    return [
        f"In {name!r}, {table.column(name).counts[is_error].sum()} cells hold errors such as "
        f"{table.column(name).picked(is_error)[0]}. They count as missing."
        for name, is_error in found
        if is_error.any()
    ]


def _spelling_notes(name: str, levels: Any) -> list[str]:
    levels = pd.Index(levels, dtype=object)
    alike = list(levels[levels.map(lambda level: name_key(level).rstrip(".,;:")).duplicated(keep=False)])
    return [f"In {name!r}, these look alike, but are kept apart: {alike}."] if alike else []
