"""A bound on how unequal the kernels' spreads may be."""

from typing import ClassVar

import numpy as np
from scipy.optimize import brentq

from zmixfw.arrays import Array
from zmixfw.constraints.on_kernels import KernelConstraint
from zmixfw.domains import Domains, PositiveDefinite
from zmixfw.part import check_number

EQUAL = 1e-7  # relative difference


class EigenvalueRatio(KernelConstraint):
    """Over all kernels, the largest eigenvalue of a covariance is at most `max_ratio` times the smallest.

    No kernel can then shrink onto a few rows (Hathaway, 1985). The M-step is that of Fritz, García-Escudero
    and Mayo-Iscar (2013). The bound depends on the columns' units, and leaves constant columns out.

    Args:
        max_ratio: At least 1, which gives equal spheres. Default: 12.

    Example:
        >>> EigenvalueRatio(max_ratio=4).proximal(np.array([1.0, 16.0]), np.ones(2))
        array([ 2.5, 10. ])
    """

    max_ratio: float = 12.0

    parameters: ClassVar[tuple[str, ...]] = ("covariances", "variances", "scales")

    def validate(self) -> None:
        check_number("max_ratio", self.max_ratio, 1)

    def served(self, domains: Domains) -> list[str]:
        # Scales that are no matrices are deviations, whose ratio would mean something else.
        names = super().served(domains)
        return [name for name in names if name != "scales" or isinstance(domains[name], PositiveDefinite)]

    def proximal(self, values: Array, weights: Array) -> Array:
        if values.ndim == weights.ndim:
            return self._truncated(values, weights)
        eigenvalues, axes = np.linalg.eigh(values)
        truncated = self._truncated(eigenvalues, weights[:, None])
        if truncated is eigenvalues:
            return values
        matrices = (axes * truncated[:, None]) @ axes.mT
        return np.asarray((matrices + matrices.mT) / 2)

    def _truncated(self, eigenvalues: Array, weights: Array) -> Array:
        """Clipped to [floor, max_ratio · floor], at the floor where the likelihood has no slope."""
        lowest, highest = eigenvalues.min(), eigenvalues.max() / self.max_ratio
        if highest <= lowest:
            return eigenvalues

        def slope(floor: float) -> float:
            raised, lowered = (floor - eigenvalues).clip(0), (eigenvalues / self.max_ratio - floor).clip(0)
            return float((weights * (raised - lowered)).sum())

        floor = brentq(slope, lowest, highest, xtol=1e-300, maxiter=500, disp=False)
        return np.asarray(eigenvalues.clip(floor, self.max_ratio * floor))

    def n_free(self, values: Array) -> int:
        """The different eigenvalues, less one if the bound ties them, and the turns that change a matrix."""
        eigenvalues = np.linalg.eigvalsh(values) if values.ndim == 3 else values
        ordered = np.sort(eigenvalues, axis=None)
        n_different = 1 + np.count_nonzero(np.diff(ordered) > EQUAL * ordered[1:])
        is_binding = n_different > 1 and ordered[-1] > (1 - EQUAL) * self.max_ratio * ordered[0]
        n_turns = 0
        if values.ndim == 3 and np.tril(values, -1).any():
            n_turns = int((eigenvalues[:, None] > (1 + EQUAL) * eigenvalues[:, :, None]).sum())
        return int(n_different - is_binding + n_turns)
