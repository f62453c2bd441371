"""The M-step for the weights under a prior, and what can be learned of any scheme by probing it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import xlogy

from zmixfw.arrays import Array, normalise

Update: TypeAlias = Callable[[Array, Array], Array]
Prior: TypeAlias = Callable[[Array], float]
STEP = 1e-5


class Tangent(NamedTuple):
    """A log prior near some weights, as Σ rows · log π − Σ costs · π. Both broadcast to (M, K), and add.

    Example:
        >>> Tangent(rows=2.0)  # two pseudo-rows for each pair
        Tangent(rows=2.0, costs=0.0)
    """

    rows: Array | float = 0.0
    costs: Array | float = 0.0


def numerical_tangent(prior: Prior, weights: Array) -> Tangent:
    """From central differences in the log of each weight."""
    pulls = np.zeros(weights.shape)
    for j, k in np.argwhere(weights > 0):
        up, down = np.array(weights), np.array(weights)
        up[j, k] *= np.exp(STEP)
        down[j, k] *= np.exp(-STEP)
        pulls[j, k] = (prior(up) - prior(down)) / (2 * STEP)
    return Tangent(pulls.clip(0), (-pulls).clip(0) / weights.clip(1e-100))


def best_weights(weights: Array, counts: Array, tangent: Tangent) -> Array:
    """The maximiser of Σ counts · log π plus the tangent. A weight of 0 stays 0."""
    live = weights > 0
    counts = (counts + tangent.rows) * live
    if not np.any(tangent.costs):
        return normalise(counts, 0, weights)
    # It is π = counts / (level + cost), with the level at which each class's weights sum to 1.
    counts = np.maximum(counts, 1e-14 * (counts.sum(axis=0) + 1e-14) * weights)
    costs = np.broadcast_to(tangent.costs, counts.shape)
    costs = np.where(counts > 0, costs - costs.min(axis=0, where=counts > 0, initial=np.inf), 1)
    levels = np.where(counts > 0, counts - costs, 0).max(axis=0)
    for _ in range(100):  # Newton's method on 1 / total, which is concave, climbs to the root from below
        shares = counts / (levels + costs)
        totals = shares.sum(axis=0)
        if (totals < 1 + 1e-13).all():
            break
        levels += totals * (totals - 1) / (shares * levels / (levels + costs)).sum(axis=0) * levels
    return normalise(shares, 0, weights)


def no_worse(prior: Prior, weights: Array, counts: Array, proposal: Array) -> Array:
    """The proposal, drawn back towards `weights` until Q plus the prior does not fall."""

    def value(candidate: Array) -> float:
        return float(xlogy(counts, candidate.clip(1e-300)).sum()) + prior(candidate)

    bar = value(weights) - 1e-13 * (counts.sum() + abs(prior(weights)))
    for _ in range(40):
        if value(proposal) >= bar:
            return proposal
        proposal = (proposal + weights) / 2
    return weights


def degrees_of_freedom(update: Update, weights: Array) -> int:
    """The number of directions in which the rows can move the weights."""
    counts, changes = 1000 * weights, []
    for j, k in np.argwhere(weights > 0):
        nudge = np.zeros(weights.shape)
        nudge[j, k] = 1e-3
        changes.append(
            (update(weights, counts * (1 + nudge)) - update(weights, counts * (1 - nudge)))[weights > 0]
        )
    return int(np.linalg.matrix_rank(np.array(changes) / weights[weights > 0] / 2e-3, tol=1e-4))
