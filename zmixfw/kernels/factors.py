"""Kernels as plain arrays, for a back end that does the arithmetic elsewhere."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from zmixfw.arrays import Array, Arrays


class GaussianFactor(NamedTuple):
    """log p = log_peaks − |whiteners (x − means)|² / 2, for rows with no gap in these `columns`.

    Its sums are "count" (M,), and the "first" and "second" moments about each mean. Or they are "expanded"
    (M, T), the sums of the terms (1, u, squares of u or the upper triangle of u u'), where u = x − centre.

    Attributes:
        whiteners: (M, d, d), or (M, d) for independent columns.
        coefficients: (M, T), which give log p from those terms. None where they would be slow or inaccurate.

    Example:
        >>> def is_diagonal(factor):
        ...     return factor.whiteners.ndim == 2
    """

    columns: Array
    means: Array
    whiteners: Array
    log_peaks: Array
    centre: Array
    coefficients: Array | None


class CategoricalFactor(NamedTuple):
    """log p = Σ_l logs[:, l] over the l with x[columns[l]] = levels[l]. Its sums are "counts" (M, L).

    Example:
        >>> def log_density(factor, X):
        ...     return (X[:, factor.columns] == factor.levels) @ factor.logs.T
    """

    columns: Array
    levels: Array
    logs: Array


def _only(sums: Sequence[Arrays], counts: Array) -> Arrays:
    return sums[0]


class Factorisation(NamedTuple):
    """A kernel's log-density as the sum of its `factors` and of `constants` (M,).

    Attributes:
        fences: (2, d), or None. It then holds only for rows that have no gap, and no cell beyond them.
        joined: From each factor's sums and the kernels' rows (M,), to the sums that `Evaluator.finish` takes.

    Example:
        >>> def columns(factorisation):
        ...     return [factor.columns for factor in factorisation.factors]
    """

    factors: Sequence[GaussianFactor | CategoricalFactor]
    constants: Array | float = 0.0
    fences: Array | None = None
    joined: Callable[[Sequence[Arrays], Array], Arrays] = _only
