"""Where the user's rows live: in memory, in a file, or in a Dask collection."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import attrs
import numpy as np
from sklearn.utils import check_array, column_or_1d

from zmixfw.arrays import Array, slices
from zmixfw.rows import MAX_BATCH_CELLS, Batch, MemoryRows, Rows
from zmixfw.threads import ordered_map

T = TypeVar("T")


class Partition(NamedTuple):
    """Some rows as the user gave them: an array or a data frame, with labels and weights or None."""

    X: Any
    y: Any
    weights: Any


Encode: TypeAlias = Callable[[Partition], Iterable[Batch]]


class Source(Protocol):
    @property
    def template(self) -> Any:
        """An array or data frame with the same columns."""

    def reduce(self, function: Callable[[Partition], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to every partition that has rows, and merge the results in a fixed order."""

    def rows(self, encode: Encode) -> Rows:
        """The training rows. Data in memory is encoded once; data on disk, in every pass."""

    def map(self, function: Callable[[Partition], Array], example: Callable[[], Array]) -> Any:
        """Stack one row of output for each row. `example` gives output of the right type and width."""


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


def open_source(X: Any, y: Any = None, weights: Any = None) -> Source:
    if hasattr(X, "__dask_graph__"):
        from zmixfw.data.dask_source import DaskSource

        return DaskSource.open(X, y, weights)
    if hasattr(y, "__dask_graph__") or hasattr(weights, "__dask_graph__"):
        raise ValueError(
            "X is not a Dask collection, so y and sample_weight cannot be. Call their compute()."
        )
    return LocalSource(checked_partition(X, y, weights), isinstance(X, np.memmap) and X.filename is not None)


def checked_partition(X: Any, y: Any, weights: Any) -> Partition:
    """Check the shapes, without copying the data."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if not is_frame(X):
        X = check_array(X, dtype="numeric", ensure_all_finite=False, input_name="X")
        X = X if X.dtype.kind in "biuf" else check_array(X, dtype=float, ensure_all_finite=False)
    elif not all(X.shape):
        raise ValueError(f"X needs at least one row and one column; got shape {X.shape}.")
    if y is not None:
        y = column_or_1d(_as_labels(y), warn=True)
    if weights is not None:
        weights = np.full(len(X), weights) if np.isscalar(weights) else np.asarray(weights)
    for name, values in (("y", y), ("sample_weight", weights)):
        if values is not None and values.shape != (len(X),):
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {len(X)} rows, so {name} must have shape "
                f"({len(X)},); got {values.shape}."
            )
    return Partition(X, y, weights)


def _as_labels(y: Any) -> Array:
    """An array in which a gap or a marker has not turned the labels beside it into floats or text."""
    labels = np.asarray(y)
    if (
        isinstance(y, list | tuple)
        and labels.dtype.kind == "U"
        and not all(isinstance(one, str) for one in y)
    ):
        return np.array(y, dtype=object)
    is_nullable = hasattr(y, "isna") and not isinstance(getattr(y, "dtype", labels.dtype), np.dtype)
    return np.asarray(y.astype(object)) if is_nullable and y.isna().any() else labels


@attrs.frozen(eq=False)
class LocalSource:
    whole: Partition
    on_disk: bool

    @property
    def template(self) -> Any:
        return self.whole.X

    def _spans(self) -> list[slice]:
        n_rows, width = self.whole.X.shape
        return slices(0, n_rows, min(max(MAX_BATCH_CELLS // width, 256), max(n_rows // 8, 2048), 2**15))

    def _part(self, span: slice) -> Partition:
        X, y, weights = self.whole
        rows = X.iloc[span] if is_frame(X) else X[span]
        return Partition(rows, *(None if values is None else values[span] for values in (y, weights)))

    def reduce(self, function: Callable[[Partition], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, ordered_map(lambda span: function(self._part(span)), self._spans()))

    def rows(self, encode: Encode) -> Rows:
        return RereadRows(self, encode) if self.on_disk else MemoryRows(encode(self.whole))

    def map(self, function: Callable[[Partition], Array], example: Callable[[], Array]) -> Any:
        spans, output = self._spans(), None
        for span, values in zip(spans, ordered_map(lambda s: function(self._part(s)), spans), strict=True):
            if output is None:
                output = np.empty((len(self.whole.X), *values.shape[1:]), values.dtype)
            output[span] = values
        return output


@attrs.frozen(eq=False)
class RereadRows:
    """Rows that are read and encoded anew in every pass, so that no copy of them is held."""

    source: Source
    encode: Encode

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        encode = self.encode
        total = self.source.reduce(
            lambda part: fold(merge, map(function, encode(part))), lambda *pair: fold(merge, pair)
        )
        assert total is not None
        return total


def fold(merge: Callable[[T, T], T], values: Iterable[T | None]) -> T | None:
    """Merge the values that are not None, which stands for no rows."""
    total = None
    for value in values:
        if value is not None:
            total = value if total is None else merge(total, value)
    return total
