"""A prior on sharing, in place of a hard Z."""

import numpy as np
from scipy.special import xlogy

from zmixfw.arrays import Array, normalise
from zmixfw.constraints.fixed import Shared
from zmixfw.part import check_number


class BayesianSharing(Shared):
    """Every class may use every kernel, under a prior that favours kernels which tell the classes apart.

    The log prior is −strength · Σ_jk π_jk log(Σ_l π_jl / π_jk): the entropy of the class given the kernel.
    It is 0 for separate mixtures, so a kernel is shared only where the rows outweigh that cost.

    Args:
        strength: In rows: about how many rows of a class it takes to overrule the prior. Default: 50.

    Example:
        >>> BayesianSharing().log_prior(np.eye(2), np.ones((2, 2)))
        0.0
    """

    strength: float = 50.0

    def validate(self) -> None:
        check_number("strength", self.strength, 0)

    def log_prior(self, weights: Array, r: Array) -> float:
        return float(self.strength * xlogy(weights, _class_given_kernel(weights)).sum())

    def update(self, weights: Array, counts: Array) -> Array:
        # The log prior is convex in π, so its tangent is a lower bound, and π = counts / (level + cost)
        # maximises that bound. Each class's level makes its weights sum to 1.
        live, floor = weights > 0, 1e-14 * (counts.sum(axis=0) + 1e-14)
        counts = np.where(live, np.maximum(counts, floor * weights), 0)
        costs = -self.strength * np.log(_class_given_kernel(weights))
        costs = np.where(counts > 0, costs - costs.min(axis=0, where=counts > 0, initial=np.inf), 1)
        levels = np.where(counts > 0, counts - costs, 0).max(axis=0)
        for _ in range(100):  # Newton's method on 1 / total, which is concave, climbs to the root from below
            shares = counts / (levels + costs)
            totals = shares.sum(axis=0)
            if (totals < 1 + 1e-13).all():
                break
            levels += totals * (totals - 1) / (shares * levels / (levels + costs)).sum(axis=0) * levels
        return normalise(shares, 0, weights)


def _class_given_kernel(weights: Array) -> Array:
    return np.maximum(normalise(weights, 1, np.ones_like(weights)), np.finfo(float).tiny)
