"""The scheme that learns which classes share which kernels."""

import numpy as np

from zmixfw.arrays import Array, normalise
from zmixfw.constraints.base import Constraint
from zmixfw.constraints.combined import remasked
from zmixfw.part import check_number


class AdaptiveR(Constraint):
    """Classes compete for kernels through a learned r. Training then continues under the Z* that results.

    Args:
        threshold: z*_jk is 1 where r_jk or π_jk exceeds it. The test on π protects a rare class, whose r is
            small even for a kernel that it depends on. Default: 1e-4.

    Example:
        >>> r = np.array([[1, 1e-9], [0.4, 0.6]])
        >>> AdaptiveR().successor(np.array([[0.5, 1e-9], [0.5, 1]]), r).z.tolist()
        [[1, 0], [1, 1]]
    """

    threshold: float = 1e-4

    def validate(self) -> None:
        check_number("threshold", self.threshold, 0, 1)

    def init(self, n_kernels: int, classes: Array) -> Array:
        return np.full((n_kernels, len(classes)), 1 / len(classes))

    def update_r(self, r: Array, counts: Array) -> Array:
        return normalise(counts, 1, r)

    def successor(self, weights: Array, r: Array) -> Constraint | None:
        z = (r > self.threshold) | (weights > self.threshold)
        z[np.arange(len(z)), r.argmax(axis=1)] = True
        z[weights.argmax(axis=0), np.arange(z.shape[1])] = True
        return remasked(self, z)

    def resumed(self, z: Array) -> Constraint:
        # A mask with zeros is a Z* already, and a second competition would move a converged model.
        return self if z.all() else remasked(self, z)
