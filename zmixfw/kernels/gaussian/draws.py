"""Draws of missing cells, for any family whose conditional mean is linear and whose spread is fixed."""

import numpy as np

from zmixfw.arrays import Array, Arrays, slices, take
from zmixfw.kernels.base import Kernel

BLOCK_VALUES = 2**17


def guesses_and_noise(
    family: Kernel, params: Arrays, X: Array, kernels: Array, fresh: Array
) -> tuple[Array, Array]:
    """Each cell's expectation under its row's kernel, and noise with the covariance about it, both (n, d).

    `fresh` are whole rows from those kernels. The error of guessing their cells is just such noise.
    """
    guesses, noise, hidden = np.empty(X.shape), np.empty(X.shape), np.where(np.isnan(X), np.nan, fresh)
    for j in np.unique(kernels):
        kernel_params, members = take(params, np.array([j])), np.flatnonzero(kernels == j)
        for rows in (members[some] for some in slices(0, len(members), max(BLOCK_VALUES // X.shape[1], 1))):
            guesses[rows] = family.impute(kernel_params, X[rows], np.ones((len(rows), 1)))
            noise[rows] = fresh[rows] - family.impute(kernel_params, hidden[rows], np.ones((len(rows), 1)))
    return guesses, noise
