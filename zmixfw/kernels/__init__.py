"""Kernel families: the contract, and the built-in ones."""

from zmixfw.findings import Finding
from zmixfw.kernels.base import Evaluator, Kernel
from zmixfw.kernels.categorical import Categorical
from zmixfw.kernels.factor import FactorAnalyser
from zmixfw.kernels.gaussian import DiagonalGaussian, FullGaussian, SphericalGaussian, TiedGaussian
from zmixfw.kernels.product import Product
from zmixfw.kernels.scale import ScaledKernel
from zmixfw.kernels.screened import Screened
from zmixfw.kernels.student import StudentT
from zmixfw.kernels.support import Support

__all__ = [
    "Categorical",
    "DiagonalGaussian",
    "Evaluator",
    "FactorAnalyser",
    "Finding",
    "FullGaussian",
    "Kernel",
    "Product",
    "ScaledKernel",
    "Screened",
    "SphericalGaussian",
    "StudentT",
    "Support",
    "TiedGaussian",
]
