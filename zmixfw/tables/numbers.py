"""Turn columns into numbers, or say which cell stands in the way. Only text is parsed."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zmixfw.arrays import Array
from zmixfw.tables.cells import number_pattern
from zmixfw.tables.column import Column, Kind, matches
from zmixfw.tables.memory import Memory
from zmixfw.tables.table import Table

OTHER = {".": ",", ",": "."}
GROUPED = "|".join(number_pattern(mark, True) for mark in ".,")
GAP = "[ '\u00a0\u202f]"
EITHER = "[+-]?[1-9][0-9]{0,2}[%s][0-9]{3}"  # 1.234 or 1,234, whose mark may be of either kind
MILLIONS = "[+-]?[1-9][0-9]{0,2}(?:[%s][0-9]{3}){2,}"


class Notation(NamedTuple):
    """The decimal mark, if any number shows one, and whether the other mark groups thousands."""

    decimal: str | None
    grouped: bool


class Numbers(NamedTuple):
    columns: dict[str, Array]
    notation: Notation
    missing: list[float]
    notes: list[str]


def read_numbers(table: Table, names: Sequence[str], advice: str, memory: Memory | None = None) -> Numbers:
    """The named columns as floats, under one notation. `advice` goes with a cell that is no number."""
    is_new = memory is None or memory.knows_the_file  # older models never doubted hundreds
    memory = memory or Memory()
    words, notes = [*table.layout.missing, *memory.missing], list[str]()
    written = {name: _written(table.column(name), words) for name in names}
    if table.layout.decimal:
        notation = Notation(table.layout.decimal, True)
    else:
        notation = _find_notation(table, written, memory, is_new, notes)
    marks = parse(_tidied(pa.array(list(table.layout.missing), pa.string())), notation)
    missing = [*memory.missing_numbers, *marks[np.isfinite(marks)].tolist()]
    stored_marks = parse(pa.array(words, pa.string()), Notation(".", False))
    columns = {}
    for name, texts in written.items():
        column = table.column(name)
        values = _values(column, texts, notation)
        bad = np.isinf(values)
        if texts is not None:
            bad |= np.isnan(values) & np.asarray(texts.is_valid())[column.codes]
        if bad.any():
            text = column.text(at := int(bad.argmax()))
            has_mark = re.search("[.,]", text) and re.fullmatch(GROUPED, text)
            remedy = "Give --decimal '.' or ','." if has_mark else advice
            raise ValueError(f"{table.cell(name, at)} is not a number like the rest. {remedy}")
        gaps = np.isin(values, missing)
        if column.stored is not None:
            gaps |= np.isin(column.stored, stored_marks)
        columns[name] = np.where(gaps, np.nan, values) if gaps.any() else values
    return Numbers(columns, notation, missing, notes)


def rough_numbers(column: Column, decimal: str | None) -> Array:
    """Numbers under the mark that fits most cells, and NaN for the rest."""
    texts = _written(column, ())
    marks = decimal or ("." if texts is None or not pc.any(pc.match_substring(texts, ",")).as_py() else ".,")
    readings = (_values(column, texts, Notation(mark, True)) for mark in marks)
    return min(readings, key=lambda values: int(np.isnan(values).sum()))


def parse(texts: Any, notation: Notation) -> Array:
    """NaN for a text that is no number."""
    decimal = notation.decimal or "."
    fits = pc.match_substring_regex(texts, f"^{number_pattern(decimal, notation.grouped)}$")
    plain = pc.replace_substring(pc.if_else(fits, texts, "nan"), OTHER[decimal], "")
    return np.asarray(pc.replace_substring(plain, ",", ".").cast(pa.float64()))


def _values(column: Column, texts: Any, notation: Notation) -> Array:
    if texts is None:
        assert column.stored is not None
        return column.stored
    values: Array = parse(texts, notation)[column.codes]
    return values if column.stored is None else np.where(np.isnan(column.stored), values, column.stored)


def _written(column: Column, missing: Sequence[str]) -> Any:
    """The column's texts, with nulls for those not to be parsed. None if the file has only numbers there."""
    if column.stored is not None and column.kind is not Kind.UNTYPED:
        return None
    codes = column.codes if column.stored is None else column.codes[np.isnan(column.stored)]
    wanted = (np.bincount(codes, minlength=len(column.texts)) > 0) & ~column.marks(missing)
    return _tidied(column.texts if wanted.all() else pc.if_else(wanted, column.texts, None))


