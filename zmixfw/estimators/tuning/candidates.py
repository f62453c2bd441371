"""The models that are tried, and how they grow."""

from typing import Any

import numpy as np
from sklearn.base import clone

from zmixfw.arrays import Array
from zmixfw.constraints import Constraint
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.kernels import DiagonalGaussian, FactorAnalyser, FullGaussian, Kernel, ScaledKernel, StudentT
from zmixfw.registry import resolve

MAX_FULL_FEATURES = 200


def default_candidates(d: int) -> list[tuple[str, MixtureClassifier]]:
    """Pairs of a scale and a classifier, for d numeric columns. Shrinkage grows with d."""

    def quick(kernel: Kernel, constraint: str = "separate") -> MixtureClassifier:
        # A few steps from k-means classify as well as a converged fit, at a fraction of the cost.
        options = {"trainer": "em", "init": "class-kmeans", "n_init": 1, "max_iter": 3, "tol": 1e-3}
        return MixtureClassifier(kernel=kernel, constraint=constraint, **options)  # type: ignore[arg-type]

    diagonal = DiagonalGaussian(prior_strength=3, prior_sphericity=0.2)
    kernels: dict[str, list[Kernel]]
    if d > MAX_FULL_FEATURES:
        factors: list[Kernel] = [
            FactorAnalyser(n_factors=q, prior_strength=10, prior_sphericity=0.5) for q in (3, 12)
        ]
        kernels = {"raw": [diagonal, *factors], "ranks": [diagonal, *factors]}
    else:
        loose = FullGaussian(prior_strength=1 + d / 8, prior_sphericity=0.05)
        pooled = FullGaussian(prior_strength=8 + 2 * d, prior_sphericity=0.1, smallest_size=1)
        rounded = FullGaussian(prior_strength=30 + 8 * d, prior_sphericity=0.8, smallest_size=1)
        robust = StudentT(dof=4, prior_strength=2 + d / 2, prior_sphericity=0.2)
        kernels = {"raw": [loose, pooled, robust, diagonal], "ranks": [loose, rounded, robust, diagonal]}
    sharing = (
        diagonal if d > MAX_FULL_FEATURES else FullGaussian(prior_strength=2 + d / 2, prior_sphericity=0.5)
    )
    separate = [(scale, quick(kernel)) for scale, own in kernels.items() for kernel in own]
    return [*separate, ("raw", quick(sharing, "adaptive"))]


def has_fixed_size(candidate: MixtureClassifier) -> bool:
    implied = resolve(Constraint, candidate.constraint).implied_n_kernels()
    return candidate.n_kernels is not None or implied is not None or not isinstance(candidate.init, str)


def sized(candidate: MixtureClassifier, per_class: int, shares: Array) -> Any:
    """A copy with about `per_class` kernels a class. A scheme with `sizes` gives larger classes more."""
    if has_fixed_size(candidate):
        return clone(candidate)
    sizes = np.maximum((shares * len(shares) * per_class + 1e-9).round(), 1).astype(int)
    sizes = sizes if per_class > 1 else np.ones_like(sizes)
    constraint = resolve(Constraint, candidate.constraint)
    if "sizes" in constraint.get_params():
        constraint = constraint.replace(sizes=sizes.tolist())
    kernel = resolve(Kernel, candidate.kernel)
    if isinstance(kernel, ScaledKernel) and kernel.prior_clusters == ScaledKernel().prior_clusters:
        kernel = kernel.replace(prior_clusters=int(sizes.sum()))  # many small kernels need a finer scale
    return clone(candidate).set_params(n_kernels=int(sizes.sum()), kernel=kernel, constraint=constraint)


def describe(candidate: MixtureClassifier) -> str:
    parts = resolve(Kernel, candidate.kernel), resolve(Constraint, candidate.constraint)
    options = [
        {
            name: value
            for name, value in part.get_params(deep=False).items()
            if isinstance(value, int | float) and value and name != "prior_clusters"
        }
        for part in parts
    ]
    return ", ".join(
        type(part).__name__
        + (f"({', '.join(f'{name}={value:.3g}' for name, value in own.items())})" if own else "")
        for part, own in zip(parts, options, strict=True)
    )
