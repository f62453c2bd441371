"""Calibrate candidates' posteriors, and weigh them in an average."""

import numpy as np
from scipy.special import softmax

from zmixfw.arrays import Array, log

TEMPERATURES = 2 ** np.arange(-1, 6.1, 0.5)
FINAL_TEMPERATURES = 2 ** np.linspace(-0.5, 0.5, 11)
VOTES = 12
CAUTION = 30  # rows' worth of error that it costs to put all the votes on one candidate


def _first_best(losses: Array) -> int:
    """argmin, with ties that rounding cannot break."""
    return int((losses <= losses.min() + 1e-9).argmax())


def tempered(log_posterior: Array, temperature: float, shares: Array) -> Array:
    """Posteriors (n, K) with the evidence divided by `temperature`. The class `shares` stay as they are."""
    log_shares = log(shares)
    chances: Array = softmax(np.maximum(log_posterior - log_shares, -1e6) / temperature + log_shares, axis=1)
    return chances


def brier(chances: Array, truth: Array, weights: Array) -> float:
    """The mean squared distance to `truth` (n, K), which is one-hot. `weights` (n,) sum to 1."""
    return float(weights @ ((chances - truth) ** 2).sum(axis=1))


def best_temperature(log_posterior: Array, truth: Array, weights: Array, shares: Array) -> float:
    losses = [
        brier(tempered(log_posterior, temperature, shares), truth, weights) for temperature in TEMPERATURES
    ]
    return float(TEMPERATURES[_first_best(np.array(losses))])


def greedy_weights(chances: list[Array], truth: Array, weights: Array) -> Array:
    """Give each vote in turn to the candidate that most lowers the average's Brier score (Caruana, 2004)."""
    errors = np.array([((own - truth) * np.sqrt(weights)[:, None]).ravel() for own in chances])
    products, votes = errors @ errors.T, np.zeros(len(chances))
    products += np.eye(len(votes)) * CAUTION * products.diagonal().min() / len(weights)
    for _ in range(VOTES):
        votes[_first_best(2 * products @ votes + products.diagonal())] += 1
    return votes / VOTES


def finished(average: Array, temperature: float, shares: Array, n_rows: float) -> Array:
    """The average, tempered, and never surer than `n_rows` rows of evidence can justify."""
    doubt = 1 / (n_rows + 2)
    return (1 - doubt) * tempered(log(average), temperature, shares) + doubt * shares


def best_final_temperature(
    average: Array, truth: Array, weights: Array, shares: Array, n_rows: float
) -> float:
    """An average of calibrated posteriors is itself too cautious. This corrects it, by log loss."""
    right = [
        (finished(average, temperature, shares, n_rows) * truth).sum(axis=1)
        for temperature in FINAL_TEMPERATURES
    ]
    return float(FINAL_TEMPERATURES[_first_best(-np.log(right) @ weights)])
