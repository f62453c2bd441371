"""Which columns a classifier relies on."""

from collections.abc import Callable

import numpy as np
from scipy.special import rel_entr

from zmixfw.arrays import Array

MOST_ROWS = 1000
FEWEST_ROWS = 32
MAX_CELLS = 2**24  # that are classified, for all the columns together


def reliance(class_posterior: Callable[[Array], Array], X: Array) -> Array | None:
    """(d,): how far the class probabilities move when a column is shuffled among the rows X (n, d).

    It is the mean Kullback-Leibler divergence, in nats. None if there are too many columns to try.
    """
    n_rows = min(MOST_ROWS, MAX_CELLS // X.shape[1] ** 2)
    if n_rows < FEWEST_ROWS:
        return None
    X = X[np.random.default_rng(0).permutation(len(X))[:n_rows]]
    posterior, divergences = class_posterior(X), []
    for column in range(X.shape[1]):
        shuffled = np.array(X)
        shuffled[:, column] = np.roll(X[:, column], 1)
        moved = class_posterior(shuffled).clip(1e-6)
        divergences.append(rel_entr(posterior, moved).sum(axis=1).mean())
    return np.array(divergences).clip(0)
