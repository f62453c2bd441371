"""The columns that a model was trained on, and the codes of those that hold categories."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.source import is_frame

MAX_LEVELS = 1000
Levels: TypeAlias = Mapping[int, frozenset[Any]]

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_CATEGORIES = {"string", "boolean", "categorical"}


@attrs.frozen(eq=False)
class Columns:
    """Column names (numbers, for an array), and for each categorical column its levels in code order."""

    names: Sequence[Any]
    levels: Mapping[int, Sequence[Any]]
    from_frame: bool

    @classmethod
    def of(cls, template: Any, levels: Levels) -> "Columns":
        names = (
            [_plain(name) for name in template.columns] if is_frame(template) else range(template.shape[1])
        )
        ordered = {
            column: sorted(found, key=lambda level: (isinstance(level, str), level))
            for column, found in sorted(levels.items())
        }
        return cls(list(names), ordered, is_frame(template))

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
        """scikit-learn compares names only when all are text. This compares the rest."""
        names = Columns.of(template, {}).names
        if self.from_frame and is_frame(template) and names != self.names:
            raise ValueError(f"The columns must be {self.names}, in that order, as in fit; got {names}.")
        if self.levels and not is_frame(template):
            raise ValueError("This model has categorical columns, so it needs a data frame, as in fit.")

    def encode(self, X: Any) -> Array:
        """Numbers (n, d), with codes for categories. A level that `fit` never saw is missing."""
        if not is_frame(X):
            return np.asarray(X)
        if not self.levels and all(isinstance(t, np.dtype) and t.kind in "biuf" for t in X.dtypes):
            return np.asarray(X.to_numpy(dtype=float if X.dtypes.nunique() > 1 else None))
        matrix = np.empty(X.shape, order="F")
        for column, (name, cells) in enumerate(X.items()):
            if column in self.levels:
                matrix[:, column] = _codes(cells, self.levels[column], name)
            elif _holds_categories(cells, name) and cells.notna().any():
                raise ValueError(f"Column {name!r} held numbers in fit, but now holds {_first(cells)!r}.")
            else:
                matrix[:, column] = cells.astype("Float64").to_numpy(dtype=float, na_value=np.nan)
        return matrix

    def fill(self, X: Any, filled: Array) -> Any:
        """The frame X with its empty cells taken from the numbers `filled`. Integers become floats."""
        result, guesses = X.copy(), self.decode(filled, X.index)
        for column, (_, cells) in enumerate(X.items()):
            if not (gaps := cells.isna().to_numpy()).any():
                continue
            values = guesses.iloc[gaps, column].tolist()
            if column not in self.levels:
                cells = cells.copy() if cells.dtype.kind == "f" else cells.astype("Float64")
                values = np.array(values, getattr(cells.dtype, "numpy_dtype", cells.dtype))
            elif cells.dtype == "category":
                own = {_plain(level): level for level in cells.cat.categories}
                cells = cells.cat.add_categories([level for level in set(values) if level not in own])
                values = [own.get(level, level) for level in values]
            else:
                cells = cells.astype(object) if gaps.all() else cells.copy()
            cells.iloc[gaps] = values
            result.isetitem(column, cells)
        return result

    def decode(self, matrix: Array, index: Any = None) -> Any:
        """A data frame with levels in place of codes."""
        import pandas

        columns = dict(enumerate(matrix.T))
        for column, levels in self.levels.items():
            columns[column] = np.array(levels, dtype=object)[columns[column].astype(int)]
        return pandas.DataFrame(columns, index=index).set_axis(self.names, axis=1).infer_objects()


def find_levels(X: Any) -> Levels:
    """The levels in each text, category or boolean column of a data frame."""
    if not is_frame(X):
        return {}
    levels = {}
    for column, (name, cells) in enumerate(X.items()):
        if _holds_categories(cells, name) and cells.notna().any():
            levels[column] = frozenset(map(_plain, cells.dropna().unique()[: MAX_LEVELS + 1]))
    return levels


def declared_levels(X: Any) -> dict[int, list[Any]]:
    """The levels that the types of a data frame's columns allow, whether or not they occur."""
    types = enumerate(X.dtypes) if is_frame(X) else ()
    allowed = {
        column: [False, True] if own.kind == "b" else getattr(own, "categories", ()) for column, own in types
    }
    return {column: list(map(_plain, levels[:MAX_LEVELS])) for column, levels in allowed.items()}


def merge_levels(left: Levels, right: Levels) -> Levels:
    merged = {**left, **right}
    for column in left.keys() & right.keys():
        merged[column] = left[column] if len(left[column]) > MAX_LEVELS else left[column] | right[column]
    return merged


def _holds_categories(cells: Any, name: Any) -> bool:
    from pandas.api.types import infer_dtype

    content = infer_dtype(cells, skipna=True)
    if content in _NUMBERS | _CATEGORIES:
        return content in _CATEGORIES
    if cells.isna().all():
        return False
    if content.startswith("mixed"):
        types = sorted({type(cell).__name__ for cell in cells.dropna()})
        raise ValueError(f"Column {name!r} holds {' and '.join(types)}. Make it all numbers or all text.")
    raise ValueError(f"Column {name!r} holds {content} values. Turn it into numbers or text, or drop it.")


def _codes(cells: Any, levels: Sequence[Any], name: Any) -> Array:
    places, found = cells.factorize()
    found = [_plain(level) for level in found]
    # 1 for "1" is another reading of the same file, not a new level.
    if found and not {isinstance(level, str) for level in found} & {
        isinstance(level, str) for level in levels
    }:
        raise ValueError(
            f"Column {name!r} held values like {levels[0]!r} in fit, but now holds {found[0]!r}."
        )
    code_of = {level: code for code, level in enumerate(levels)}
    codes: Array = np.array([*(code_of.get(level, np.nan) for level in found), np.nan])[places]
    return codes


def _first(cells: Any) -> Any:
    return _plain(cells.dropna().iloc[0])


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)
