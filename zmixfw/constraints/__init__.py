"""Constraint schemes: the contract, and the built-in ones."""

from zmixfw.constraints.adaptive import AdaptiveR
from zmixfw.constraints.base import Constraint
from zmixfw.constraints.bayesian import BayesianSharing
from zmixfw.constraints.fixed import APRBF, FixedZ, Separate, Shared

__all__ = ["APRBF", "AdaptiveR", "BayesianSharing", "Constraint", "FixedZ", "Separate", "Shared"]
