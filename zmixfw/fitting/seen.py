"""What a fitted model remembers of its training rows."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.survey import Survey


class ExtrapolationWarning(UserWarning):
    """A cell lies further outside its column's training range than that range is wide."""


@attrs.frozen(eq=False, slots=False)
class Seen:
    """`totals` (K + 1,) weighs each class, then the unlabelled rows. `low` and `high` (d,) are the ranges."""

    totals: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, survey: Survey) -> "Seen":
        return cls(survey.totals, survey.low, survey.high)

    @cached_property
    def _near(self) -> Array:
        span = np.where(self.low < self.high, self.high - self.low, np.inf)
        return np.array([self.low - span, self.high + span])

    def warn_if_far(self, X: Array, names: Sequence[Any]) -> Array:
        if (is_far := np.less(X, self._near[0]) | np.greater(X, self._near[1])).any():
            for column in np.flatnonzero(is_far.any(axis=0)).tolist()[:5]:
                message = (
                    f"Column {names[column]!r} has a value far outside its training range, "
                    f"{self.low[column]:.6g} to {self.high[column]:.6g}, so the model extrapolates. "
                    "If that value means 'not known', name it in missing_values."
                )
                warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        return X

    def at_constants(self, X: Array) -> Array:
        """The rows with the value that each constant column had, since such a column can favour no kernel."""
        return np.where(is_constant, self.low, X) if (is_constant := self.low == self.high).any() else X
