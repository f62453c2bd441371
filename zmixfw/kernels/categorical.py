"""Kernels for columns of categories."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import xlogy

from zmixfw.arrays import Array, Arrays, Index, log
from zmixfw.domains import Domains, Simplex
from zmixfw.kernels import one_hot
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.factors import CategoricalFactor, Factorisation
from zmixfw.kernels.splines import NO_SPLINES, LogLinear, Spline, Splines
from zmixfw.kernels.support import Support
from zmixfw.part import check_number
from zmixfw.survey import Survey

MAX_LEVELS = 1000
EMBEDDED_LEVELS = 16


class Categorical(Kernel):
    """Independent categorical columns: "probabilities" (M, L), with the columns' levels side by side.

    NaN, and a level that training never saw, are missing cells. A column may have up to 1000 levels.

    Args:
        prior_strength: Pseudo-rows in each kernel, spread evenly over each column's levels. Default: 1.
        prior_shares: How those rows are spread instead: (L,), or "seen" for nearly as the training rows are.
        levels: For each column, its sorted numeric values. Default: those in the training rows.
        tied: All kernels have the same probabilities, so the columns favour none. Default: False.
        exclusive: The columns hold 0 and 1, with at most one 1 in a row, as one-hot columns do. A column's
            probabilities then apply where none before it is 1. Default: False.
        pooled: Set in `fit`. By column, the level that stands for all rare ones, and is never drawn.

    Example:
        >>> coin = Categorical(levels=[[0, 1]])
        >>> np.exp(coin.log_density({"probabilities": np.array([[0.25, 0.75]])}, np.array([[1.0], [7.0]])))
        array([[0.75],
               [1.  ]])
    """

    prior_strength: float = 1.0
    prior_shares: Any = None
    levels: Any = None
    tied: bool = False
    exclusive: bool = False
    pooled: Any = None
    parameter: ClassVar[str] = "probabilities"
    support = Support(values="seen")

    allows_missing = True
    allows_categories = True

    @property
    def _sizes(self) -> Array:
        return np.array([len(levels) for levels in self.levels])

    def _spans(self) -> list[slice]:
        ends = self._sizes.cumsum()
        return list(map(slice, ends - self._sizes, ends))

    @property
    def _pseudo_counts(self) -> Array:
        even = np.repeat(1 / self._sizes, self._sizes)
        return np.asarray(
            self.prior_strength * (even if self.prior_shares is None else np.asarray(self.prior_shares))
        )

    def validate(self) -> None:
        check_number("prior_strength", self.prior_strength, 0)
        if isinstance(self.prior_shares, str) and self.prior_shares != "seen":
            raise ValueError(
                f"prior_shares must be 'seen' or a share for each level; got {self.prior_shares!r}."
            )
        for levels in () if self.levels is None else self.levels:
            if np.ndim(levels) != 1 or not len(levels) or not (np.diff(np.array(levels, float)) > 0).all():
                raise ValueError(
                    f"levels must hold an increasing list of numbers for each column; got {levels}."
                )

    def describe(self) -> str:
        return "categorical kernels"

    def domains(self) -> Domains:
        sizes = None if self.levels is None else tuple(self._sizes.tolist())
        return {self.parameter: Simplex(sizes=sizes, tied=self.tied)}

    def embed(self, survey: Survey) -> Array:
        if self.tied:
            return np.zeros((len(survey.X), 1))
        indicators = []
        for cells in survey.X.T:
            levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            indicators.append(cells[:, None] == levels[np.argsort(-counts, kind="stable")[:EMBEDDED_LEVELS]])
        return np.hstack(indicators).astype(float)

    def bind(self, survey: Survey, groups: Array) -> Self:
        bound = self._with_levels(survey).replace(pooled=survey.pooled or None)
        if not isinstance(self.prior_shares, str):
            if self.prior_shares is not None and np.shape(self.prior_shares) != (bound._sizes.sum(),):
                raise ValueError(
                    f"prior_shares must have one share for each of the {bound._sizes.sum()} levels."
                )
            return bound
        counts = (bound._indicators(survey.X).T @ survey.weights)[None] + 1
        return bound.replace(prior_shares=bound._shares(counts, counts)[self.parameter][0])

    def _with_levels(self, survey: Survey) -> Self:
        if self.levels is not None:
            if len(self.levels) != len(survey.names):
                raise ValueError(
                    f"levels lists {len(self.levels)} columns, but there are {len(survey.names)}."
                )
            return self
        if self.exclusive:
            return self.replace(levels=[np.arange(2.0)] * len(survey.names))
        levels = [np.arange(float(count)) for count in survey.n_levels]
        if not survey.n_levels.all():
            seen = survey.distinct(MAX_LEVELS + 1)
            levels = [codes if len(codes) else found for codes, found in zip(levels, seen, strict=True)]
        for name in (
            name for name, found in zip(survey.names, levels, strict=True) if len(found) > MAX_LEVELS
        ):
            raise ValueError(f"Column {name!r} has more than {MAX_LEVELS} levels. Model it as numeric.")
        return self.replace(levels=levels)

    def _indicators(self, X: Array) -> Any:
        """A sparse matrix (n, L) with a 1 for each cell's level."""
        X = one_hot.asked(X) if self.exclusive else X
        sizes, codes = self._sizes, np.array(X, order="C")
        ends = np.array([(levels[0], levels[-1]) for levels in self.levels])
        is_coded = (
            (ends[:, 0] == 0) & (ends[:, 1] == sizes - 1) & (not (np.concatenate(self.levels) % 1).any())
        )
        for column in np.flatnonzero(~is_coded):
            levels = np.asarray(self.levels[column])
            nearest = np.minimum(levels.searchsorted(X[:, column]), len(levels) - 1)
            codes[:, column] = np.where(levels[nearest] == X[:, column], nearest, -1)
        with np.errstate(invalid="ignore"):
            places = codes.astype(np.int32)
        known = (places == codes) & (places >= 0) & (places < sizes)
        places += (sizes.cumsum() - sizes).astype(np.int32)
        starts = np.append(0, np.count_nonzero(known, axis=1).cumsum())
        return csr_array((np.ones(starts[-1]), places[known], starts), (len(X), sizes.sum()))

    def _shares(self, counts: Array, empty: Array) -> Arrays:
        counts = np.tile(counts.sum(axis=0), (len(counts), 1)) if self.tied else counts
        totals = np.add.reduceat(counts, self._sizes.cumsum() - self._sizes, axis=1).repeat(self._sizes, 1)
        return {self.parameter: np.divide(counts, totals, out=np.array(empty), where=totals > 0)}

    def init(self, X: Array, resp: Array) -> Arrays:
        # EM never revives a probability of 0, so the start is smoothed even without a prior.
        counts = (self._indicators(X).T @ resp).T + np.repeat(1 / self._sizes, self._sizes)
        return self._shares(counts, counts)

    def log_density(self, params: Arrays, X: Array) -> Array:
        densities: Array = self._indicators(X) @ log(params[self.parameter]).T
        return densities

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return {"counts": (self._indicators(X).T @ resp).T}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return self._shares(stats["counts"] + self._pseudo_counts, params[self.parameter])

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        simplex = Simplex(sizes=(*self._sizes.tolist(),))
        return {} if self.tied else {self.parameter: simplex.slopes(params[self.parameter], stats["counts"])}

    def log_linear(self) -> LogLinear | None:
        if self.tied or self.exclusive:
            return NO_SPLINES if self.tied else None
        columns = enumerate(map(np.asarray, self.levels))
        splines = Splines([Spline.of_levels(column, levels, is_ordered=False) for column, levels in columns])
        return LogLinear(splines, lambda logs: {self.parameter: np.exp(logs.clip(-700))})

    def evaluator(self, params: Arrays) -> Evaluator:
        return _CategoricalPass(self, params)

    def log_prior(self, params: Arrays) -> Array:
        log_prior: Array = xlogy(self._pseudo_counts, params[self.parameter]).sum(axis=1)
        return log_prior

    def _values(self, places: list[Array]) -> Array:
        return np.column_stack(
            [np.take(levels, codes) for levels, codes in zip(self.levels, places, strict=True)]
        )

    def _nameable(self, params: Arrays) -> Iterator[Array]:
        """Each column's probabilities (M, levels), given that the level is no pooled one if it has others."""
        for column, span in enumerate(self._spans()):
            shares = params[self.parameter][:, span]
            if column in (self.pooled or {}) and shares.shape[1] > 1:
                shares = (shares + 1e-300) * (np.arange(shares.shape[1]) != self.pooled[column])
            yield shares / shares.sum(axis=1, keepdims=True)

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        if self.exclusive:
            return self.draw_missing(params, np.full((len(kernels), len(self.levels)), np.nan), kernels, rng)
        below = (shares.cumsum(axis=1)[kernels, :-1] for shares in self._nameable(params))
        return self._values([(shares < rng.random((len(kernels), 1))).sum(axis=1) for shares in below])

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        if self.exclusive:
            probabilities = resp @ one_hot.outcomes(params[self.parameter][:, 1::2]) * one_hot.allowed(X)
            return one_hot.rows_of(probabilities.argmax(axis=1), X.shape[1])
        return self._values([(resp @ shares).argmax(axis=1) for shares in self._nameable(params)])

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        if not self.exclusive:
            return self.sample(params, kernels, rng)
        below = (one_hot.outcomes(params[self.parameter][:, 1::2])[kernels] * one_hot.allowed(X)).cumsum(
            axis=1
        )
        return one_hot.rows_of((below < below[:, -1:] * rng.random((len(X), 1))).sum(axis=1), X.shape[1])

    def entry_names(
        self, params: Arrays, columns: Sequence[str], levels: Sequence[Any]
    ) -> dict[str, list[str]]:
        names = [
            f"{column}={words[int(code)]}" if words else f"{column}={code:g}"
            for column, codes, words in zip(columns, self.levels, levels, strict=True)
            for code in codes
        ]
        return {self.parameter: names}

    def check_shapes(self, params: Arrays) -> None:
        if self.levels is None or params[self.parameter].shape[1:] != (self._sizes.sum(),):
            raise ValueError("Categorical needs levels, and a column of probabilities for each of them.")


