"""Back ends: the contract, whose defaults are the built-in one, and what a back end works with."""

from zmixfw.compute.rows import Batch, MemoryRows, Rows, join
from zmixfw.engine.backend import Backend
from zmixfw.engine.estep import BatchStep, Sums
from zmixfw.kernels.factors import CategoricalFactor, Factorisation, GaussianFactor
from zmixfw.registry import add_built_in

__all__ = [
    "Backend",
    "Batch",
    "BatchStep",
    "CategoricalFactor",
    "Factorisation",
    "GaussianFactor",
    "MemoryRows",
    "Rows",
    "Sums",
    "join",
]

add_built_in({"cpu": Backend})
