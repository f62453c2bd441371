"""The block step: from some rows to their posteriors, for fitting and predicting alike."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zmixfw.arrays import Array, Arrays, Index, count_kernels, take
from zmixfw.kernels.factors import Factorisation

Summarise: TypeAlias = Callable[[Array], Arrays]
Assign: TypeAlias = Callable[[Array], Array]


class Block(NamedTuple):
    """n rows, and the m kernels that they may use.

    Attributes:
        X: (n, d), in column order.
        kernels: A slice or an array of kernel numbers.
        log_mix: (m, n) or (m, 1), the log of each kernel's weight for each row.
        assign: Overwrites log joint densities (m, n) with responsibilities, and returns each row's term.

    Example:
        >>> from zmixfw.softmax import softmax
        >>> both = Block(np.zeros((5, 3), order="F"), slice(None), np.log([[0.4], [0.6]]), softmax)
    """

    X: Array
    kernels: Index
    log_mix: Array
    assign: Assign


class Evaluator:
    """One family at one set of parameters, ready for a pass over the rows.

    This one calls the family's `log_density` and `statistics`. A family can return a subclass from
    `Kernel.evaluator` to go faster. That may override `__call__`, to share work between the two; `posterior`,
    which fitting and predicting both use; or `sums`, to take over all that fitting does with a block.

    Example:
        >>> class SmallBlocks(Evaluator):
        ...     def __init__(self, kernel, params):
        ...         super().__init__(kernel, params)
        ...         self.block_rows = 256
    """

    def __init__(self, kernel: Any, params: Arrays) -> None:
        self.kernel, self.params = kernel, params
        n_kernels = count_kernels(params)
        width = sum(values.size for values in params.values()) // n_kernels
        self.block_rows = min(max(2**17 // (n_kernels + width), 64), 8192)

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        """Evaluate m of the kernels on a block X (n, d).

        Returns a new C-ordered array of log-densities (m, n), and a function from responsibilities (m, n)
        to sums with a first axis of length m.
        """
        params = take(self.params, kernels)
        densities = np.array(self.kernel.log_density(params, X).T, dtype=float, order="C")
        if densities.shape != (count_kernels(params), len(X)):
            raise ValueError(
                f"{type(self.kernel).__name__}.log_density must return shape (rows, kernels) = "
                f"{(len(X), count_kernels(params))}; got {densities.shape[::-1]}."
            )
        if len(densities) < count_kernels(self.params):
            among_all = self.kernel.log_density(self.params, X[:2]).T[kernels]
            if (abs(densities[:, :2] - among_all) > 1e-5 * (1 + abs(among_all))).any():
                return self._among_all(X, kernels)
        return densities, lambda resp: self.kernel.statistics(params, X, resp.T)

    def _among_all(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        """For a family in which a kernel's density depends on its number, or on the other kernels."""
        densities, summarise = Evaluator.__call__(self, X, slice(None))

        def sums(resp: Array) -> Arrays:
            padded = np.zeros(densities.shape)
            padded[kernels] = resp
            return take(summarise(padded), kernels)

        return densities[kernels], sums

    def posterior(self, block: Block) -> tuple[Array, Array, Summarise]:
        """Responsibilities (m, n), each row's term of the objective (n,), and the function that sums."""
        resp, summarise = self(block.X, block.kernels)
        resp += block.log_mix.astype(resp.dtype, copy=False)
        return resp, block.assign(resp), summarise

    def sums(self, block: Block, weights: Array | None, firsts: list[int]) -> tuple[float, Array, Arrays]:
        """The block's weighted objective, expected rows and statistics.

        The expected rows, (m, len(firsts)), are counted for each run of rows that begins at one of `firsts`.
        """
        return block_sums(*self.posterior(block), weights, firsts)

    @property
    def single_error(self) -> float | None:
        """About how far off a log-density is for a block in single precision. None if it takes none."""
        return None

    def factorisation(self) -> Factorisation | None:
        """The kernels as plain arrays, if they can be put so. Other back ends need that."""
        return None

    def finish(self, sums: Arrays) -> Arrays:
        """Turn the sums over all blocks into the statistics that `Kernel.update` takes."""
        return sums

    def log_prior(self) -> Array:
        log_prior: Array = self.kernel.log_prior(self.params)
        if np.shape(log_prior) != (count_kernels(self.params),):
            raise ValueError(f"{type(self.kernel).__name__}.log_prior must return one value for each kernel.")
        return log_prior


def block_sums(
    resp: Array, terms: Array, summarise: Summarise, weights: Array | None, firsts: list[int]
) -> tuple[float, Array, Arrays]:
    """What `Evaluator.sums` returns, from what `Evaluator.posterior` does."""
    if weights is not None:
        resp *= weights.astype(resp.dtype, copy=False)
        terms = terms * weights
    counts = np.add.reduceat(resp, firsts, axis=1) if firsts[1:] else resp.sum(axis=1, keepdims=True)
    return float(terms.sum(dtype=float)), counts, summarise(resp)
