"""Kernels for columns of categories."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import xlogy

from zmixfw.arrays import Array, Arrays, log
from zmixfw.domains import Domains, Simplex
from zmixfw.kernels.base import Kernel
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
        levels: For each column, its sorted numeric values. Default: those in the training rows.

    Example:
        >>> coin = Categorical(levels=[[0, 1]])
        >>> np.exp(coin.log_density({"probabilities": np.array([[0.25, 0.75]])}, np.array([[1.0], [7.0]])))
        array([[0.75],
               [1.  ]])
    """

    prior_strength: float = 1.0
    levels: Any = None
    support = Support(values="seen")

    @property
    def allows_missing(self) -> bool:
        return True

    @property
    def allows_categories(self) -> bool:
        return True

    @property
    def _sizes(self) -> Array:
        return np.array([len(levels) for levels in self.levels])

    def _spans(self) -> list[slice]:
        ends = self._sizes.cumsum()
        return list(map(slice, ends - self._sizes, ends))

    @property
    def _pseudo_counts(self) -> Array:
        return np.repeat(self.prior_strength / self._sizes, self._sizes)

    def validate(self) -> None:
        check_number("prior_strength", self.prior_strength, 0)
        for levels in () if self.levels is None else self.levels:
            if np.ndim(levels) != 1 or not len(levels) or not (np.diff(np.array(levels, float)) > 0).all():
                raise ValueError(
                    f"levels must hold an increasing list of numbers for each column; got {levels}."
                )

    def domains(self) -> Domains:
        return {"probabilities": Simplex(sizes=None if self.levels is None else tuple(self._sizes.tolist()))}

    def embed(self, survey: Survey) -> Array:
        indicators = []
        for cells in survey.X.T:
            levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            indicators.append(cells[:, None] == levels[np.argsort(-counts, kind="stable")[:EMBEDDED_LEVELS]])
        return np.hstack(indicators).astype(float)

    def bind(self, survey: Survey, groups: Array) -> Self:
        if self.levels is not None:
            if len(self.levels) != len(survey.names):
                raise ValueError(
                    f"levels lists {len(self.levels)} columns, but there are {len(survey.names)}."
                )
            return self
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
        places, known = np.empty(X.shape, dtype=np.int32), np.empty(X.shape, dtype=bool)
        for column, (levels, span) in enumerate(zip(self.levels, self._spans(), strict=True)):
            nearest = np.minimum(np.searchsorted(levels, X[:, column]), len(levels) - 1)
            places[:, column], known[:, column] = (
                nearest + span.start,
                np.take(levels, nearest) == X[:, column],
            )
        starts = np.append(0, known.sum(axis=1).cumsum())
        return csr_array((np.ones(starts[-1]), places[known], starts), (len(X), self._sizes.sum()))

    def _shares(self, counts: Array, empty: Array) -> Arrays:
        totals = np.add.reduceat(counts, [span.start for span in self._spans()], axis=1).repeat(
            self._sizes, 1
        )
        return {"probabilities": np.divide(counts, totals, out=np.array(empty), where=totals > 0)}

    def init(self, X: Array, resp: Array) -> Arrays:
        # EM never revives a probability of 0, so the start is smoothed even without a prior.
        counts = (self._indicators(X).T @ resp).T + np.repeat(1 / self._sizes, self._sizes)
        return self._shares(counts, counts)

    def log_density(self, params: Arrays, X: Array) -> Array:
        densities: Array = self._indicators(X) @ log(params["probabilities"]).T
        return densities

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return {"counts": (self._indicators(X).T @ resp).T}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return self._shares(stats["counts"] + self._pseudo_counts, params["probabilities"])

    def log_prior(self, params: Arrays) -> Array:
        log_prior: Array = xlogy(self._pseudo_counts, params["probabilities"]).sum(axis=1)
        return log_prior

    def _values(self, places: list[Array]) -> Array:
        return np.column_stack(
            [np.take(levels, own) for levels, own in zip(self.levels, places, strict=True)]
        )

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        below = (params["probabilities"][:, span].cumsum(axis=1)[kernels, :-1] for span in self._spans())
        return self._values([(shares < rng.random((len(kernels), 1))).sum(axis=1) for shares in below])

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        return self._values([(resp @ params["probabilities"][:, span]).argmax(1) for span in self._spans()])

    def check_shapes(self, params: Arrays) -> None:
        if self.levels is None or params["probabilities"].shape[1:] != (self._sizes.sum(),):
            raise ValueError("Categorical needs levels, and a column of probabilities for each of them.")
