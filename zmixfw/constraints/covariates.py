"""Weights that depend on the row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zmixfw.constraints.base import Constraint
from zmixfw.kernels import Gating, Kernel
from zmixfw.part import check_number, column_number


class Covariates(Constraint):
    """The weights are a multinomial logit on some columns, within each class's mask.

    Those columns are not modelled, so scores are conditional on them. A family that is conditional on one of
    them too, such as a regression, still gets it. Each kernel has one set of slopes for all its classes.

    Args:
        columns: Names or numbers of numeric or text columns. They may have no missing cells.
        ridge: A weak prior on the slopes, which keeps them finite. See `Gating`. Default: 0.001.

    Example:
        >>> from zmixfw import Mixture
        >>> rng = np.random.default_rng(0)
        >>> age = rng.normal(size=2000)
        >>> X = np.column_stack([age, rng.normal(6 * (rng.logistic(size=2000) < 2 * age))])
        >>> slopes = Mixture(2, constraint=Covariates(columns=[0])).fit(X).model_.params["logit_slopes"]
        >>> (slopes[1] - slopes[0]).round()
        array([2.])
    """

    columns: Any = None
    ridge: float = 1e-3

    @property
    def _listed(self) -> list[Any]:
        return [self.columns] if np.isscalar(self.columns) else list(self.columns)

    def validate(self) -> None:
        if self.columns is None or np.ndim(self.columns) > 1 or not self._listed:
            raise ValueError(f"columns must list the covariates, as in ['age']; got {self.columns!r}.")
        check_number("ridge", self.ridge, 0)

    def gating(self, names: Sequence[Any]) -> tuple[Kernel, list[int]] | None:
        columns = {column_number("Covariates", column, names) for column in self._listed}
        if len(columns) == len(names):
            raise ValueError("Covariates names every column, so none is left to model.")
        return Gating(ridge=self.ridge), sorted(columns)
