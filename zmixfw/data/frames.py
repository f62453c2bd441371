"""The cells of any data frame that Narwhals knows, such as those of pandas, Polars and Arrow."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import compress
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from zmixfw.arrays import Array


def as_frame(X: Any) -> Any:
    """X as a Narwhals frame, or None if it is no data frame."""
    if isinstance(X, np.ndarray | list):
        return None
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Call its collect(), or pass a Dask collection.")
    if frame is X and hasattr(X, "__arrow_c_stream__") and hasattr(X, "schema"):  # such as a record batch
        frame = frame if isinstance(frame, nw.DataFrame) else nw.from_arrow(X, backend="pyarrow")
    if not isinstance(frame, nw.DataFrame):
        return None
    if frame.implementation.is_pyarrow():  # Arrow cannot pick rows from a column of string views
        views = [field.name for field in frame.to_native().schema if str(field.type) == "string_view"]
        return frame.with_columns(nw.col(views).cast(nw.String)) if views else frame
    return frame


def is_frame(X: Any) -> bool:
    """Whether checked rows are a frame, and not an array."""
    return isinstance(X, nw.DataFrame)


def plain(value: Any) -> Any:
    """A level or a name as a value that can be saved and compared."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)


def present(cells: Any) -> tuple[Array, list[Any]]:
    """Which cells of a column are not missing, and their values."""
    values, is_null = cells.to_list(), cells.is_null().to_numpy()
    kept = (
        [value for value, null in zip(values, is_null.tolist(), strict=True) if not null]
        if is_null.any()
        else values
    )
    return ~is_null, kept


def distinct(values: Iterable[Any]) -> dict[Any, Any]:
    """Each distinct value's level. NaN is a missing cell in every library."""
    return {value: plain(value) for value in set(values) if value == value}


def holds_categories(cells: Any, missing: Sequence[Any] = ()) -> bool:
    """Whether a column holds text, categories or booleans, rather than numbers or nothing."""
    dtype = cells.dtype
    if dtype.is_numeric():
        return False
    values = present(cells)[1]
    values = [value for value in values if value not in missing] if missing else values
    if dtype in (nw.Categorical, nw.Enum):
        return bool(distinct(values))
    kinds = {_kind(cls) for cls in set(map(type, values))}
    if kinds <= {"float"} or kinds in ({"str"}, {"bool"}):
        return not kinds <= {"float"}
    if len(kinds) > 1:
        raise ValueError(
            f"Column {cells.name!r} holds {' and '.join(sorted(kinds))}. Make it all numbers or all text."
        )
    kind = str(dtype).partition("(")[0].lower() if dtype not in (nw.Object, nw.Unknown) else kinds.pop()
    raise ValueError(f"Column {cells.name!r} holds {kind} values. Turn it into numbers or text, or drop it.")


def _kind(cls: type) -> str:
    kinds: dict[str, Any] = {"bool": bool | np.bool_, "float": Real | Decimal, "str": str}
    return next((kind for kind, types in kinds.items() if issubclass(cls, types)), cls.__name__)


def numbers(cells: Any, missing: Sequence[Any] = ()) -> Array:
    """A column of numbers or of nothing, with NaN for its gaps and for text in `missing`."""
    if cells.dtype.is_integer() or cells.dtype.is_float():
        return np.asarray(cells.to_numpy(), dtype=float)
    found, (places, values) = np.full(len(cells), np.nan), present(cells)
    found[places] = [np.nan if value in missing else value for value in values] if missing else values
    return found


def are_numbers(values: Iterable[Any]) -> bool:
    """Whether these are all numbers, written as text."""
    try:
        return all(isinstance(value, str) and np.isfinite(float(value)) for value in values)
    except ValueError:
        return False


def declared(cells: Any) -> list[Any]:
    """The values that a column's type allows, whether or not they occur."""
    if cells.dtype == nw.Boolean:
        return [False, True]
    if cells.dtype == nw.Enum:
        return list(cells.dtype.categories)
    # Polars keeps one list of categories for all its columns, so only pandas' say anything.
    return (
        list(getattr(cells.to_native().dtype, "categories", ()))
        if cells.implementation.is_pandas_like()
        else []
    )


def filled(cells: Any, gaps: Array, guesses: list[Any], is_numeric: bool, missing: Sequence[Any]) -> Any:
    """A column with guesses in its gaps. It keeps its type if that can hold them."""
    if is_numeric:
        dtype = cells.dtype if cells.dtype.is_float() else nw.Float64
        values = numbers(cells, missing).copy()
        values[gaps] = guesses
        return nw.new_series(cells.name, values, backend=cells.implementation).cast(dtype)
    by_plain_value = {plain(value): value for value in declared(cells)}
    if cells.implementation.is_pandas_like() and by_plain_value.keys() >= set(
        guesses
    ):  # keeps intervals and their order
        return cells.scatter(np.flatnonzero(gaps).tolist(), [by_plain_value[guess] for guess in guesses])
    is_categorical = cells.dtype in (nw.Categorical, nw.Enum)
    levels = np.fromiter(map(plain, cells.to_list()), dtype=object)
    levels[gaps] = guesses
    column = nw.new_series(cells.name, levels.tolist(), backend=cells.implementation)
    if cells.dtype == nw.Enum and by_plain_value.keys() >= set(guesses):
        return column.cast(cells.dtype)
    return column.cast(nw.Categorical) if is_categorical and column.dtype == nw.String else column


def with_zeros(X: Any, is_zeroed: Array, keep_given: bool = False) -> Any:
    """Rows in memory with 0 in the columns that `is_zeroed` (d,) marks, or only in their gaps."""
    if hasattr(X, "__dask_graph__"):
        raise ValueError(f"The columns {np.flatnonzero(is_zeroed).tolist()} have no values. Remove them.")
    if (frame := as_frame(X)) is None:
        X = np.array(X, dtype=float)
        is_changed = X.shape[1:] == is_zeroed.shape and is_zeroed & (np.isnan(X) | (not keep_given))
        return np.where(is_changed, 0, X)
    changed = []
    for cells in compress(frame.iter_columns(), is_zeroed):
        values = np.nan_to_num(numbers(cells)) if keep_given else np.zeros(len(cells))
        changed.append(nw.new_series(cells.name, values, backend=cells.implementation))
    return frame.with_columns(changed).to_native()
