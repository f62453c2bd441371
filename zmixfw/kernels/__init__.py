"""Kernel families: the contract, and the built-in ones."""

from zmixfw.kernels.base import Kernel, Resolved, Transform
from zmixfw.kernels.categorical import Categorical, Spikes
from zmixfw.kernels.contaminated import Contaminated
from zmixfw.kernels.distribution import Distribution
from zmixfw.kernels.evaluator import Block, Evaluator
from zmixfw.kernels.gate import Gate
from zmixfw.kernels.gating import Gating
from zmixfw.kernels.gaussian.factor import FactorAnalyser
from zmixfw.kernels.gaussian.families import DiagonalGaussian, FullGaussian, SphericalGaussian, TiedGaussian
from zmixfw.kernels.gaussian.named import FORMS, AnyGaussian, NamedForm
from zmixfw.kernels.gaussian.prior import ScaledKernel
from zmixfw.kernels.gaussian.student import StudentT
from zmixfw.kernels.log_spline import LogSpline
from zmixfw.kernels.pool import Pool
from zmixfw.kernels.product import Product
from zmixfw.kernels.shortcuts import evaluator_for, solver_for
from zmixfw.kernels.splines import LogLinear, Spline, Splines
from zmixfw.kernels.support import Support
from zmixfw.kernels.surrogates import Quadratic, Spread, Surrogate
from zmixfw.kernels.tags import Tags
from zmixfw.kernels.transformed import Transformed
from zmixfw.kernels.uniform import Uniform
from zmixfw.registry import add_built_in

__all__ = [
    "FORMS",
    "AnyGaussian",
    "Block",
    "Categorical",
    "Contaminated",
    "DiagonalGaussian",
    "Distribution",
    "Evaluator",
    "FactorAnalyser",
    "FullGaussian",
    "Gate",
    "Gating",
    "Kernel",
    "LogLinear",
    "LogSpline",
    "NamedForm",
    "Pool",
    "Product",
    "Quadratic",
    "Resolved",
    "ScaledKernel",
    "SphericalGaussian",
    "Spikes",
    "Spline",
    "Splines",
    "Spread",
    "StudentT",
    "Support",
    "Surrogate",
    "Tags",
    "TiedGaussian",
    "Transform",
    "Transformed",
    "Uniform",
    "evaluator_for",
    "solver_for",
]

add_built_in(
    {
        "full": FullGaussian,
        "diagonal": DiagonalGaussian,
        "diag": DiagonalGaussian,
        "spherical": SphericalGaussian,
        "tied": TiedGaussian,
        "auto": AnyGaussian,
        "student-t": StudentT,
        "factor": FactorAnalyser,
        "categorical": Categorical,
        "log-spline": LogSpline,
        "product": Product,
        "pool": Pool,
        "uniform": Uniform,
        "contaminated": Contaminated,
        "spikes": Spikes,
        "distribution": Distribution,
        "gating": Gating,
        "transformed": Transformed,
        **FORMS,
    }
)
