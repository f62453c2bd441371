"""Schemes that shape the weights, and leave the mask alone. Join them to any other with `&`."""

import numpy as np
from scipy.special import xlogy

from zmixfw.arrays import Array, normalise
from zmixfw.constraints.base import Constraint, even_weights
from zmixfw.constraints.fixed import Shared
from zmixfw.constraints.weights import Tangent
from zmixfw.part import check_number


class Dirichlet(Constraint):
    """Adds alpha − 1 pseudo-rows to each pair of a kernel and a class that the mask allows.

    Args:
        alpha: At least 1. A smaller one would make the objective unbounded: see `Pruning`. Default: 2.

    Example:
        >>> Dirichlet(alpha=2).update(np.full((2, 1), 0.5), np.array([[8.0], [0.0]])).ravel()
        array([0.9, 0.1])
    """

    alpha: float = 2.0

    def validate(self) -> None:
        check_number("alpha", self.alpha, 0, above=True)
        if self.alpha < 1:
            raise ValueError(f"Dirichlet needs alpha ≥ 1; got {self.alpha}. To drop kernels, use Pruning.")

    def admit(self, weights: Array, r: Array) -> Array:
        # A weight of 0 would count as masked from here on.
        is_empty = (r > 0) & (weights == 0) & (self.alpha > 1)
        return normalise(weights + 1e-6 * is_empty, 0, weights) if is_empty.any() else weights

    def log_prior(self, weights: Array, r: Array) -> float:
        return float((self.alpha - 1) * np.log(weights[weights > 0]).sum())

    def tangent(self, weights: Array) -> Tangent:
        return Tangent(rows=self.alpha - 1)


class EqualWeights(Constraint):
    """Each class gives the same weight to all the kernels that it may use.

    Example:
        >>> EqualWeights().update(np.array([[0.5], [0.5], [0.0]]), np.array([[9.0], [1.0], [0.0]])).ravel()
        array([0.5, 0.5, 0. ])
    """

    def admit(self, weights: Array, r: Array) -> Array:
        return even_weights(r)

    def update(self, weights: Array, counts: Array) -> Array:
        return even_weights(weights)

    def n_parameters(self, weights: Array) -> int:
        return 0


class Pruning(Constraint):
    """A bounded prior that empties the kernels which the rows do not need. Start with more than enough.

    The log prior is −strength · Σ_j log(1 + Σ_k π_jk / floor). An emptied kernel stays in the model, with a
    weight of about 0, and counts as no parameters.

    Args:
        strength: The rows that each kernel must give up. One with fewer is emptied. Default: 15.
        floor: The weight below which a kernel counts as gone. Default: 1e-6.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0], [8]], 150, axis=0)
        >>> int((Mixture(6, constraint=Pruning(), random_state=0).fit(X).model_.weights > 1e-6).sum())
        2
    """

    strength: float = 15.0
    floor: float = 1e-6

    def validate(self) -> None:
        check_number("strength", self.strength, 0)
        check_number("floor", self.floor, 0, 1, above=True)

    def log_prior(self, weights: Array, r: Array) -> float:
        return float(-self.strength * np.log1p(weights.sum(axis=1) / self.floor).sum())

    def tangent(self, weights: Array) -> Tangent:
        return Tangent(costs=self.strength / (self.floor + weights.sum(axis=1, keepdims=True)))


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

    def tangent(self, weights: Array) -> Tangent:
        return Tangent(costs=-self.strength * np.log(_class_given_kernel(weights)))


def _class_given_kernel(weights: Array) -> Array:
    return np.maximum(normalise(weights, 1, np.ones_like(weights)), np.finfo(float).tiny)
