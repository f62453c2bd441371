"""Schemes whose r is fixed before training."""

from typing import Any

import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.base import Constraint
from zmixfw.part import check_number


class FixedZ(Constraint):
    """Each class uses the kernels that a given matrix allows.

    Args:
        z: (M, K) of 0 and 1, with a 1 in every row and every column. Columns follow `classes_`.

    Example:
        >>> FixedZ(z=[[1, 0], [1, 1], [0, 1]]).implied_n_kernels()  # the middle kernel is shared
        3
    """

    z: Any = None

    def validate(self) -> None:
        z = np.array(self.z, dtype=object)
        if z.ndim != 2 or not z.size or not ((z == 0) | (z == 1)).all():
            raise ValueError(
                "z must be a matrix of 0 and 1 with a row for each kernel and a column for each class, "
                f"as in FixedZ(z=[[1, 0], [1, 1], [0, 1]]); got {self.z!r}."
            )

    def implied_n_kernels(self) -> int | None:
        return len(self.z)

    def init(self, n_kernels: int, classes: Array) -> Array:
        return np.array(self.z, dtype=float)


class Shared(Constraint):
    """Every class may use every kernel (common components).

    Example:
        >>> Shared().init(1, np.array(["a", "b"]))
        array([[1., 1.]])
    """


class Separate(Constraint):
    """Each kernel belongs to one class.

    Args:
        sizes: The number of kernels of each class, in the order of `classes_`. Default: as even as possible.

    Example:
        >>> Separate(sizes=[1, 2]).init(3, np.array(["a", "b"])).argmax(axis=1)
        array([0, 1, 1])
    """

    sizes: Any = None

    def validate(self) -> None:
        if self.sizes is not None and np.ndim(self.sizes) != 1:
            raise ValueError(f"sizes must list the number of kernels of each class; got {self.sizes!r}.")
        for size in () if self.sizes is None else self.sizes:
            check_number("Each of sizes", size, 1, whole=True)

    def implied_n_kernels(self) -> int | None:
        return None if self.sizes is None else int(sum(self.sizes))

    def init(self, n_kernels: int, classes: Array) -> Array:
        n_classes = len(classes)
        if n_kernels < n_classes:
            raise ValueError(
                f"{type(self).__name__} gives each class its own kernels, but there are {n_classes} classes "
                f"and {n_kernels} kernels. Set n_kernels to at least {n_classes}, or use constraint='shared'."
            )
        sizes = np.bincount(np.arange(n_kernels) % n_classes) if self.sizes is None else self.sizes
        if len(sizes) != n_classes:
            raise ValueError(f"sizes has {len(sizes)} entries, but there are {n_classes} classes.")
        return np.repeat(np.eye(n_classes), sizes, axis=0)


class APRBF(Separate):
    """Each kernel has an owner class, and other classes may use it at a discount.

    Args:
        lam: The discount λ, from 0 (separate) to 1 (shared). Default: 0.5.
        sizes: The number of kernels that each class owns. Default: as even as possible.

    Example:
        >>> APRBF(lam=0.25).init(2, np.array(["a", "b"]))
        array([[0.8, 0.2],
               [0.2, 0.8]])
    """

    lam: float = 0.5

    def validate(self) -> None:
        super().validate()
        check_number("lam", self.lam, 0, 1)

    def init(self, n_kernels: int, classes: Array) -> Array:
        owned = super().init(n_kernels, classes)
        return np.where(owned, 1, self.lam) / (1 + self.lam * (len(classes) - 1))
