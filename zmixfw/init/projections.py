"""Views of the rows in which clusters show that k-means would miss."""

import numpy as np

from zmixfw.arrays import Array

MAX_ROWS = 1000
MAX_AXES = 24
ROTATIONS = 25


def whitened(points: Array, weights: Array, power: float) -> Array:
    """The main axes' scores, with their deviations raised to 1 − `power`.

    Where one axis, such as size, holds most of the variance, the clusters often lie along the others.
    """
    centred = points - weights @ points / weights.sum()
    some = slice(None, None, -(-len(points) // MAX_ROWS))
    rooted = centred[some] * np.sqrt(weights[some, None] / weights[some].sum())
    if rooted.shape[1] > len(rooted):
        variances, mixes = np.linalg.eigh(rooted @ rooted.T)
        axes = rooted.T @ mixes / np.sqrt(variances.clip(1e-300))
    else:
        variances, axes = np.linalg.eigh(rooted.T @ rooted)
    kept = np.flatnonzero(variances > 1e-8 * variances[-1])[-MAX_AXES:]
    return (
        np.asarray(centred @ axes[:, kept] / variances[kept] ** (power / 2)) if len(kept) else centred[:, :1]
    )


def flattest(points: Array, weights: Array) -> Array:
    """Independent components (Hyvärinen, 1999), each scaled by how two-peaked it is.

    Kurtosis less squared skew is 3 for a Gaussian, and falls to 1 for two tight groups of any sizes.
    """
    white, shares = whitened(points, weights, 1.0), weights / weights.sum()
    turn = np.linalg.eigh(white.T * (shares * (white**2).sum(axis=1)) @ white)[1]
    for _ in range(ROTATIONS):
        scores = white @ turn
        bent = scores / np.sqrt(1 + scores**2)
        left, _, right = np.linalg.svd(white.T * shares @ bent - turn * (shares @ (1 - bent**2) ** 1.5))
        turn = left @ right
    scores = white @ turn
    peakedness = shares @ (scores**2) ** 2 - (shares @ (scores**2 * scores)) ** 2
    return np.asarray(scores * (3 - peakedness).clip(0.1) ** 2)
