"""Where the user's rows live: in memory, in a file, or in a Dask collection."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import attrs
import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array, column_or_1d

from zmixfw.arrays import Array, Index, slices
from zmixfw.compute.rows import MAX_BATCH_CELLS, Batch, MemoryRows, Rows, join
from zmixfw.compute.threads import ordered_reduce
from zmixfw.data.frames import as_frame, is_frame
from zmixfw.data.soft_labels import SoftLabels

T = TypeVar("T")


class Partition(NamedTuple):
    """Some rows as the user gave them: an array or a Narwhals frame, with labels and weights or None."""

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

    def map(self, function: Callable[[Partition], Array], empty: Array) -> Any:
        """Stack one row of output for each row. `empty` has the output's type and width."""

    def pick(self, rows: Array, function: Callable[[Partition], Array]) -> Array:
        """Like `map`, but at once and only for the given sorted row numbers."""

    def whole_table(self, n_rows: int) -> Any:
        """What a splitter is shown: the user's own X, or as many empty rows if that is not at hand."""


def checked_partition(X: Any, y: Any, weights: Any) -> Partition:
    """Check the shapes, without copying the data."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if (frame := as_frame(X)) is None:
        X = check_array(X, dtype="numeric", ensure_all_finite=False, input_name="X")
        X = X if X.dtype.kind in "biuf" else check_array(X, dtype=float, ensure_all_finite=False)
    elif not all((X := frame).shape):
        raise ValueError(f"X needs at least one row and one column; got shape {X.shape}.")
    if isinstance(y, SoftLabels):
        y = y.checked()
    elif y is not None:
        y = column_or_1d(_as_labels(y), warn=True)
    if weights is not None:
        weights = np.full(len(X), weights) if np.isscalar(weights) else as_column("sample_weight", weights)
    for name, values in (
        ("soft_labels" if isinstance(y, SoftLabels) else "y", y),
        ("sample_weight", weights),
    ):
        if values is not None and values.shape != (len(X),):
            raise ValueError(
                f"Found inconsistent numbers of samples: X has {len(X)} rows, so {name} must have one "
                f"entry for each; got shape {values.shape}."
            )
    return Partition(X, y, weights)


def as_column(name: str, values: Any) -> Array:
    """Labels or weights as an array."""
    if name == "y":
        return _as_labels(values)
    return np.asarray(np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values)


def _as_labels(y: Any) -> Array:
    """An array in which a gap or a marker has not turned the labels beside it into floats or text."""
    if np.ma.isMaskedArray(y) and np.ma.is_masked(y):
        return np.array(y.tolist(), dtype=object)
    if (frame := as_frame(y)) is not None and frame.shape[1] == 1:
        return _as_labels(frame[:, 0].to_native())[:, None]
    cells = nw.from_native(y, series_only=True, pass_through=True)
    if isinstance(cells, nw.Series) and not cells.dtype.is_float() and cells.null_count():
        return np.fromiter(cells.to_list(), dtype=object)
    labels = np.asarray(y)
    if (
        isinstance(y, list | tuple)
        and labels.dtype.kind == "U"
        and not all(isinstance(one, str) for one in y)
    ):
        return np.array(y, dtype=object)
    return labels.astype(object) if labels.dtype.kind == "T" else labels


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

    def _part(self, rows: Index) -> Partition:
        if isinstance(rows, slice) and rows == slice(0, len(self.whole.X)):
            return self.whole
        return Partition(*(None if values is None else values[rows] for values in self.whole))

    def reduce(self, function: Callable[[Partition], T], merge: Callable[[T, T], T]) -> T:
        return ordered_reduce(lambda span: function(self._part(span)), merge, self._spans())

    def rows(self, encode: Encode) -> Rows:
        return RereadRows(self, encode) if self.on_disk else MemoryRows(encode(self.whole))

    def map(self, function: Callable[[Partition], Array], empty: Array) -> Any:
        if len(spans := self._spans()) == 1:
            return self.reduce(function, np.append)
        output = np.empty((len(self.whole.X), *empty.shape[1:]), empty.dtype)

        def write(span: slice) -> None:
            output[span] = function(self._part(span))

        ordered_reduce(write, lambda *_: None, spans)
        return output

    def pick(self, rows: Array, function: Callable[[Partition], Array]) -> Array:
        return function(self._part(rows))

    def whole_table(self, n_rows: int) -> Any:
        return self.whole.X.to_native() if is_frame(self.whole.X) else self.whole.X


@attrs.frozen(eq=False)
class RereadRows(Rows):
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

    def joined(self) -> Rows:
        encode = self.encode
        return RereadRows(self.source, lambda part: join(encode(part)))


def fold(merge: Callable[[T, T], T], values: Iterable[T | None]) -> T | None:
    """Merge the values that are not None, which stands for no rows."""
    total = None
    for value in values:
        if value is not None:
            total = value if total is None else merge(total, value)
    return total
