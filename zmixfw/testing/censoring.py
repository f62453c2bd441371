"""Right-censored times, for which a family gives the probability of a tail in place of a density."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array
from zmixfw.kernels import Support
from zmixfw.testing.integrals import integrate


class Censoring(NamedTuple):
    """The column of flags, the column of times, and the flag of a time that was observed."""

    flag: int
    time: int
    event: int

    @classmethod
    def candidates(cls, supports: list[Support], X: Array) -> Iterator["Censoring"]:
        """Each reading of a column of 0 and 1 beside a real one."""
        for flag in np.flatnonzero(np.isin(X, (0, 1)).all(axis=0)).tolist():
            time = flag - 1 if flag else 1
            if time < len(supports) and supports[time].values == "real" and (X[:, time] % 1).any():
                yield from (cls(flag, time, event) for event in (1, 0))

    def observed(self, X: Array) -> Array:
        return np.where(np.arange(X.shape[1]) == self.flag, self.event, X)

    def given(self, supports: list[Support]) -> list[Support]:
        return [Support(values="given") if c == self.flag else support for c, support in enumerate(supports)]

    def mismatch(
        self, density: Callable[[Array], Array], supports: list[Support], X: Array, near: Array
    ) -> str:
        """In words, where a censored row lacks the mass of the observed ones beyond its time. Else empty."""
        alone = [support if c == self.time else Support(values="given") for c, support in enumerate(supports)]
        row = self.observed(np.where(np.isnan(near[:1]), np.nanmedian(X, axis=0), near[:1]))
        integral = integrate(density, alone, X, near, row)
        times, censored = integral.points[:, self.time], row.copy()
        for time in np.quantile(times, [0.1, 0.5, 0.8], weights=integral.shares, method="inverted_cdf"):
            censored[0, [self.flag, self.time]] = 1 - self.event, time
            found, wanted = (
                np.exp(density(censored)[0] - integral.log_total),
                integral.shares @ (times > time),
            )
            if not abs(found - wanted) < 0.02 + integral.margin:
                return f"a row censored at {time:.3g} has {found:.3g}, but the tail beyond holds {wanted:.3g}"
        return ""