def _tidied(texts: Any) -> Any:
    """Without typographic minus signs, and without spaces or apostrophes between groups of thousands."""
    if not pc.any(pc.match_substring_regex(texts, f"\u2212|{GAP}")).as_py():
        return texts
    texts = pc.replace_substring(texts, "\u2212", "-")
    grouped = pc.match_substring_regex(texts, f"^[+-]?[0-9]{{1,3}}(?:{GAP}[0-9]{{3}})+(?:[.,][0-9]+)?$")
    return pc.if_else(grouped, pc.replace_substring_regex(texts, GAP, ""), texts)


class _Evidence:
    """What a table's own cells show."""

    def __init__(self, table: Table, written: dict[str, Any]) -> None:
        self.votes = {".": 0, ",": 0}  # cells that only this decimal mark can explain
        self.doubts: dict[str, str] = {}  # the first cell such as 1.234, and 1,234
        self.grouped = False  # 1,234.5
        self.hundreds = False  # 987 in one column with 1.234
        for name, texts in written.items():
            if texts is not None:
                self._add(table, name, texts.fill_null(""))

    def _add(self, table: Table, name: str, texts: Any) -> None:
        column = table.peek(name)
        has = {mark: np.asarray(pc.match_substring(texts, mark)) for mark in ".,"}
        for mark in (mark for mark in ".," if has[mark].any()):
            either, counts = matches(texts, EITHER % mark), column.counts
            plain = matches(texts, number_pattern(mark, True)) & has[mark] & ~either
            millions = matches(texts, MILLIONS % mark)
            self.votes[mark] += int(counts[plain].sum())
            self.votes[OTHER[mark]] += int(counts[millions].sum())
            self.grouped |= bool((plain & has[OTHER[mark]]).any() or millions.any())
            if either.any() and not plain.any():
                self.hundreds |= bool(matches(texts, "[+-]?[1-9][0-9]{2}").any())
            if either.any() and mark not in self.doubts:
                self.doubts[mark] = table.cell(name, int(either[column.codes].argmax()))

    @property
    def decimal(self) -> str | None:
        return max(".,", key=self.votes.__getitem__) if any(self.votes.values()) else None


def _find_notation(
    table: Table, written: dict[str, Any], memory: Memory, is_new: bool, notes: list[str]
) -> Notation:
    seen = _Evidence(table, written)
    known, doubts, is_alike = memory.decimal, seen.doubts, table.format == memory.format

    def doubtful(mark: str) -> ValueError:
        past = f" The model's table had the decimal mark {known!r}, but this one may differ." if known else ""
        return ValueError(
            f"{doubts[mark]} may have a decimal mark or group thousands.{past} Give --decimal ',' or '.'."
        )

    if known and seen.decimal in (None, known) and (is_alike or seen.decimal):
        notation = Notation(known, memory.grouped or seen.grouped)
    else:
        notation = Notation(seen.decimal or ("." if doubts else None), seen.grouped)
        # Semicolons usually go with decimal commas, and hundreds with thousands.
        is_suspect = table.format == ";" or (seen.hundreds and is_new and table.format != ",")
        if "." in doubts and not seen.decimal and is_suspect:
            raise doubtful(".")
    if known and notation.decimal not in (None, known):
        if doubts and (memory.grouped or not seen.decimal):
            raise doubtful(next(iter(doubts)))
        notes.append(f"This table's decimal mark is {notation.decimal!r}, and the model's had {known!r}.")
    if notation.decimal and not notation.grouped and OTHER[notation.decimal] in doubts:
        raise doubtful(OTHER[notation.decimal])
    return notation
