"""A column's cells, with the types that the file gave them."""

import unicodedata
from collections.abc import Callable, Collection
from enum import Enum, auto
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zmixfw.arrays import Array
from zmixfw.tables.cells import MISSING


class Kind(Enum):
    UNTYPED = auto()  # text to be parsed, among which a spreadsheet may store numbers
    NUMBER = auto()
    TEXT = auto()
    CATEGORY = auto()
    DATE = auto()


def matches(texts: Any, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def among(texts: Any, words: Collection[str]) -> Array:
    return np.asarray(pc.is_in(texts, pa.array(list(words), pa.string())))


@attrs.frozen(eq=False, slots=False)
class Column:
    """Each distinct text is held once, and an empty cell is "".

    `stored` has the cells that the file holds as numbers, and NaN elsewhere. `spell` gives every cell's text
    as an Arrow dictionary array. It is called late, because a column of numbers seldom needs it.
    """

    kind: Kind
    spell: Callable[[], Any]
    stored: Array | None = None

    @cached_property
    def _spelled(self) -> Any:
        return self.spell()

    @property
    def texts(self) -> Any:
        return self._spelled.dictionary

    @property
    def heads(self) -> Any:
        """The texts' beginnings, which are enough to tell their kind."""
        return pc.utf8_slice_codeunits(self.texts, 0, 400)

    @property
    def codes(self) -> Array:
        return np.asarray(self._spelled.indices)

    @property
    def counts(self) -> Array:
        """How many cells hold each text."""
        return np.bincount(self.codes, minlength=len(self.texts))

    def text(self, place: int) -> str:
        return str(self._spelled[place].as_py())

    def picked(self, chosen: Array) -> list[str]:
        return list(self.texts.filter(pa.array(chosen)).to_pylist())

    def marks(self, extra: Collection[str], usual: bool = True) -> Array:
        """Which texts mark a missing cell. The usual words are NA and the like."""
        given = among(self.texts, ["", *extra])
        return given | among(pc.ascii_lower(self.heads), MISSING) if usual else given

    def gaps(self, extra: Collection[str]) -> Array:
        """The same, in a feature. A typed column has nulls for its gaps, so there NA is a word."""
        return self.marks(extra, usual=self.kind is Kind.UNTYPED)

    def objects(self, blank: Array) -> Array:
        """The cells as text, with NaN for the texts in `blank`."""
        levels = np.array(self.texts.to_pylist(), dtype=object)
        levels[blank] = np.nan
        cells: Array = levels[self.codes]
        return cells

    def unified(self) -> "Column":
        """With one spelling, the first, for texts that Unicode calls the same, such as the two forms of é."""
        first: dict[str, int] = {}
        texts = enumerate(self.texts.to_pylist())
        same = np.array([first.setdefault(unicodedata.normalize("NFC", text), at) for at, text in texts])
        spelled = pa.DictionaryArray.from_arrays(same.astype(np.int32)[self.codes], self.texts)
        return Column(self.kind, lambda: spelled, self.stored)

    def filter(self, keep: Array) -> "Column":
        stored = None if self.stored is None else self.stored[keep]
        return Column(self.kind, lambda: self._spelled.filter(pa.array(keep)), stored)
