"""The contract for a constraint scheme."""

from typing import ClassVar

import numpy as np

from zmixfw.arrays import Array, normalise
from zmixfw.part import Part


class Constraint(Part):
    """A scheme that says how far each class may use each kernel. It owns r and the weights π, both (M, K).

    Training maximises Σ log Σ_j r_jk π_jk p(x | θ_j). Only `init` is required. Methods must not change their
    arguments.

    Example:
        >>> class FirstKernelShared(Constraint):
        ...     def init(self, n_kernels, classes):
        ...         r = np.eye(len(classes))[np.arange(n_kernels) % len(classes)]
        ...         r[0] = 1
        ...         return r
    """

    kind: ClassVar[str] = "constraint"

    def init(self, n_kernels: int, classes: Array) -> Array:
        """The starting r (M, K), in [0, 1], with a positive entry in every row and column.

        Columns follow `classes`, the sorted labels. Weights stay exactly 0 where r is 0.
        """
        raise NotImplementedError(f"{type(self).__name__} must define init(n_kernels, classes).")

    def update(self, weights: Array, counts: Array) -> Array:
        """New weights that do not lower Σ counts·log(weights) plus the log prior. Default: the maximiser."""
        return normalise(counts, 0, weights)

    def update_r(self, r: Array, counts: Array) -> Array:
        """A new r that does not lower Σ counts·log(r) plus the log prior. Default: r stays fixed.

        These counts leave out unlabelled rows, to which r does not apply.
        """
        return r

    def log_prior(self, weights: Array, r: Array) -> float:
        """A log prior, up to a constant. It is counted in the objective."""
        return 0.0

    def successor(self, weights: Array, r: Array) -> "Constraint | None":
        """The scheme that training continues under once this one has converged, if any."""
        return None

    def resumed(self, z: Array) -> "Constraint":
        """The scheme under which to continue from a model that was trained with the mask `z`."""
        return self

    def implied_n_kernels(self) -> int | None:
        """The number of kernels, if the options fix it."""
        return None


def starting_r(constraint: Constraint, n_kernels: int, classes: Array) -> Array:
    """Call `init`, and check what it returns."""
    r, name = np.array(constraint.init(n_kernels, classes), dtype=float), type(constraint).__name__
    if r.shape != (n_kernels, len(classes)):
        raise ValueError(
            f"{name} gives a matrix of shape {r.shape}, but there are {n_kernels} kernels and {len(classes)} "
            "classes. It needs one row for each kernel and one column for each class."
        )
    if not ((r >= 0) & (r <= 1)).all():
        raise ValueError(f"{name} gives entries outside [0, 1].")
    for j in np.flatnonzero(~r.any(axis=1)):
        raise ValueError(
            f"{name} lets no class use kernel {j}: row {j} is all 0. Put a 1 in it, or remove it."
        )
    for k in np.flatnonzero(~r.any(axis=0)):
        raise ValueError(f"{name} gives class {classes.tolist()[k]!r} no kernel. Put a 1 in column {k}.")
    return r
