"""The part of a product that holds its covariates."""

from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array, Arrays, count_kernels
from zmixfw.domains import Domains, Real
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.gate import SLOPES, Gate
from zmixfw.kernels.support import Support
from zmixfw.survey import Survey

MAX_SLOPES = 2**26  # kernels × terms²: the size of their curvatures


class Gating(Kernel):
    """Columns that set the weights, and have no density. `Covariates` adds it to your family.

    Its parameter is "logit_slopes" (M, p). A number is one term. Text has one for each level but the first.

    Args:
        ridge: The log prior is −ridge/2 · Σ (slope × its term's deviation)². Default: 0.001.
        columns, levels, centres, deviations: Set in `fit`, (p,) each. See `Gate`.
        usual: Set in `fit`. The row that stands in for these columns where the kernels draw.

    Example:
        >>> sorted(Gating().domains())
        ['logit_slopes']
    """

    ridge: float = 1e-3
    columns: Any = None
    levels: Any = None
    centres: Any = None
    deviations: Any = 1.0
    usual: Any = None

    support = Support(values="given")
    allows_missing = True  # in the other columns of its product
    allows_categories = True

    def describe(self) -> str:
        return "weights that depend on covariates"

    def domains(self) -> Domains:
        return {SLOPES: Real(unit=1 / self.deviations)}

    def check_values(self, X: Array, names: Sequence[Any]) -> None:
        if (gaps := np.isnan(X)).any():
            raise ValueError(
                f"The covariate {names[int(gaps.any(axis=0).argmax())]!r} has a missing cell, or a level "
                "that training never saw. The weights depend on it, so fill it in or drop the row."
            )

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        super().check_data(survey, n_kernels)
        if n_kernels * (n_terms := int((survey.n_levels - 1).clip(1).sum())) ** 2 > MAX_SLOPES:
            raise ValueError(f"The covariates have {n_terms:,} terms, too many for {n_kernels} kernels.")

    def bind(self, survey: Survey, groups: Array) -> Self:
        pairs = [
            (column, code)
            for column in np.flatnonzero(survey.low < survey.high).tolist()
            for code in range(1, survey.n_levels[column]) or [np.nan]
        ]
        columns, levels = np.reshape(pairs, (-1, 2)).T
        columns, zeros = columns.astype(int), np.zeros(len(pairs))
        terms = Gate(columns, levels, zeros, zeros).terms(survey.X)
        centres = np.average(terms, axis=0, weights=survey.weights)
        deviations = np.sqrt(np.average((terms - centres) ** 2, axis=0, weights=survey.weights))
        usual = np.where(survey.n_levels > 0, 0, np.average(survey.X, axis=0, weights=survey.weights))
        deviations[deviations == 0] = 1
        return self.replace(
            columns=columns, levels=levels, centres=centres, deviations=deviations, usual=usual
        )

    def gate(self) -> Gate:
        return Gate(self.columns, self.levels, self.centres, self.ridge * self.deviations**2)

    def entry_names(
        self, params: Arrays, columns: Sequence[str], levels: Sequence[Any]
    ) -> dict[str, list[str]]:
        return {SLOPES: self.gate().names(columns, levels)}

    def embed(self, survey: Survey) -> Array:
        return np.zeros((len(survey.X), 1))

    def init(self, X: Array, resp: Array) -> Arrays:
        return {SLOPES: np.zeros((resp.shape[1], len(self.columns)))}

    def log_density(self, params: Arrays, X: Array) -> Array:
        return np.zeros((len(X), count_kernels(params)))

    def log_prior(self, params: Arrays) -> Array:
        return np.asarray(-self.ridge / 2 * ((params[SLOPES] * self.deviations) ** 2).sum(axis=1))

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return {"rows": resp.sum(axis=0)}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return params  # the slopes are trained with the weights

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        return self

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        return 0  # they are counted with the weights too, as the mask decides how many are free

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        return np.tile(self.usual, (len(kernels), 1))

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        return np.where(np.isnan(X), self.usual, X)

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return np.where(np.isnan(X), self.usual, X)
