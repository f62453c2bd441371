"""Constraint schemes: the contract, and the built-in ones."""

from zmixfw.constraints.adaptive import AdaptiveR
from zmixfw.constraints.base import Constraint
from zmixfw.constraints.combined import Combined
from zmixfw.constraints.covariates import Covariates
from zmixfw.constraints.eigenvalues import EigenvalueRatio
from zmixfw.constraints.fixed import APRBF, FixedZ, Separate, Shared
from zmixfw.constraints.lasso import GraphicalLasso
from zmixfw.constraints.on_kernels import KernelConstraint
from zmixfw.constraints.ordered import OrderedMeans
from zmixfw.constraints.priors import BayesianSharing, Dirichlet, EqualWeights, Pruning
from zmixfw.constraints.weights import Tangent
from zmixfw.registry import add_built_in

__all__ = [
    "APRBF",
    "AdaptiveR",
    "BayesianSharing",
    "Combined",
    "Constraint",
    "Covariates",
    "Dirichlet",
    "EigenvalueRatio",
    "EqualWeights",
    "FixedZ",
    "GraphicalLasso",
    "KernelConstraint",
    "OrderedMeans",
    "Pruning",
    "Separate",
    "Shared",
    "Tangent",
]

add_built_in(
    {
        "adaptive": AdaptiveR,
        "shared": Shared,
        "separate": Separate,
        "aprbf": APRBF,
        "fixed-z": FixedZ,
        "bayesian": BayesianSharing,
        "dirichlet": Dirichlet,
        "equal-weights": EqualWeights,
        "pruning": Pruning,
        "eigenvalue-ratio": EigenvalueRatio,
        "graphical-lasso": GraphicalLasso,
        "ordered-means": OrderedMeans,
        "covariates": Covariates,
        "combined": Combined,
    }
)
