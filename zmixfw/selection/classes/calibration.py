"""Fit a temperature to held-out rows, and weigh several classifiers in an average."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from zmixfw.arrays import Array

TEMPERATURES = 2 ** np.arange(-1, 6.1, 0.25)
VOTES = 12
CAUTION = 30  # rows' worth of loss that it costs to put all the votes on one classifier


def best_temperature(loss: Callable[[float], float]) -> float:
    """Walk downhill from 1, in long strides and then in short ones."""
    loss_at = cache(lambda place: loss(float(TEMPERATURES[place])))
    best = int(TEMPERATURES.searchsorted(1))
    for stride in (4, -4, 2, -2, 1, -1):
        while 0 <= best + stride < len(TEMPERATURES):
            least_gain = 1e-4 * (loss_at(best) + 1e-3)
            if loss_at(best + stride) >= loss_at(best) - least_gain:
                break
            best += stride
    return float(TEMPERATURES[best])


def greedy_weights(row_losses: Sequence[Array], weights: Array) -> Array:
    """Give each vote in turn to the classifier that most lowers the average's log loss (Caruana, 2004).

    `row_losses` has each classifier's log loss (n,) on the held-out rows, whose `weights` (n,) sum to 1.
    """
    probabilities, votes = np.exp(-np.array(row_losses)), np.zeros(len(row_losses))
    caution = CAUTION * (np.array(row_losses) @ weights).min() / len(weights)
    for n_votes in range(1, VOTES + 1):
        averages = (votes @ probabilities + probabilities) / n_votes
        losses = -np.log(averages) @ weights + caution * 2 * votes / n_votes**2
        votes[(losses <= losses.min() + 1e-9).argmax()] += 1  # rounding must not break a tie
    return votes / VOTES
