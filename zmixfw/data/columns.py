"""The columns that a model was trained on, and the codes of those that hold categories."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, repeat
from typing import Any, TypeAlias

import attrs
import narwhals.stable.v2 as nw
import numpy as np

from zmixfw.arrays import Array
from zmixfw.data import frames
from zmixfw.data.frames import as_frame, is_frame, plain

MAX_LEVELS = 1000
LIBRARIES = ("pandas", "polars", "pyarrow")
Levels: TypeAlias = Mapping[int, frozenset[Any]]


@attrs.frozen(eq=False)
class Columns:
    """The training columns.

    Attributes:
        names: Their names, or their numbers for an array.
        levels: By place, each categorical column's levels in the order of their codes.
        from_frame: Whether they came as a data frame.
        library: Whose frame that was: "pandas", "polars" or "pyarrow".
    """

    names: Sequence[Any]
    levels: Mapping[int, Sequence[Any]]
    from_frame: bool
    library: str = attrs.field(default="pandas", validator=attrs.validators.in_(LIBRARIES))

    @classmethod
    def of(cls, template: Any, levels: Levels) -> "Columns":
        ordered = {column: in_order(found) for column, found in sorted(levels.items())}
        if not is_frame(template):
            return cls(list(range(template.shape[1])), ordered, False)
        library = str(template.implementation)
        return cls(
            list(map(plain, template.columns)), ordered, True, library if library in LIBRARIES else "pandas"
        )

    @property
    def n_levels(self) -> Array:
        """(d,), 0 for a numeric column."""
        return np.array([len(self.levels.get(column, ())) for column in range(len(self.names))])

    def extended(self, levels: Mapping[int, Iterable[Any]]) -> "Columns":
        """The same columns with more levels. Known ones keep their codes."""
        merged = {
            column: list(dict.fromkeys([*own, *levels.get(column, ())]))
            for column, own in self.levels.items()
        }
        return attrs.evolve(self, levels=merged)

    def check(self, template: Any) -> None:
        """scikit-learn compares names only when all are text, and not for every library."""
        names = Columns.of(template, {}).names
        if self.from_frame and is_frame(template) and names != self.names:
            raise ValueError(f"The columns must be {self.names}, in that order, as in fit; got {names}.")
        if len(names) != len(self.names):
            raise ValueError(f"X has {len(names)} columns, but the model was trained on {len(self.names)}.")
        if self.levels and not is_frame(template):
            raise ValueError("This model has categorical columns, so it needs a data frame, as in fit.")

    def encode(self, X: Any, unseen: float = np.nan) -> Array:
        """Numbers (n, d), with codes for categories. A level that `fit` never saw gets `unseen`."""
        if (frame := as_frame(X)) is None:
            return np.asarray(X)
        if not self.levels and (matrix := _plain_numbers(frame)) is not None:
            return matrix
        matrix = np.empty(frame.shape, order="F")
        for column, cells in enumerate(frame.iter_columns()):
            if column in self.levels:
                matrix[:, column] = _codes(cells, self.levels[column], unseen)
            elif frames.holds_categories(cells):
                first = plain(frames.present(cells)[1][0])
                raise ValueError(f"Column {cells.name!r} held numbers in fit, but now holds {first!r}.")
            else:
                matrix[:, column] = frames.numbers(cells)
        return matrix

    def _values(self, column: int, numbers: Array) -> Any:
        levels = self.levels.get(column)
        return numbers if levels is None else [levels[code] for code in numbers.astype(int).tolist()]

    def fill(self, frame: Any, numbers: Array) -> Any:
        """The user's frame with its empty cells, and any numbers that differ, taken from `numbers`.

        Integers with such cells become floats.
        """
        changed = []
        for column, cells in enumerate(frame.iter_columns()):
            is_numeric = column not in self.levels
            gaps = frames.numbers(cells) != numbers[:, column] if is_numeric else ~frames.present(cells)[0]
            if gaps.any():
                changed.append(
                    frames.filled(cells, gaps, self._values(column, numbers[gaps, column]), is_numeric)
                )
        return (frame.with_columns(changed) if changed else frame.clone()).to_native()

    def decode(self, matrix: Array) -> Any:
        """A data frame of the kind that training had, with levels in place of codes."""
        columns = {name: self._values(column, matrix[:, column]) for column, name in enumerate(self.names)}
        return nw.from_dict(columns, backend=nw.Implementation.from_string(self.library)).to_native()  # type: ignore[arg-type]


def in_order(levels: Iterable[Any]) -> list[Any]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def find_levels(X: Any) -> Levels:
    """The levels in each text, category or boolean column of a data frame."""
    if not is_frame(X) or _plain_numbers(X[:1]) is not None:
        return {}
    return {
        column: frozenset(islice(frames.distinct(frames.present(cells)[1]).values(), MAX_LEVELS + 1))
        for column, cells in enumerate(X.iter_columns())
        if frames.holds_categories(cells)
    }


def declared_levels(X: Any, columns: Iterable[int]) -> Levels:
    """The levels that the types of those columns allow, whether or not they occur."""
    return {column: frozenset(map(plain, frames.declared(X[:, column])[:MAX_LEVELS])) for column in columns}


def merge_levels(left: Levels, right: Levels) -> Levels:
    merged = {**left, **right}
    for column in left.keys() & right.keys():
        merged[column] = left[column] if len(left[column]) > MAX_LEVELS else left[column] | right[column]
    return merged


def _plain_numbers(frame: Any) -> Array | None:
    """All the cells at once, if the library can give them as numbers. A loop over columns is far slower."""
    types = getattr(frame.to_native(), "dtypes", [None])
    if not all(isinstance(own, np.dtype) and own.kind in "iuf" for own in set(types)):
        return None
    return np.asarray(frame.to_native(), dtype=float if len(set(types)) > 1 else None)


def _codes(cells: Any, levels: Sequence[Any], unseen: float) -> Array:
    places, values = frames.present(cells)
    found = frames.distinct(values)
    # 1 for "1" is another reading of the same file, not a new level.
    if found and {isinstance(own, str) for own in found.values()}.isdisjoint(
        isinstance(own, str) for own in levels
    ):
        first = next(found[value] for value in values if value in found)
        raise ValueError(
            f"Column {cells.name!r} held values like {levels[0]!r} in fit, but now holds {first!r}."
        )
    code_of = {level: code for code, level in enumerate(levels)}
    known = {value: code_of.get(level, unseen) for value, level in found.items()}
    codes = np.full(len(cells), np.nan)
    codes[places] = np.fromiter(map(known.get, values, repeat(np.nan)), float, len(values))
    return codes
