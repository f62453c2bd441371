"""Training rows, cut into batches. Threads, files and clusters differ only in who maps over them."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from zmixfw.arrays import Array, Index, slices
from zmixfw.compute.threads import ordered_reduce

T = TypeVar("T")

MIN_BATCH_CELLS = 2**15  # less is not worth a thread
MAX_BATCH_CELLS = 2**19
JOINED_CELLS = 2**23


@attrs.frozen(eq=False, slots=False)
class Batch:
    """Rows sorted by label: X (n, d) in float64 and column order, labels (n,), weights (n,) or None.

    `cells` holds X, in single precision if that is how the rows came.

    The label -1 marks a row that may belong to any class. With `soft` labels (n, K), `labels` are the
    likeliest classes.

    Example:
        >>> Batch(np.zeros((3, 2), order="F"), np.array([0, 0, 1]), None).runs
        [(0, 2), (2, 3)]
    """

    cells: Array
    labels: Array
    weights: Array | None
    soft: Array | None = None

    @property
    def X(self) -> Array:
        return self.cells.astype(float, copy=False)

    @property
    def fields(self) -> tuple[Any, ...]:
        return self.cells, self.labels, self.weights, self.soft

    @property
    def targets(self) -> Array:
        """The soft labels if there are any, and else the labels."""
        return self.labels if self.soft is None else self.soft

    def take(self, rows: Index) -> "Batch":
        X, *others = (None if values is None else values[rows] for values in self.fields)
        return Batch(X if isinstance(rows, slice) else np.asfortranarray(X), *others)  # type: ignore[arg-type]

    def __sizeof__(self) -> int:
        # Dask decides by this whether to move or spill a batch.
        return sum(values.nbytes for values in self.fields if values is not None)

    @cached_property
    def key(self) -> int:
        """A number by which the same batch can be known in a later pass, on any worker."""
        cells = zlib.crc32(
            np.ascontiguousarray(self.cells).data, zlib.crc32(np.ascontiguousarray(self.labels).data)
        )
        return len(self.labels) << 32 | cells

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """Where each label's rows start and stop."""
        return list(pairwise([0, *(np.flatnonzero(np.diff(self.labels)) + 1).tolist(), len(self.labels)]))


class Rows:
    """Training rows, wherever they lie.

    Example:
        >>> MemoryRows(cut(np.zeros((5, 2)), np.zeros(5, int), None)).reduce(lambda batch: len(batch.X), max)
        5
    """

    def kept(self, key: Hashable, make: Callable[["Rows"], T]) -> T:
        """What `make` gives for these rows. It is made once for each key, and lives as long as they do."""
        made = vars(self).setdefault("_made", {})
        if key not in made:
            made[key] = make(self)
        return cast(T, made[key])

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to every batch, and merge the results in an order that never changes."""
        raise NotImplementedError

    def joined(self) -> "Rows":
        """The same rows in larger batches, for work that has a high fixed cost in each."""
        raise NotImplementedError

    def mapped(self, function: Callable[[Batch], Batch]) -> "Rows":
        """Other rows, made from these batch by batch: once if these are held, and otherwise in each pass."""
        return _MappedRows(self, function)


@attrs.frozen(eq=False)
class _MappedRows(Rows):
    rows: Rows
    function: Callable[[Batch], Batch]

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        inner = self.function
        return self.rows.reduce(lambda batch: function(inner(batch)), merge)

    def joined(self) -> Rows:
        return _MappedRows(self.rows.joined(), self.function)


class MemoryRows(Rows):
    """Rows whose `batches` are held.

    Example:
        >>> len(MemoryRows(cut(np.zeros((5, 2)), np.zeros(5, int), None)).batches)
        1
    """

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.batches = list(batches)

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        return ordered_reduce(function, merge, self.batches)

    def joined(self) -> Rows:
        return self._joined

    def mapped(self, function: Callable[[Batch], Batch]) -> Rows:
        return _MappedMemoryRows(self, function)

    @cached_property
    def _joined(self) -> Rows:
        return MemoryRows(join(self.batches))


class _MappedMemoryRows(MemoryRows):
    """They are made at first use, since a search may only ever read their sample."""

    def __init__(self, rows: MemoryRows, function: Callable[[Batch], Batch]) -> None:
        self.rows, self.function = rows, function

    @cached_property
    def batches(self) -> list[Batch]:  # type: ignore[override]
        return self.rows.reduce(lambda batch: [self.function(batch)], list.__add__)


def join(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join the batches of one call of `cut`. Their X is in row order.

    Example:
        >>> [len(batch.X) for batch in join(cut(np.zeros((50_000, 2)), np.zeros(50_000, int), None))]
        [50000]
    """
    batches = list(batches)
    for some in slices(0, len(batches), max(JOINED_CELLS // batches[0].cells.size, 1)) if batches else ():
        X, labels, *others = zip(*(batch.fields for batch in batches[some]), strict=True)
        yield Batch(
            np.concatenate(X, out=np.empty((sum(map(len, X)), X[0].shape[1]), X[0].dtype)),
            np.hstack(labels),
            *(None if pieces[0] is None else np.concatenate(pieces) for pieces in others),
        )


def cut(X: Array, labels: Array, weights: Array | None, soft: Array | None = None) -> Iterator[Batch]:
    """Copy the rows of positive weight into batches, grouped by label, one batch at a time."""
    order = np.argsort(labels, kind="stable") if labels.any() else None
    if weights is not None and not weights.all():
        order = np.flatnonzero(weights) if order is None else order[weights[order] > 0]
    n_rows, width = len(X if order is None else order), X.shape[1]
    if n_rows == 0:
        return
    size = max(min(max(-(-n_rows // 8), MIN_BATCH_CELLS // width), MAX_BATCH_CELLS // width), 256)
    cuts = np.array([piece.start for piece in slices(0, n_rows, size)] + [n_rows])
    # Cut between classes where that is nearly as even: each piece of a class has a fixed cost.
    ends = np.cumsum(np.bincount(labels[order] + 1)) if order is not None else cuts[-1:]
    nearest = ends[((ends[1:] + ends[:-1]) / 2).searchsorted(cuts)]
    cuts = np.unique([0, *np.where(abs(nearest - cuts) < size / 4, nearest, cuts)])

    for start, stop in pairwise(cuts):
        rows = slice(start, stop) if order is None else order[start:stop]
        others = (None if values is None else values[rows] for values in (weights, soft))
        yield Batch(_in_column_order(X[rows]), labels[rows], *others)


def _in_column_order(X: Array) -> Array:
    columns = np.empty(X.shape, np.float32 if X.dtype == np.float32 else float, order="F")
    for piece in slices(0, len(X), max(4096 // X.shape[1], 16)):  # transposing in cache is far faster
        columns[piece] = X[piece]
    columns.flags.writeable = False
    return columns
