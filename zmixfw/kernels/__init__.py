"""Kernel families: the contract, and the built-in ones."""

from zmixfw.kernels.base import Evaluator, Kernel
from zmixfw.kernels.categorical import Categorical
from zmixfw.kernels.factor import FactorAnalyser
from zmixfw.kernels.gaussian import DiagonalGaussian, FullGaussian, SphericalGaussian, TiedGaussian
from zmixfw.kernels.product import Product
from zmixfw.kernels.scale import ScaledKernel
from zmixfw.kernels.student import StudentT
from zmixfw.kernels.support import Support

__all__ = [
    "Categorical",
    "DiagonalGaussian",
    "Evaluator",
    "FactorAnalyser",
    "FullGaussian",
    "Kernel",
    "Product",
    "ScaledKernel",
    "SphericalGaussian",
    "StudentT",
    "Support",
    "TiedGaussian",
]
