"""One-hot columns as a chain of questions: each column is asked only if none before it was set."""

import numpy as np

from zmixfw.arrays import Array


def asked(X: Array) -> Array:
    """X (n, d) with NaN after the cell that is set, or else after the first that is missing."""
    X = np.where(np.isnan(X) & (X == 1).any(axis=1, keepdims=True), 0, X)
    is_last = X != 0
    return np.where(is_last.cumsum(axis=1) > is_last, np.nan, X)


def outcomes(probabilities: Array) -> Array:
    """From each column's chance (M, d) when it is asked, that of its being the one set, and then of none."""
    reached = np.cumprod(np.insert(1 - probabilities, 0, 1, axis=1), axis=1)
    return np.asarray(reached * np.insert(probabilities, probabilities.shape[1], 1, axis=1))


def allowed(X: Array) -> Array:
    """(n, d + 1): the outcomes that agree with each row's observed cells."""
    is_set = np.insert(X == 1, X.shape[1], False, axis=1)
    is_open = np.insert(X != 0, X.shape[1], True, axis=1)
    return np.asarray(np.where(is_set.any(axis=1, keepdims=True), is_set, is_open))


def rows_of(picks: Array, d: int) -> Array:
    return np.asarray(picks[:, None] == np.arange(d), dtype=float)
