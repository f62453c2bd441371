"""The values that a family's cells may take."""

import math
from typing import Literal

import attrs
import numpy as np

from zmixfw.arrays import Array


@attrs.frozen
class Support:
    """Cells from `low` to `high`. Others are refused, and the verification kit draws and integrates here.

    Args:
        values: "real" (default), "whole" for whole numbers, or "seen" for the values met in training.

    Example:
        >>> print(Support(low=0, values="whole"))
        whole numbers from 0 to inf
    """

    low: float = -math.inf
    high: float = math.inf
    values: Literal["real", "whole", "seen"] = "real"

    def excludes(self, X: Array) -> Array:
        """Which cells lie outside. NaN does not."""
        outside: Array = np.less(X, self.low) | np.greater(X, self.high)
        return outside | (X % 1 > 0) if self.values == "whole" else outside

    def __str__(self) -> str:
        return f"{self.values} numbers from {self.low:g} to {self.high:g}"
