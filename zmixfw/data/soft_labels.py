"""Labels that give each row a likelihood for every class."""

from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, Index, is_labelled
from zmixfw.survey.sketch import row_hashes


@attrs.frozen(eq=False)
class SoftLabels:
    """It stands where y would. `values` (n, K) has a column for each of `classes`, in their order."""

    values: Any
    classes: Array

    @classmethod
    def of(cls, values: Any, known_classes: Array | None) -> "SoftLabels":
        """A data frame names the classes. Otherwise they are those of y, if given, or else 0 to K − 1."""
        values = values if hasattr(values, "shape") else np.asarray(values)
        if len(values.shape) != 2 or values.shape[1] < 2:
            raise ValueError("soft_labels must have a row for each row of X, and a column for each class.")
        numbers = np.arange(values.shape[1])
        names = np.array(list(getattr(values, "column_names", getattr(values, "columns", numbers))))
        if known_classes is None or np.isin(known_classes, names).all():
            return cls(values, names)
        if names.tolist() == numbers.tolist() and len(known_classes) == len(numbers):
            return cls(values, known_classes)
        raise ValueError(
            f"y has the classes {known_classes.tolist()}, but the columns of soft_labels are "
            f"{names.tolist()}. Leave y out, or pass a data frame with a column named for each class."
        )

    def checked(self) -> "SoftLabels":
        """As an array with sorted classes, and with 1 as each row's greatest entry."""
        order = self.classes.argsort()
        values = np.asarray(self.values, dtype=float)[:, order]
        if not ((values >= 0) & (values < np.inf)).all():
            raise ValueError(
                "soft_labels must be finite and not negative. For an unlabelled row, give all ones."
            )
        if not (peaks := values.max(axis=1, keepdims=True)).all():
            raise ValueError(
                "A row of soft_labels is all 0, so no class is left. For an unlabelled row, give all ones."
            )
        return SoftLabels(values / peaks, self.classes[order])

    @property
    def shape(self) -> tuple[int]:
        return (len(self.values),)

    def __getitem__(self, rows: Index) -> "SoftLabels":
        return SoftLabels(self.values[rows], self.classes)

    @property
    def are_hard(self) -> bool:
        """Whether each row has one class, or no label at all."""
        return not (is_labelled(self.values) & (np.count_nonzero(self.values, axis=1) > 1)).any()

    def likeliest(self, X: Array) -> Array:
        """(n,), class numbers for starts, or -1. A row's cells break ties, so that its place does not."""
        is_top = self.values == 1
        hashes = row_hashes(np.asarray(X, dtype=float), np.zeros(len(X), dtype=int)) >> np.uint64(40)
        turns = hashes.astype(int) % is_top.sum(axis=1)
        picks = (is_top.cumsum(axis=1) <= turns[:, None]).sum(axis=1)
        return np.where(is_top.all(axis=1), -1, picks).astype(np.int32)
