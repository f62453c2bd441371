"""The columns and classes of a data set, and the encoding of its rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import add
from typing import Any, NamedTuple

import attrs
import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from zmixfw.arrays import Array, is_labelled
from zmixfw.compute.rows import Batch, Rows, cut
from zmixfw.data.columns import (
    MAX_LEVELS,
    Columns,
    Levels,
    count_levels,
    declared_missing,
    merge_levels,
    undeclared,
)
from zmixfw.data.frames import is_frame
from zmixfw.data.soft_labels import SoftLabels
from zmixfw.data.source import Partition, Source
from zmixfw.survey import Survey
from zmixfw.survey.sketch import Sketch, check_finite, sketch


class Weighing(NamedTuple):
    """The rows that have any weight, the sum of the weights as given, and how many are not whole numbers."""

    n_rows: int = 0
    total: float = 0.0
    n_fractions: int = 0

    @classmethod
    def of(cls, weights: Array | None, n_rows: int) -> "Weighing":
        if weights is None:
            return cls(n_rows, float(n_rows))
        is_fraction = abs(weights - weights.round()) > 1e-9 * weights
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), int(is_fraction.sum()))

    def merge(self, other: "Weighing") -> "Weighing":
        return Weighing(*map(add, self, other))

    @property
    def factor(self) -> float:
        """Only whole numbers can count rows. Other weights are shares, and are scaled to a mean of 1."""
        return self.n_rows / self.total if self.n_fractions else 1.0


@attrs.frozen(eq=False)
class Schema:
    """How a table is read.

    Attributes:
        unlabeled: The label that marks a row of unknown class, or None.
        weighed: The training weights, which settle whether they are rows or shares.
        table: How the command line read the training file, if it did, as plain data.
        level_counts: For a stream, the rows of every level so far, rare ones included. It is never saved.
        are_labels_hard: Whether each training label, even if given as a soft one, named one class or none.
    """

    columns: Columns
    classes: Array
    unlabeled: Any = None
    weighed: Weighing = attrs.field(factory=Weighing)
    table: dict[str, Any] | None = None
    level_counts: Levels = attrs.field(factory=dict)
    are_labels_hard: bool = False

    @classmethod
    def discover(
        cls,
        source: Source,
        unlabeled: Any = None,
        classes: Any = None,
        missing_values: Any = None,
        *,
        count: bool = False,
    ) -> "Schema":
        """Find the levels, and the classes unless they are given, in one pass. Rows of weight 0 add none.

        With `count`, it keeps `level_counts`.
        """
        missing = declared_missing(missing_values, Columns.of(source.template, {}).names)
        found = source.reduce(
            partial(_Discovered.of, unlabeled=unlabeled, missing=missing), _Discovered.merge
        )
        if not found.weighed.n_rows:
            raise ValueError("Every sample_weight is zero. At least one must be positive.")
        counts = undeclared(found.levels, missing)
        columns = attrs.evolve(Columns.of(source.template, counts), missing=missing)
        for column in (column for column, levels in counts.items() if len(levels) > MAX_LEVELS):
            raise ValueError(
                f"Column {columns.names[column]!r} has more than {MAX_LEVELS} distinct values of text. "
                "Drop it if it is an identifier, or convert it if it holds numbers."
            )
        if classes is not None:
            classes = np.asarray(classes)
            classes = classes.astype(object) if classes.dtype.kind == "T" else classes
        classes = found.classes if classes is None else _distinct(classes[~is_marker(classes, unlabeled)])
        if not len(classes):
            raise ValueError("Every row is marked as unlabelled. Use Mixture to cluster.")
        if classes.dtype == object and not isinstance(classes[0], str):
            classes = np.array(classes.tolist())
        if not all(hasattr(label, "closed") for label in classes[:1]):  # intervals, as from pandas.cut
            check_classification_targets(np.repeat(classes, 2))
        return cls(columns, classes, unlabeled, found.weighed, None, counts if count else {}, found.are_hard)

    def labels(self, y: Array, counted: Any = True) -> Array:
        """Class numbers, with -1 for unlabelled rows and for rows that are not `counted`."""
        known = ~is_marker(y, self.unlabeled) & counted
        given = y[known]
        try:
            places = np.searchsorted(self.classes, given).clip(max=len(self.classes) - 1)
            unknown = given[self.classes[places] != given]
        except TypeError:
            unknown = given
        if len(unknown):
            raise ValueError(f"The label {unknown.tolist()[0]!r} is not among {self.classes.tolist()}.")
        labels = np.full(len(y), -1, np.int16 if len(self.classes) < 2**14 else np.int32)
        labels[known] = places
        return labels

    def weights(self, given: Any) -> Array | None:
        """Training weights, in rows."""
        weights = check_weights(given)
        return None if weights is None else weights * self.weighed.factor

    def targets(self, part: Partition, weights: Array | None) -> tuple[Array, Array | None]:
        """Class numbers (n,), and the soft labels (n, K) if those say more."""
        if part.y is None:
            return np.zeros(len(part.X), np.int16), None
        if not isinstance(part.y, SoftLabels):
            return self.labels(part.y, True if weights is None else weights > 0), None
        if not np.array_equal(part.y.classes, self.classes):
            raise ValueError(f"soft_labels must have a column for each of {self.classes.tolist()}.")
        return part.y.likeliest(self.columns.encode(part.X)), None if self.are_labels_hard else part.y.values

    def batches(self, part: Partition) -> Iterator[Batch]:
        labels, soft = self.targets(part, weights := self.weights(part.weights))
        return cut(self.columns.encode(part.X), labels, weights, soft)

    def survey(self, rows: Rows, found: Sketch | None = None) -> Survey:
        """The survey of encoded rows, from their sketch if there is one already."""
        found = found or sketch(rows, len(self.classes)).looked_over(rows)
        survey = found.survey(rows, self.columns.names, self.columns.n_levels)
        return attrs.evolve(survey, pooled=self.columns.pooled)

    def matrix(self, X: Any, unseen: float = np.nan) -> Array:
        """The rows to predict, as numbers."""
        matrix = self.columns.encode(X, unseen)
        check_finite(matrix, self.columns.names)
        return matrix


def check_weights(weights: Any) -> Array | None:
    if weights is None:
        return None
    numbers: Array = np.asarray(weights, dtype=float)
    if len(bad := numbers[~((numbers >= 0) & (numbers < np.inf))]):
        raise ValueError(f"sample_weight must be finite and not negative; got {bad[0]}.")
    return numbers


class _Discovered(NamedTuple):
    levels: Levels
    classes: Array
    weighed: Weighing
    are_hard: bool

    @classmethod
    def of(cls, part: Partition, unlabeled: Any, missing: Mapping[int, Sequence[Any]]) -> "_Discovered":
        weights, y = check_weights(part.weights), part.y
        if y is None:
            classes = np.zeros(1, dtype=int)
        elif isinstance(y, SoftLabels):
            classes = y.classes if is_labelled(y.values).any() else y.classes[:0]
        else:
            classes = _distinct(y[~is_marker(y, unlabeled) & (True if weights is None else weights > 0)])
        if weights is None or not is_frame(part.X):
            levels = count_levels(part.X, None, missing)
        else:
            levels = count_levels(part.X[np.flatnonzero(weights)], weights[weights > 0], missing)
        return cls(
            levels, classes, Weighing.of(weights, len(part.X)), not isinstance(y, SoftLabels) or y.are_hard
        )

    def merge(self, other: "_Discovered") -> "_Discovered":
        classes = _distinct(np.concatenate([self.classes, other.classes]))
        return _Discovered(
            merge_levels(self.levels, other.levels),
            classes,
            self.weighed.merge(other.weighed),
            self.are_hard and other.are_hard,
        )


def _is_absent(y: Array) -> Array:
    if y.dtype != object:
        return np.asarray(y != y)
    # Besides None and NaN, this finds pandas.NA, whose comparisons are not booleans.
    selves = (label is not None and label == label for label in y.tolist())
    return np.array([same is not True and same is not np.True_ for same in selves], dtype=bool)


def is_marker(y: Array, marker: Any) -> Array:
    if marker is None:
        return np.zeros(len(y), dtype=bool)
    absent = _is_absent(y)
    if _is_absent(np.array([marker], dtype=object))[0]:
        return absent | (y == "nan") if y.dtype.kind == "U" else absent
    # Files and arrays turn -1 into "-1" and back, so both spellings count.
    spellings = [marker, str(marker)]
    with suppress(ValueError, TypeError):
        spellings.append(float(marker))
    marked = np.zeros(len(y), dtype=bool)
    marked[~absent] = np.any([y[~absent] == spelling for spelling in spellings], axis=0)
    return marked


def check_present(labels: Array) -> None:
    if _is_absent(labels).any():
        raise ValueError(
            "y contains NaN, None or masked labels. Drop those rows, or pass unlabeled=float('nan')."
        )


def _distinct(labels: Array) -> Array:
    if labels.dtype == object:
        labels = np.fromiter(set(labels.tolist()), dtype=object)
    check_present(labels)
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError("y contains infinity, which is not a class.")
    try:
        return np.unique(labels)
    except TypeError:
        raise ValueError(
            "y mixes labels of several types, such as text and numbers. Use one type, or name the marker of "
            "unlabelled rows with unlabeled=."
        ) from None
