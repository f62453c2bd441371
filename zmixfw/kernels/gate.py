"""The contract by which a mixture's weights depend on the row."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array

SLOPES = "logit_slopes"  # the parameter (M, p) of a family that has a gate


class NeedsCovariates(NotImplementedError, ValueError):
    """A model with a gate was asked for something that takes a distribution of the covariates."""


@attrs.frozen(eq=False)
class Gate:
    """A multinomial logit of the kernel on p terms of a row: the weights are π_jk exp(slopes_j · terms),
    scaled to sum to 1 in each class. A subclass may make other `terms`.

    Attributes:
        columns: (p,), the column behind each term.
        levels: (p,), the code that a term indicates, or NaN if it is the column's number itself.
        centres: (p,), taken from the terms, so that π are the weights of an average row.
        ridges: (p,), the log prior of each slope is −ridge/2 · slope².

    Example:
        >>> age = Gate(np.array([0]), np.array([np.nan]), centres=np.array([40.0]), ridges=np.zeros(1))
        >>> age.terms(np.array([[45.0, 7.0]]))
        array([[5.]])
    """

    columns: Array
    levels: Array
    centres: Array
    ridges: Array

    def terms(self, X: Array) -> Array:
        """(n, p), for rows (n, d)."""
        cells = X[:, self.columns]
        return np.asarray(np.where(np.isnan(self.levels), cells, cells == self.levels) - self.centres)

    def names(self, columns: Sequence[Any], levels: Any) -> list[str]:
        """Each term's name, from the columns' names and, by column number, their levels."""
        return [
            str(columns[column]) if np.isnan(code) else f"{columns[column]}={levels[column][int(code)]}"
            for column, code in zip(self.columns.tolist(), self.levels.tolist(), strict=True)
        ]
