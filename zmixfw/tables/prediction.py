"""From a table to the features that a model was trained on."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from zmixfw.data.columns import Columns
from zmixfw.tables.cells import name_key
from zmixfw.tables.column import Kind, among
from zmixfw.tables.features import Features
from zmixfw.tables.memory import Memory
from zmixfw.tables.numbers import read_numbers
from zmixfw.tables.roles import CATEGORICAL, INDEX, LABEL, NUMERIC
from zmixfw.tables.summaries import find_summaries
from zmixfw.tables.table import Table


def for_prediction(table: Table, columns: Columns, memory: Memory) -> Features:
    by_name = table.has_header and columns.from_frame
    found = _by_name(table, columns, memory) if by_name else _by_place(table, columns, memory.roles)
    numeric = [name for place, name in enumerate(found) if place not in columns.levels]
    numbers = read_numbers(table, numeric, "Mend it, or give --missing WORD.", memory)
    notes, cells = [*table.notes, *numbers.notes], dict[str, Any](numbers.columns)
    if _borrows_encoding(table, memory):
        notes.append(f"Read with --encoding {memory.encoding}, as in training.")
    has_new_level = False
    for place, levels in columns.levels.items():
        cells[found[place]], is_new = _levels(table, found[place], levels, memory, notes)
        has_new_level = has_new_level | is_new
    label = next((name for name in table.names if by_name and memory.roles.get(name) == LABEL), None)
    others = found if table.format == "parquet" else [name for name in table.names if name != label]
    if (is_summary := find_summaries(table, others, None if table.format == "parquet" else label)).any():
        notes.append(
            f"Predicted for {table.listed(is_summary)} too, which may hold totals or other summaries."
        )
    X = pd.DataFrame(
        {feature: cells[name] for feature, name in zip(columns.names, found, strict=True)}, copy=False
    )
    roles = dict.fromkeys(table.names, "not in the model") | {
        name: NUMERIC if name in numbers.columns else CATEGORICAL for name in found
    }
    return Features(X if columns.from_frame else X.to_numpy(), None, roles, notes, has_new_level)


def known_labels(table: Table, classes: Sequence[Any], memory: Memory) -> Any:
    """Each row's class, with None for any other label. None if the table lacks the training table's label."""
    label = next((table.match(name) for name, role in memory.roles.items() if role == LABEL), None)
    if (
        label is None
        or table.has_header != memory.header
        or (not memory.header and len(table.names) < len(memory.roles))
    ):
        return None
    by_text = {name_key(each): each for each in classes}
    return np.array([by_text.get(name_key(text)) for text in table.texts(label)], dtype=object)


def _borrows_encoding(table: Table, memory: Memory) -> bool:
    return bool(memory.encoding) and not table.layout.encoding and table.format not in ("parquet", "xlsx")


def _number_key(text: str) -> Decimal | None:
    """2, 2.0 and 2,0 are one level as different programs write it. 02 and 2.000 may be others."""
    is_plain = re.fullmatch(r"-?(0|[1-9][0-9]{0,30})([.,]([0-9]{1,2}|[0-9]{4,30}))?", text)
    return Decimal(text.replace(",", ".")) if is_plain else None


def _levels(table: Table, name: str, levels: Sequence[Any], memory: Memory, notes: list[str]) -> Any:
    column, words = table.spelt_out(name), [*table.layout.missing, *memory.missing]
    is_pooled, levels = None in levels, [level for level in levels if level is not None]
    exact = {str(level): level for level in levels}
    folded = {name_key(level): level for level in levels}
    # Older models took another spelling of a number for a new level, and so does text that is typed as such.
    is_loose = memory.knows_the_file and not (column.kind is Kind.TEXT and memory.format == "parquet")
    by_value = {key: level for level in levels if is_loose and (key := _number_key(str(level))) is not None}
    blank = column.marks(words)
    # NA is a level of a model that learnt it from a typed column.
    spelt = blank & among(column.texts, exact) & ~column.marks(words, usual=False)
    if spelt.any():
        is_level = column.kind is not Kind.UNTYPED or memory.knows_the_file
        blank &= ~(spelt & is_level)
        if column.kind is Kind.UNTYPED:
            taken = "levels, as in training" if is_level else "missing, though the model has such levels"
            notes.append(f"In {name!r}, {column.picked(spelt)} count as {taken}.")

    def level(text: str) -> Any:
        matched = exact.get(text, folded.get(name_key(text)))
        key = _number_key(text) if matched is None else None
        return matched if key is None else by_value.get(key)

    known = np.full(len(column.texts), None, dtype=object)
    known[~blank] = [level(text) for text in column.picked(~blank)]
    if (is_new := (pd.isna(known) & ~column.gaps(words))[column.codes]).any():
        foreign = (
            code for code in np.unique(column.codes[is_new]) if not column.texts[code].as_py().isascii()
        )
        if _borrows_encoding(table, memory) and (code := next(foreign, None)) is not None:
            raise ValueError(
                f"{table.cell(name, int((column.codes == code).argmax()))} is a new level, or this table "
                f"is not in {memory.encoding}, as the model's was. Give --encoding."
            )
        notes.append(
            f"Column {name!r} has {is_new.sum()} cells with new levels, such as "
            f"{column.text(int(is_new.argmax()))[:60]!r}. They count as {'rare' if is_pooled else 'missing'}."
        )
        if is_pooled:  # no level is empty text, so the model takes it for a new one
            known[np.unique(column.codes[is_new])], is_new = "", np.zeros_like(is_new)
    return pd.Series(known[column.codes], dtype=object, copy=False), is_new


def _by_name(table: Table, columns: Columns, memory: Memory) -> list[str]:
    found = {name: table.match(name) for name in columns.names}
    if absent := [name for name, match in found.items() if match is None]:
        hint = f" If it is not in {memory.encoding}, give --encoding." * _borrows_encoding(table, memory)
        raise ValueError(f"{table.path} lacks the columns {absent[:10]}, which the model needs.{hint}")
    return [match for match in found.values() if match is not None]


def _by_place(table: Table, columns: Columns, trained_on: dict[str, str]) -> list[str]:
    """The table must have the training table's columns, with or without the label, or just the model's."""
    unindexed = [name for name in table.names if name not in table.indexes]
    layouts = (
        [name for name, role in trained_on.items() if role != INDEX],
        [name for name, role in trained_on.items() if role not in (INDEX, LABEL)],
        list(columns.names),
    )
    for names in layouts:
        if len(names) == len(unindexed):
            places = dict(zip(names, unindexed, strict=True))
            return [places[name] for name in columns.names]
    widths = " or ".join(map(str, sorted({len(names) for names in layouts if names})))
    raise ValueError(f"{table.path} has {len(unindexed)} columns. To match them by place, it needs {widths}.")
