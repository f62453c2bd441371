"""Dask arrays and data frames. Rows stay where they are; only functions and their sums travel."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs
import dask.array as da
import numpy as np
from dask.base import compute, is_dask_collection, persist
from dask.core import get_dependencies
from dask.delayed import delayed

from zmixfw.arrays import Array
from zmixfw.compute.compiled import allow_compiling
from zmixfw.compute.rows import Batch, Rows, join
from zmixfw.compute.threads import hold_blas
from zmixfw.data.allocator import reuse_memory
from zmixfw.data.frames import as_frame
from zmixfw.data.soft_labels import SoftLabels
from zmixfw.data.source import Encode, LocalSource, Partition, RereadRows, as_column, checked_partition, fold

T = TypeVar("T")
FAN_IN = 8


@attrs.frozen(eq=False)
class DaskSource:
    """`parts` are delayed partitions. `lengths` are their numbers of rows, NaN where not known."""

    template: Any
    parts: list[Any]
    lengths: Sequence[float]
    in_memory: bool

    @classmethod
    def open(cls, X: Any, y: Any, weights: Any) -> "DaskSource":
        if X.ndim != 2 or not X.shape[1] > 0:
            raise ValueError(
                f"X must have two dimensions and a known number of columns; got shape {X.shape}."
            )
        classes, y = (y.classes, y.values) if isinstance(y, SoftLabels) else (None, y)
        _check_order(X, y, weights)
        template = np.empty((0, X.shape[1]), X.dtype) if isinstance(X, da.Array) else as_frame(X._meta)
        pieces, lengths = _pieces(X), _lengths(X)
        columns = [
            [None] * len(pieces) if values is None else _aligned(name, values, X, pieces)
            for name, values in (("y" if classes is None else "soft_labels", y), ("sample_weight", weights))
        ]
        parts = [delayed(_partition)(*part, classes) for part in zip(pieces, *columns, strict=True)]
        return cls(template, parts, lengths, _is_persisted(X))

    def reduce(self, function: Callable[[Partition], T], merge: Callable[[T, T], T]) -> T:
        return _tree(self.parts, lambda part: None if part is None else function(part), merge)

    def rows(self, encode: Encode) -> Rows:
        if not self.in_memory:
            return RereadRows(self, encode)
        return _persisted(self.parts, lambda part: [] if part is None else list(encode(part)))

    def map(self, function: Callable[[Partition], Array], empty: Array) -> Any:
        apply = _once(lambda part: empty if part is None else function(part))
        blocks = [
            da.from_delayed(delayed(_call)(apply, part), (length, *empty.shape[1:]), meta=empty)
            for part, length in zip(self.parts, self.lengths, strict=True)
        ]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)

    def pick(self, rows: Array, function: Callable[[Partition], Array]) -> Array:
        lengths = self.lengths
        if np.isnan(lengths).any():
            lengths = compute(*(delayed(_length)(part) for part in self.parts))
        apply, ends = (
            _once(lambda part, positions: LocalSource(part, False).pick(positions, function)),
            np.cumsum(lengths),
        )
        wanted = zip(self.parts, np.split(rows, rows.searchsorted(ends[:-1])), ends - lengths, strict=True)
        tasks = [
            delayed(_call)(apply, part, positions - start)
            for part, positions, start in wanted
            if len(positions)
        ]
        return np.concatenate(compute(*tasks, optimize_graph=False))

    def whole_table(self, n_rows: int) -> Any:
        return np.empty((n_rows, 0))


@attrs.frozen(eq=False)
class _PersistedRows(Rows):
    parts: list[Any]
    regroup: Callable[[Any], Any] = iter

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        regroup = self.regroup
        return _tree(self.parts, lambda batches: fold(merge, map(function, regroup(batches))), merge)

    def joined(self) -> Rows:
        return _PersistedRows(self.parts, join)

    def mapped(self, function: Callable[[Batch], Batch]) -> Rows:
        return _persisted(self.parts, lambda batches: list(map(function, batches)))


def _persisted(parts: list[Any], function: Callable[[Any], list[Batch]]) -> Rows:
    prepare = _once(function)
    return _PersistedRows(list(persist(*(delayed(_call)(prepare, part) for part in parts))))


def _tree(parts: list[Any], function: Callable[[Any], T | None], merge: Callable[[T, T], T]) -> T:
    apply, combine = _once(function), _once(lambda *values: fold(merge, values))
    level = [delayed(_call)(apply, part) for part in parts]
    while len(level) > 1:
        level = [delayed(_call)(combine, *level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
    total: T | None = level[0].compute(optimize_graph=False)
    if total is None:
        raise ValueError("X has no rows.")
    return total


def _once(function: Callable[..., Any]) -> Any:
    """A function as one node of the graph, so that a worker fetches the parameters in it only once."""
    return delayed(_Opaque(function), name=f"zmixfw-{uuid.uuid4().hex}", traverse=False)


@attrs.frozen(eq=False)
class _Opaque:
    function: Callable[..., Any]


def _call(wrapped: _Opaque, *values: Any) -> Any:
    allow_compiling()
    with hold_blas(), reuse_memory():
        return wrapped.function(*values)


def _partition(X: Any, y: Any, weights: Any, soft_classes: Array | None) -> Partition | None:
    is_empty = not any(len(values) for values in (X, y, weights) if values is not None)
    y = y if soft_classes is None else SoftLabels(y, soft_classes)
    return None if is_empty else checked_partition(X, y, weights)


def _length(part: Partition | None) -> int:
    return 0 if part is None else len(part.X)


def _check_order(X: Any, *columns: Any) -> None:
    """Rows are paired by place, and dask.dataframe.from_pandas sorts them by their index."""
    for values in (
        values for values in columns if hasattr(values, "__len__") and not isinstance(values, da.Array)
    ):
        if is_dask_collection(values):
            may_differ = hasattr(X, "divisions") and _was_reordered(X) != _was_reordered(values)
        elif hasattr(values, "iloc"):
            may_differ = getattr(X, "known_divisions", False) and not values.index.is_monotonic_increasing
        else:
            may_differ = _was_reordered(X)
        if may_differ:
            raise ValueError(
                "X and y or sample_weight may not be in the same order, as a Dask frame is sorted by its "
                "index. Keep them in one frame, call sort_index() first, or give from_pandas sort=False."
            )


def _was_reordered(collection: Any) -> bool:
    """Whether it comes from a pandas frame that from_pandas had to sort."""
    steps = collection.expr.walk() if hasattr(collection, "divisions") else ()
    sources = (step.operand("frame") for step in steps if type(step).__name__ == "FromPandas" and step.sort)
    return any(not source.index.is_monotonic_increasing for source in sources)


def _pieces(collection: Any) -> list[Any]:
    if isinstance(collection, da.Array):
        whole_rows = collection.rechunk({1: -1}) if collection.ndim > 1 else collection
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    # Optimising may merge the partitions of X and of y differently.
    return list(collection.to_delayed(optimize_graph=False))


def _lengths(collection: Any) -> list[float]:
    return (
        list(collection.chunks[0]) if isinstance(collection, da.Array) else [np.nan] * collection.npartitions
    )


def _known_lengths(collection: Any, pieces: list[Any]) -> Array:
    lengths = _lengths(collection)
    return np.array(
        compute(*map(delayed(len), pieces), optimize_graph=False) if np.isnan(lengths).any() else lengths
    )


def _aligned(name: str, values: Any, X: Any, pieces: list[Any]) -> list[Any]:
    """Labels or weights, cut as X is. Two frames with equally many partitions are taken to be cut alike."""
    are_frames = not isinstance(X, da.Array) and hasattr(values, "divisions")
    if are_frames and values.npartitions == X.npartitions:
        return _pieces(values)
    lengths = _known_lengths(X, pieces)
    ends = lengths.cumsum()
    if is_dask_collection(values):
        value_pieces = _pieces(values)
        value_lengths = _known_lengths(values, value_pieces)
    else:
        value_pieces = [np.full(ends[-1], values) if np.isscalar(values) else as_column(name, values)]
        value_lengths = np.array([len(value_pieces[0])])
    if value_lengths.sum() != ends[-1]:
        raise ValueError(f"X has {ends[-1]} rows, but {name} has {value_lengths.sum()}.")
    starts = value_lengths.cumsum() - value_lengths
    if not is_dask_collection(values):
        return [
            delayed(value_pieces[0][end - length : end], traverse=False)
            for end, length in zip(ends, lengths, strict=True)
        ]
    cut = []
    for start, end in zip(ends - lengths, ends, strict=True):
        first = max(starts.searchsorted(start, "right") - 1, 0)
        overlapping = value_pieces[first : max(starts.searchsorted(end), first + 1)]
        cut.append(delayed(_joined)(name, overlapping, start - starts[first], end - starts[first]))
    return cut


def _joined(name: str, pieces: list[Any], start: int, stop: int) -> Array:
    return np.concatenate([as_column(name, piece) for piece in pieces])[start:stop]


def _is_persisted(collection: Any) -> bool:
    """Whether all the rows come from memory on a cluster, and not just what they are combined with."""
    try:
        from distributed import futures_of
    except ImportError:
        return False
    held = {future.key for future in futures_of(collection)}
    if not held:
        return False
    graph = dict(collection.__dask_graph__())
    needs = {key: get_dependencies(graph, key) for key in graph}
    return all(key in held for key, inputs in needs.items() if not inputs)
