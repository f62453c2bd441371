"""Temper a mixture's class probabilities, which are too sure."""

import numpy as np

from zmixfw.arrays import Array, log
from zmixfw.softmax import UNDERFLOW, softmax


def log_likelihoods(posterior: Array, prior: Array) -> Array:
    """log p(x | k), (n, K), up to a term for each row."""
    return np.asarray(np.log(np.maximum(posterior, 1e-300)) - np.log(np.maximum(prior, 1e-300)))


def tempered(log_likelihoods: Array, temperature: float, prior: Array) -> Array:
    """Posteriors (n, K) with log p(x | k) divided by `temperature`. The prior stays as it is."""
    posterior = np.ascontiguousarray(log_likelihoods.T / temperature + log(prior)[:, None])
    softmax(posterior, UNDERFLOW)
    return posterior.T


def smoothed(posterior: Array, prior: Array, n_rows: float) -> Array:
    """Never surer than `n_rows` rows of evidence can justify."""
    return np.asarray(posterior + (prior - posterior) / (n_rows + 2))
