"""A penalty that makes precision matrices sparse."""

from typing import ClassVar

import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.on_kernels import KernelConstraint
from zmixfw.domains import Domains, PositiveDefinite
from zmixfw.part import check_number

MAX_SWEEPS = 200
MAX_PIVOTS = 20
NO_CORRELATION = 1e-7


class GraphicalLasso(KernelConstraint):
    """The log prior −strength/2 · Σ |off-diagonal precisions|, which makes most pairs of columns unlinked.

    A precision of 0 says that two columns are independent given the others. For one kernel of n rows, this is
    scikit-learn's `GraphicalLasso(alpha=strength / n)`. It depends on the columns' units.

    Args:
        strength: In rows times a covariance. Default: 10.

    Example:
        >>> GraphicalLasso(strength=20).proximal(np.array([[[1, 0.5], [0.5, 1]]]), np.array([100.0]))
        array([[[1. , 0.3],
                [0.3, 1. ]]])
    """

    strength: float = 10.0

    parameters: ClassVar[tuple[str, ...]] = ("covariances", "scales")

    def validate(self) -> None:
        check_number("strength", self.strength, 0)

    def served(self, domains: Domains) -> list[str]:
        return [name for name in super().served(domains) if isinstance(domains[name], PositiveDefinite)]

    def penalty(self, values: Array) -> float:
        return float(self.strength * abs(np.tril(np.linalg.inv(values), -1)).sum())

    def proximal(self, values: Array, weights: Array) -> Array:
        scales = _scales(values)
        margins = (self.strength / weights)[:, None, None] / scales * (1 - np.eye(values.shape[1]))
        return np.asarray(_widest(values / scales, margins) * scales)

    def n_free(self, values: Array) -> int:
        precisions = np.linalg.inv(values)
        return int(np.count_nonzero(np.tril(abs(precisions) > NO_CORRELATION * _scales(precisions))))


def _scales(matrices: Array) -> Array:
    deviations = np.sqrt(matrices.diagonal(0, 1, 2))
    return np.asarray(deviations[:, None] * deviations[:, :, None])


def _widest(correlations: Array, margins: Array) -> Array:
    """The matrices of the largest determinant within the `margins`, which is the penalised optimum.

    One column is solved at a time (Banerjee, El Ghaoui and d'Aspremont, 2008). scikit-learn's solver starts
    outside the margins, and breaks down on columns that are nearly collinear.
    """
    d = correlations.shape[1]
    room = np.where(np.eye(d), 1, margins / abs(correlations).clip(1e-300))
    shrinkage = room.min(axis=(1, 2), keepdims=True)
    widest = (1 - shrinkage) * correlations + shrinkage * np.eye(d)
    signs = np.sign(-np.linalg.inv(widest))
    for _ in range(MAX_SWEEPS if margins.max() > 1e-10 else 0):
        previous = widest.copy()
        for column in range(d):
            others = np.delete(np.arange(d), column)
            place = slice(None), others, column
            gram = widest[:, others[:, None], others]
            links, signs[place] = _lasso(
                gram, correlations[place], margins[place], signs[place], widest[place]
            )
            widest[place] = widest[:, column, others] = links
        if abs(widest - previous).max() < 1e-11:
            break
    return np.asarray(widest)


def _lasso(gram: Array, targets: Array, margins: Array, signs: Array, links: Array) -> tuple[Array, Array]:
    """A column's best `links` (M, d − 1) to the others, and the signs of its regression on them.

    Each round solves for the coefficients that have a sign, drops those that cross 0, and adds those whose
    links leave the margins. Should that cycle, the links are kept only if they are better.
    """
    for _ in range(MAX_PIVOTS):
        is_used = signs != 0
        system = np.where(is_used[:, None] & is_used[:, :, None], gram, np.eye(gram.shape[1]))
        coefficients = np.linalg.solve(system, (is_used * (targets - margins * signs))[..., None])
        gaps = targets - (gram @ coefficients)[..., 0]
        kept = signs * (coefficients[..., 0] * signs >= 0)
        previous, signs = signs, np.where(is_used, kept, np.sign(gaps) * (abs(gaps) > margins))
        if np.array_equal(previous, signs):
            return targets - gaps, signs
    rivals = np.stack([links, targets - gaps.clip(-margins, margins)], axis=2)
    explained = (rivals * np.linalg.solve(gram, rivals)).sum(axis=1)
    return rivals[np.arange(len(gram)), :, explained.argmin(axis=1)], signs
