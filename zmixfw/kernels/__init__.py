"""Kernel families: the contract, and the built-in ones."""

from zmixfw.kernels.base import Evaluator, Kernel
from zmixfw.kernels.gaussian import DiagonalGaussian, FullGaussian, SphericalGaussian, TiedGaussian

__all__ = [
    "DiagonalGaussian",
    "Evaluator",
    "FullGaussian",
    "Kernel",
    "SphericalGaussian",
    "TiedGaussian",
]
