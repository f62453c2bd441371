"""Kernel families: the contract, and the built-in ones."""

from zmixfw.kernels.base import Kernel
from zmixfw.kernels.categorical import Categorical, Spikes
from zmixfw.kernels.contaminated import Contaminated
from zmixfw.kernels.evaluator import Block, Evaluator
from zmixfw.kernels.gaussian.factor import FactorAnalyser
from zmixfw.kernels.gaussian.families import DiagonalGaussian, FullGaussian, SphericalGaussian, TiedGaussian
from zmixfw.kernels.gaussian.named import FORMS, NamedForm
from zmixfw.kernels.gaussian.prior import ScaledKernel
from zmixfw.kernels.gaussian.student import StudentT
from zmixfw.kernels.pool import Pool
from zmixfw.kernels.product import Product
from zmixfw.kernels.support import Support
from zmixfw.kernels.transformed import Transformed
from zmixfw.kernels.uniform import Uniform

__all__ = [
    "FORMS",
    "Block",
    "Categorical",
    "Contaminated",
    "DiagonalGaussian",
    "Evaluator",
    "FactorAnalyser",
    "FullGaussian",
    "Kernel",
    "NamedForm",
    "Pool",
    "Product",
    "ScaledKernel",
    "SphericalGaussian",
    "Spikes",
    "StudentT",
    "Support",
    "TiedGaussian",
    "Transformed",
    "Uniform",
]
