"""The columns that a model was trained on, and the codes of those that hold categories."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice, repeat
from numbers import Real
from typing import Any, TypeAlias

import attrs
import narwhals.stable.v2 as nw
import numpy as np

from zmixfw.arrays import Array
from zmixfw.data import frames
from zmixfw.data.frames import as_frame, is_frame, plain

MAX_LEVELS = 1000
RARE = "(rare level)"  # what fills a column in which no two rows had the same level
LIBRARIES = ("pandas", "polars", "pyarrow")
Levels: TypeAlias = Mapping[int, Counter[Any]]


@attrs.frozen(eq=False)
class Columns:
    """The training columns.

    Attributes:
        names: Their names, or their numbers for an array.
        levels: By place, each categorical column's levels in the order of their codes. None stands for
            all those that only one training row had, and for new ones.
        from_frame: Whether they came as a data frame.
        library: Whose frame that was: "pandas", "polars" or "pyarrow".
        missing: By place, the values that the user declared to be missing cells.
    """

    names: Sequence[Any]
    levels: Mapping[int, Sequence[Any]]
    from_frame: bool
    library: str = attrs.field(default="pandas", validator=attrs.validators.in_(LIBRARIES))
    missing: Mapping[int, Sequence[Any]] = attrs.field(factory=dict)

    @classmethod
    def of(cls, template: Any, levels: Levels) -> "Columns":
        ordered = {column: kept_levels(found) for column, found in sorted(levels.items())}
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

    @property
    def shown_levels(self) -> dict[int, list[Any]]:
        """`levels`, with words for the rare ones."""
        return {
            column: ["(rare levels)" if level is None else level for level in levels]
            for column, levels in self.levels.items()
        }

    @property
    def pooled(self) -> dict[int, int]:
        """By place, the code of the rare levels."""
        return {column: list(levels).index(None) for column, levels in self.levels.items() if None in levels}

    def extended(self, counts: Levels) -> "Columns":
        """The same columns with more levels. Known ones keep their codes."""
        merged = {}
        for column, known in self.levels.items():
            new = Counter({level: n for level, n in counts.get(column, {}).items() if level not in known})
            merged[column] = list(dict.fromkeys([*known, *kept_levels(new)]))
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
        """Numbers (n, d), with codes for categories. Declared values become NaN.

        A level that `fit` never saw gets `unseen`, unless the column has a code for rare ones.
        """
        matrix = self._numbers(X, unseen)
        if numeric := [column for column in self.missing if column not in self.levels]:
            matrix = np.array(matrix, dtype=np.float32 if matrix.dtype == np.float32 else float)
        for column in numeric:
            codes = np.array(
                [value for value in self.missing[column] if not isinstance(value, str)], dtype=float
            )
            with np.errstate(over="ignore"):
                matrix[np.isin(matrix[:, column], [*codes, *codes.astype(np.float32)]), column] = np.nan
        return matrix

    def _numbers(self, X: Any, unseen: float) -> Array:
        if (frame := as_frame(X)) is None:
            return np.asarray(X)
        if not self.levels and (matrix := _plain_numbers(frame)) is not None:
            return matrix
        matrix = np.empty(frame.shape, order="F")
        for column, cells in enumerate(frame.iter_columns()):
            missing = self.missing.get(column, ())
            if column in self.levels:
                matrix[:, column] = _codes(cells, self.levels[column], missing, unseen)
                continue
            if frames.holds_categories(cells, missing):
                words = [value for value in frames.present(cells)[1] if value not in missing]
                # A declared word, such as "?", makes a reader take all the column's numbers for text.
                if not any(isinstance(value, str) for value in missing) or not frames.are_numbers(words):
                    first = plain(next((word for word in words if not frames.are_numbers([word])), words[0]))
                    raise ValueError(f"Column {cells.name!r} held numbers in fit, but now holds {first!r}.")
            matrix[:, column] = frames.numbers(cells, missing)
        return matrix

    def _values(self, column: int, numbers: Array) -> Any:
        levels = self.levels.get(column)
        return numbers if levels is None else [levels[code] for code in _nearest_codes(numbers, levels)]

    def fill(self, frame: Any, numbers: Array) -> Any:
        """The user's frame with its missing cells taken from `numbers`.

        Integers with such cells become floats.
        """
        changed = []
        for column, cells in enumerate(frame.iter_columns()):
            is_numeric, missing = column not in self.levels, self.missing.get(column, ())
            if is_numeric:
                gaps = frames.numbers(cells, missing) != numbers[:, column]
            else:
                gaps = np.isnan(_codes(cells, self.levels[column], missing, unseen=-1))
            if gaps.any():
                guesses = self._values(column, numbers[gaps, column])
                guesses = guesses if is_numeric else [RARE if level is None else level for level in guesses]
                changed.append(frames.filled(cells, gaps, guesses, is_numeric, missing))
        return (frame.with_columns(changed) if changed else frame.clone()).to_native()

    def decode(self, matrix: Array) -> Any:
        """A data frame of the kind that training had, with levels in place of codes."""
        columns = {name: self._values(column, matrix[:, column]) for column, name in enumerate(self.names)}
        return nw.from_dict(columns, backend=nw.Implementation.from_string(self.library)).to_native()  # type: ignore[arg-type]


def kept_levels(counts: Counter[Any]) -> list[Any]:
    """In order, with None for those of only one row, which say nothing of others and may be secrets."""
    kept = [level for level, count in counts.items() if count > 1 or isinstance(level, bool)]
    return sorted(kept, key=lambda level: (isinstance(level, str), level)) + [None] * (
        len(kept) < len(counts)
    )


def declared_missing(missing_values: Any, names: Sequence[Any]) -> dict[int, list[Any]]:
    """The option `missing_values` as a list for each column that has any."""
    by_column = (
        missing_values if isinstance(missing_values, Mapping) else dict.fromkeys(names, missing_values)
    )
    declared, places = {}, {**dict(enumerate(range(len(names)))), **{name: i for i, name in enumerate(names)}}
    for column, given in by_column.items():
        if column not in places:
            raise ValueError(f"missing_values names the column {column!r}, which is not among {list(names)}.")
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not all(value is None or isinstance(value, str | Real | np.bool_) for value in values):
            raise ValueError(f"missing_values must hold numbers or text; got {given!r}.")
        if values := [plain(value) for value in values if value is not None and value == value]:
            declared[places[column]] = values
    return declared


def count_levels(X: Any, weights: Array | None, missing: Mapping[int, Sequence[Any]]) -> Levels:
    """The rows of each level in each text, category or boolean column of a data frame.

    A whole weight counts rows. Any other is one row.
    """
    if not is_frame(X) or _plain_numbers(X[:1]) is not None:
        return {}
    found = {}
    for column, cells in enumerate(X.iter_columns()):
        if frames.holds_categories(cells, declared := missing.get(column, ())):
            is_present, values = frames.present(cells)
            counts = Counter(values)
            if weights is not None:
                counts.update(
                    set(compress(values, (weights[is_present] > 1) & (weights[is_present] % 1 == 0)))
                )
            pairs = sorted(frames.distinct(counts).items(), key=lambda pair: pair[1] not in declared)
            levels = islice(pairs, MAX_LEVELS + 1 + len(declared))
            found[column] = Counter({level: counts[value] for value, level in levels})
    return found


def undeclared(counts: Levels, missing: Mapping[int, Sequence[Any]]) -> Levels:
    """The levels without declared ones, and without columns that only those kept from being numbers."""
    found = {}
    for column, levels in counts.items():
        kept = Counter(
            {level: count for level, count in levels.items() if level not in missing.get(column, ())}
        )
        if kept and not (len(kept) < len(levels) and frames.are_numbers(kept)):
            found[column] = kept
    return found


def merge_levels(left: Levels, right: Levels) -> Levels:
    merged = {**left, **right}
    for column in left.keys() & right.keys():
        merged[column] = left[column] if len(left[column]) > 2 * MAX_LEVELS else left[column] + right[column]
    return merged


def _plain_numbers(frame: Any) -> Array | None:
    """All the cells at once, if the library can give them as numbers. A loop over columns is far slower."""
    types = getattr(frame.to_native(), "dtypes", [None])
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(types)):
        return None
    return np.asarray(frame.to_native(), dtype=float if len(set(types)) > 1 else None)


def _nearest_codes(numbers: Array, levels: Sequence[Any]) -> list[int]:
    return list(numbers.round().clip(0, len(levels) - 1).astype(int).tolist())


def _codes(cells: Any, levels: Sequence[Any], missing: Sequence[Any], unseen: float) -> Array:
    places, values = frames.present(cells)
    found = {value: level for value, level in frames.distinct(values).items() if level not in missing}
    named = [level for level in levels if level is not None]
    # 1 for "1" is another reading of the same file, not a new level.
    if (
        found
        and named
        and {isinstance(value, str) for value in found.values()}.isdisjoint(
            isinstance(value, str) for value in named
        )
    ):
        first = next(found[value] for value in values if value in found)
        raise ValueError(
            f"Column {cells.name!r} held values like {named[0]!r} in fit, but now holds {first!r}."
        )
    code_of = {level: code for code, level in enumerate(levels)}
    known = {value: code_of.get(level, code_of.get(None, unseen)) for value, level in found.items()}
    codes = np.full(len(cells), np.nan)
    codes[places] = np.fromiter(map(known.get, values, repeat(np.nan)), float, len(values))
    return codes