class Spikes(Categorical):
    """For the columns in which an encoding says which point mass a cell is at: "spikes" (M, L).

    For each column with point masses, that holds the probability of each, and then that of any other value.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.append(np.zeros(60), np.linspace(2000, 4000, 40))[:, None]
        >>> Mixture().fit(X).model_.params["spikes"].round(2)
        array([[0.6, 0.4]])
    """

    parameter: ClassVar[str] = "spikes"

    def init(self, X: Array, resp: Array) -> Arrays:
        # Rows often cannot tell which kernel a point mass belongs to, so a smoothed start would drift.
        counts = self.statistics({}, X, resp)["counts"] + self._pseudo_counts + 1e-300
        return self._shares(counts, counts)

    def embed(self, survey: Survey) -> Array:
        return 1.5 * super().embed(survey)  # as far apart as the two halves of a standardised column


class _CategoricalPass(Evaluator):
    """Finds each block's levels once, for both the densities and the counts."""

    kernel: Categorical

    def __init__(self, kernel: Categorical, params: Arrays) -> None:
        self.kernel, self.params, self.logs = kernel, params, log(params[kernel.parameter]).T
        self.block_rows = max(2**19 // (self.logs.shape[1] + 3 * len(kernel.levels)), 64)
        self.columns, self.levels = (
            np.arange(len(sizes := kernel._sizes)).repeat(sizes),
            np.hstack(kernel.levels),
        )
        # With few levels, a dense product is faster. It would turn a probability of 0 into NaN.
        self.is_dense = len(self.levels) < 6 * len(sizes) + 16 and self.logs.min() > -np.inf

    @property
    def single_error(self) -> float | None:
        return 0.0

    def factorisation(self) -> Factorisation | None:
        if self.kernel.exclusive:
            return None
        return Factorisation([CategoricalFactor(self.columns, self.levels, self.logs.T)])

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        logs = self.logs[:, kernels]
        if self.is_dense:
            cells = (one_hot.asked(X) if self.kernel.exclusive else X).T
            dense = np.equal(cells[self.columns], self.levels[:, None], out=np.empty((len(logs), len(X))))
            return logs.T @ dense, lambda resp: {"counts": resp @ dense.T}
        indicators = self.kernel._indicators(X)
        return np.ascontiguousarray((indicators @ logs).T), lambda resp: {"counts": (indicators.T @ resp.T).T}
