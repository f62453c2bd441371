"""The built-in parts, registered as any plugin would register its own."""

from zmixfw import constraints, kernels, trainers
from zmixfw.registry import hookimpl


@hookimpl
def zmixfw_kernels() -> dict[str, type[kernels.Kernel]]:
    return {
        "full": kernels.FullGaussian,
        "diagonal": kernels.DiagonalGaussian,
        "diag": kernels.DiagonalGaussian,
        "spherical": kernels.SphericalGaussian,
        "tied": kernels.TiedGaussian,
        "student-t": kernels.StudentT,
        "factor": kernels.FactorAnalyser,
        "categorical": kernels.Categorical,
        "product": kernels.Product,
        "pool": kernels.Pool,
        "uniform": kernels.Uniform,
        "contaminated": kernels.Contaminated,
        "spikes": kernels.Spikes,
        "transformed": kernels.Transformed,
        **kernels.FORMS,
    }


@hookimpl
def zmixfw_constraints() -> dict[str, type[constraints.Constraint]]:
    return {
        "adaptive": constraints.AdaptiveR,
        "shared": constraints.Shared,
        "separate": constraints.Separate,
        "aprbf": constraints.APRBF,
        "fixed-z": constraints.FixedZ,
        "bayesian": constraints.BayesianSharing,
        "dirichlet": constraints.Dirichlet,
        "equal-weights": constraints.EqualWeights,
        "pruning": constraints.Pruning,
        "combined": constraints.Combined,
    }


@hookimpl
def zmixfw_trainers() -> dict[str, type[trainers.Trainer]]:
    return {
        "em": trainers.EM,
        "gem": trainers.GEM,
        "hard": trainers.HardEM,
        "squarem": trainers.Squarem,
        "lambda-averaging": trainers.LambdaAveraging,
        "truncated": trainers.Truncated,
        "auto": trainers.Automatic,
        "split": trainers.Split,
        "discriminative": trainers.Discriminative,
    }
