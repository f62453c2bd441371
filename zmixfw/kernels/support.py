"""The values that a family's cells may take."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from zmixfw.arrays import Array

ROUNDING = 1e-3  # by which a total or a length may be off, as in a file with few decimals


@attrs.frozen
class Support:
    """Cells from `low` to `high`. Others are refused, and the verification kit draws and integrates here.

    Args:
        values: "real" (default), "whole" for whole numbers, "seen" for the values met in training, or "given"
            for a covariate: the density is conditional on it, and it cannot be missing. "event" is for a
            column of 0 and 1 after a column of times: 0 says that the time is censored, and so was longer.
        open: Whether the bounds themselves are left out. Default: False.
        total: What each row's cells add up to, or "given" if the density is conditional on that sum.
        norm: Each row's length. The density is then with respect to the sphere's area.

    `total` and `norm` bind the columns that share one `Support` object.

    Example:
        >>> print(Support(low=0, values="whole"))
        whole numbers from 0 to inf
        >>> print(Support(low=0, open=True, total=1))  # the simplex
        real numbers strictly between 0 and inf, with a total of 1 in each row
    """

    low: float = -math.inf
    high: float = math.inf
    values: Literal["real", "whole", "seen", "given", "event"] = "real"
    open: bool = False
    total: float | Literal["given"] | None = None
    norm: float | None = None

    @property
    def binds_rows(self) -> bool:
        return self.total is not None or self.norm is not None

    def excludes(self, X: Array) -> Array:
        """Which cells lie outside. NaN does not, unless it stands for an event."""
        outside: Array = np.less(X, self.low) | np.greater(X, self.high)
        if self.open:
            outside |= np.equal(X, self.low) | np.equal(X, self.high)
        if self.values == "event":
            return outside | ~np.isin(X, (0, 1))
        return outside | (X % 1 > 0) if self.values == "whole" else outside

    def misses(self, X: Array) -> Array:
        """Which rows of X (n, d) have the wrong total or length. One with a missing cell does not."""
        wanted = self.norm or self.total
        if wanted is None or isinstance(wanted, str):
            return np.zeros(len(X), dtype=bool)
        found = np.linalg.norm(X, axis=1) if self.norm else X.sum(axis=1)
        return np.asarray(abs(found - wanted) > (0.5 if self.values == "whole" else ROUNDING * abs(wanted)))

    def __str__(self) -> str:
        if self.values == "event":
            return "1 for an event, and 0 for a censored time"
        bounds = "strictly between {:g} and {:g}" if self.open else "from {:g} to {:g}"
        rule = f"a length of {self.norm:g}" if self.norm else f"a total of {self.total}"
        cells = (
            f"{'whole' if self.values == 'whole' else 'real'} numbers {bounds.format(self.low, self.high)}"
        )
        return cells + f", with {rule} in each row" * (self.binds_rows and self.total != "given")


def grouped(supports: Sequence[Support]) -> Iterator[tuple[Support, list[int]]]:
    """Each support with its columns."""
    columns: dict[int, list[int]] = {}
    for place, support in enumerate(supports):
        columns.setdefault(id(support), []).append(place)
    return ((supports[places[0]], places) for places in columns.values())


def check_cells(family: str, supports: Sequence[Support], X: Array, names: Sequence[Any]) -> None:
    for support, columns in grouped(supports):
        if support.values == "given" and (gaps := np.isnan(X[:, columns])).any():
            name = names[columns[int(gaps.any(axis=0).argmax())]]
            raise ValueError(f"Column {name!r} has missing cells, but {family} is conditional on it.")
        if support != Support() and (outside := support.excludes(X[:, columns])).any():
            row, place = np.argwhere(outside)[0]
            column = columns[place]
            raise ValueError(
                f"Column {names[column]!r} holds {X[row, column]:g}, but {family} takes {support}."
            )


def check_rows(family: str, supports: Sequence[Support], X: Array) -> None:
    for support, columns in grouped(supports):
        if support.binds_rows and (wrong := support.misses(X[:, columns])).any():
            row = X[wrong.argmax(), columns]
            found = f"length {np.linalg.norm(row):g}" if support.norm else f"total {row.sum():g}"
            raise ValueError(f"A row has the {found}, but {family} takes {support}.")
