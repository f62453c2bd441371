"""A file's cells as named columns."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import attrs
import numpy as np
import pyarrow.compute as pc

from zmixfw.arrays import Array
from zmixfw.tables import limits
from zmixfw.tables.cells import UNCOMPUTED, name_key
from zmixfw.tables.column import Column, among
from zmixfw.tables.options import Layout

SHORT = 40  # bytes of a cell that the limit on cells already allows for


@attrs.frozen(eq=False, slots=False)
class Table:
    """Columns are read when first asked for. Without a header, they are named "1", "2" and so on."""

    path: Path
    layout: Layout
    format: str  # "parquet", "xlsx", or the delimiter of text
    names: list[str]
    rows: Array  # their numbers in the file
    read: Callable[[str], Column]
    has_header: bool = True
    indexes: frozenset[str] = frozenset()  # the columns that name the rows, as pandas and R store them
    unnamed: frozenset[str] = frozenset()  # those that the header leaves blank
    notes: Sequence[str] = ()
    _columns: dict[str, Column] = attrs.field(factory=dict, init=False)
    _sizes: dict[str, int] = attrs.field(factory=dict, init=False)

    def peek(self, name: str) -> Column:
        """A column that may still hold formulas with no value."""
        if name not in self._columns:
            try:
                self._columns[name] = self.read(name)
            except ValueError as error:
                advice = "To train without it, give --drop."
                raise ValueError(f"{self.path}, column {name!r} {error} {advice}") from None
        return self._columns[name]

    def column(self, name: str) -> Column:
        column = self.peek(name)
        if self.format == "xlsx" and (unknown := among(column.texts, [UNCOMPUTED])[column.codes]).any():
            raise ValueError(
                f"{self.place(name, int(unknown.argmax()))} is a formula with no stored value. "
                "Open the file in a spreadsheet and save it, or train with --drop."
            )
        return column

    def place(self, name: str, at: int) -> str:
        return f"{self.path}, row {self.rows[at]}, column {name!r}"

    def listed(self, chosen: Array) -> str:
        rows = self.rows[chosen]
        return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:12]))}{' and more' * (len(rows) > 12)}"

    def cell(self, name: str, at: int) -> str:
        return f"{self.place(name, at)}: {self.peek(name).text(at)[:60]!r}"

    def spelt_out(self, name: str) -> Column:
        """A column that will be handled cell by cell, so that each repeat of a long text counts."""
        column = self.column(name)
        excess = np.maximum(np.asarray(pc.binary_length(column.texts)) - SHORT, 0)
        self._sizes[name] = int(excess @ column.counts)
        try:
            limits.check("bytes of unpacked text", sum(self._sizes.values()))
        except ValueError as error:
            raise ValueError(f"{self.path}, column {name!r} {error}") from None
        return column

    def texts(self, name: str) -> list[str]:
        column = self.spelt_out(name)
        return list(column.objects(np.zeros(len(column.texts), dtype=bool)))

    def filter(self, keep: Array, note: str) -> "Table":
        return attrs.evolve(
            self,
            rows=self.rows[keep],
            read=lambda name: self.peek(name).filter(keep),
            notes=[*self.notes, note],
        )

    def find(self, column: str, option: str) -> str:
        """The column that a user means by a name, a number from 1, or "last"."""
        if (name := self.match(column)) is not None:
            return name
        if column == "last":  # Parquet stores an index after the columns
            return next((name for name in reversed(self.names) if name not in self.indexes), self.names[-1])
        if column.isdecimal() and 1 <= int(column) <= len(self.names):
            return self.names[int(column) - 1]
        listed = ", ".join(map(repr, self.names[:30])) + (", …" if len(self.names) > 30 else "")
        if self.has_header:
            raise ValueError(f"{self.path} has no column {column!r} for {option}. Its columns: {listed}.")
        raise ValueError(
            f"{self.path} has no header, so {option} needs a number from 1 to {len(self.names)}, or 'last'. "
            "If its first row does hold names, give --header."
        )

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.names:
            names.setdefault(name_key(name), []).append(name)
        return names

    def match(self, name: object) -> str | None:
        alike = self._by_key.get(name_key(name), [])
        if str(name) in alike:
            return str(name)
        if len(alike) > 1:
            raise ValueError(f"{self.path} has the columns {alike}, and {name!r} could mean either.")
        return alike[0] if alike else None


def check_names(names: list[str], n_rows: int) -> None:
    if not names or not n_rows:
        raise ValueError("has a header but no rows." if names else "is empty.")
    if UNCOMPUTED in names:
        raise ValueError("has a formula with no stored value in its header. Save it from a spreadsheet.")
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise ValueError(f"has more than one column named {name!r}. Rename one.")
