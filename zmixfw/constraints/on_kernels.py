"""The contract for a scheme that constrains or penalises a parameter of the kernels."""

from typing import ClassVar

import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.base import Constraint
from zmixfw.domains import Domains


class KernelConstraint(Constraint):
    """A constraint or a penalty on one parameter. It joins any other scheme with `&`.

    Name the parameter in `parameters`, and define `proximal`. A penalty also needs `penalty`. The methods get
    that parameter's values for all M kernels, or for one if the family ties it.

    Attributes:
        parameters: The parameter's name, or its names in different families. A family must have one of them.

    Example:
        >>> class SparseMeans(KernelConstraint):
        ...     strength: float = 10.0
        ...     parameters = ("means",)
        ...     def penalty(self, values):
        ...         return self.strength * abs(values).sum()
        ...     def proximal(self, values, weights):
        ...         return np.sign(values) * (abs(values) - self.strength / weights).clip(0)
    """

    parameters: ClassVar[tuple[str, ...]] = ()

    def served(self, domains: Domains) -> list[str]:
        """Which of a family's parameters it could act on. Default: those named in `parameters`."""
        return [name for name in self.parameters if name in domains]

    def penalty(self, values: Array) -> float:
        """What is taken from the objective. It must be finite for values that are not allowed, too."""
        return 0.0

    def proximal(self, values: Array, weights: Array) -> Array:
        """The allowed array `new` with the least penalty plus distance from `values`.

        The distance is Σ weights · (new − values)² / 2, with a weight for each entry. For "variances" it is
        Σ weights · (log new + values / new) / 2. For positive definite matrices it is
        Σ weights · (log |new| + tr(new⁻¹ values)) / 2, with a weight for each kernel.
        """
        raise NotImplementedError(f"{type(self).__name__} must define proximal(values, weights).")

    def n_free(self, values: Array) -> int:
        """How many of the values are free, for BIC. Default: the different ones that are not 0."""
        return int(np.count_nonzero(np.unique(values)))

    def order(self, values: Array) -> Array:
        """(M,): the order in which a start's kernels suit it best. Default: the one that they have."""
        return np.arange(len(values))
