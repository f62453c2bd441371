"""Temper a mixture's posteriors, which are too sure, and weigh several in an average."""

from collections.abc import Callable
from functools import cache

import numpy as np

from zmixfw.arrays import Array, log
from zmixfw.softmax import UNDERFLOW, softmax

TEMPERATURES = 2 ** np.arange(-1, 6.1, 0.25)
VOTES = 12
CAUTION = 30  # rows' worth of error that it costs to put all the votes on one candidate


def evidence(posterior: Array, prior: Array) -> Array:
    """log p(x | k), (n, K), up to a term for each row."""
    logs: Array = np.log(np.maximum(posterior, 1e-300)) - np.log(np.maximum(prior, 1e-300))
    return logs


def tempered(evidence: Array, temperature: float, prior: Array) -> Array:
    """Posteriors (n, K) with the evidence divided by `temperature`. The prior stays as it is."""
    chances = np.ascontiguousarray(evidence.T / temperature + log(prior)[:, None])
    softmax(chances, UNDERFLOW)
    return chances.T


def humbled(chances: Array, prior: Array, n_rows: float) -> Array:
    """Never surer than `n_rows` rows of evidence can justify."""
    mixed: Array = chances + (prior - chances) / (n_rows + 2)
    return mixed


def brier(chances: Array, truth: Array, weights: Array) -> float:
    """The mean squared distance to `truth` (n, K), which is one-hot. `weights` (n,) sum to 1."""
    errors = chances - truth
    return float(weights @ np.einsum("nk,nk->n", errors, errors))


def log_loss(chances: Array, truth: Array, weights: Array) -> float:
    return float(-weights @ np.log(np.einsum("nk,nk->n", chances, truth)))


def best_temperature(evidence: Array, prior: Array, loss: Callable[[Array], float]) -> float:
    """Walk downhill from 1, in long strides and then in short ones."""
    loss_at = cache(lambda place: loss(tempered(evidence, float(TEMPERATURES[place]), prior)))
    best = int(TEMPERATURES.searchsorted(1))
    for stride in (4, -4, 2, -2, 1, -1):
        while 0 <= best + stride < len(TEMPERATURES) and loss_at(best + stride) < loss_at(best) - 1e-4 * (
            loss_at(best) + 1e-3
        ):
            best += stride
    return float(TEMPERATURES[best])


def greedy_weights(chances: list[Array], truth: Array, weights: Array) -> Array:
    """Give each vote in turn to the candidate that most lowers the average's Brier score (Caruana, 2004)."""
    errors = np.array([((own - truth) * np.sqrt(weights)[:, None]).ravel() for own in chances])
    products, votes = errors @ errors.T, np.zeros(len(chances))
    products += np.eye(len(votes)) * CAUTION * products.diagonal().min() / len(weights)
    for _ in range(VOTES):
        losses = 2 * products @ votes + products.diagonal()
        votes[(losses <= losses.min() + 1e-9).argmax()] += 1  # rounding must not break a tie
    return votes / VOTES
