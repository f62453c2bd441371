"""Kernels that lie in one order in every column."""

from typing import ClassVar

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.stats import rankdata

from zmixfw.arrays import Array
from zmixfw.constraints.on_kernels import KernelConstraint


class OrderedMeans(KernelConstraint):
    """In each column, the means never fall as the kernel's number rises, as with ordered latent classes.

    Example:
        >>> OrderedMeans().proximal(np.array([[3.0], [1.0], [5.0]]), np.ones((3, 1))).ravel()
        array([2., 2., 5.])
    """

    parameters: ClassVar[tuple[str, ...]] = ("means",)

    def proximal(self, values: Array, weights: Array) -> Array:
        means, weights = _by_column(values).copy(), _by_column(weights)
        for column in np.flatnonzero((np.diff(means, axis=0) < 0).any(axis=0)):
            means[:, column] = isotonic_regression(means[:, column], weights=weights[:, column]).x
        return means.reshape(values.shape)

    def n_free(self, values: Array) -> int:
        means = _by_column(values)
        return int(means.shape[1] + np.count_nonzero(np.diff(means, axis=0)))

    def order(self, values: Array) -> Array:
        return np.argsort(rankdata(_by_column(values), axis=0).sum(axis=1), kind="stable")


def _by_column(values: Array) -> Array:
    return values.reshape(len(values), -1)
