"""Constraint schemes: the contract, and the built-in ones."""

from zmixfw.constraints.adaptive import AdaptiveR
from zmixfw.constraints.base import Constraint
from zmixfw.constraints.combined import Combined
from zmixfw.constraints.fixed import APRBF, FixedZ, Separate, Shared
from zmixfw.constraints.priors import BayesianSharing, Dirichlet, EqualWeights, Pruning
from zmixfw.constraints.weights import Tangent

__all__ = [
    "APRBF",
    "AdaptiveR",
    "BayesianSharing",
    "Combined",
    "Constraint",
    "Dirichlet",
    "EqualWeights",
    "FixedZ",
    "Pruning",
    "Separate",
    "Shared",
    "Tangent",
]
