"""A mixture of linear regressions: the last column, given the others."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from zmixfw import hookimpl
from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Domains, Positive, Real
from zmixfw.kernels import Kernel, Support
from zmixfw.survey import Survey


class Regression(Kernel):
    """Lines with "coefficients" (M, d), the intercept first, and the "variances" (M,) of their residuals.

    The prior is one row with the squared residual `noise`. Default: a thousandth of the response's variance.
    """

    noise: float | None = None

    @property
    def allows_missing(self) -> bool:
        return True

    def supports(self, n_features: int) -> list[Support]:
        return [*[Support(values="given")] * (n_features - 1), Support()]

    def bind(self, survey: Survey, groups: Array) -> Self:
        return self.replace(noise=self.noise or float(survey.centred()[1][-1]) / 1000 or 1.0)

    def domains(self) -> Domains:
        return {"coefficients": Real(), "variances": Positive()}

    def entry_names(
        self, params: Arrays, columns: Sequence[str], levels: Sequence[Any]
    ) -> dict[str, list[str]]:
        return {"coefficients": ["intercept", *columns[:-1]], "variances": [columns[-1]]}

    def _residuals(self, params: Arrays, X: Array) -> Array:
        return np.nan_to_num(X[:, -1:] - _design(X) @ params["coefficients"].T)

    def init(self, X: Array, resp: Array) -> Arrays:
        flat = {"coefficients": np.zeros((resp.shape[1], X.shape[1]))}
        rough = self.update(flat, self.statistics(flat, X, resp))
        return self.update(rough, self.statistics(rough, X, resp))

    def log_density(self, params: Arrays, X: Array) -> Array:
        terms = self._residuals(params, X) ** 2 / params["variances"] + np.log(
            2 * np.pi * params["variances"]
        )
        return np.asarray(-terms / 2 * ~np.isnan(X[:, -1:]))

    def log_prior(self, params: Arrays) -> Array:
        return np.asarray(-(self.noise / params["variances"] + np.log(params["variances"])) / 2)

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        # Sums about the current lines stay accurate where the response is far from 0.
        design, residuals, resp = _design(X), self._residuals(params, X), resp * ~np.isnan(X[:, -1:])
        return {
            "gram": np.array([(design.T * own) @ design for own in resp.T]),
            "cross": (resp * residuals).T @ design,
            "squares": (resp * residuals**2).sum(axis=0),
        }

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        shift = new["coefficients"] - old["coefficients"]
        cross = stats["cross"] - np.einsum("mpq,mq->mp", stats["gram"], shift)
        return {
            **stats,
            "cross": cross,
            "squares": stats["squares"] - (shift * (stats["cross"] + cross)).sum(1),
        }

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        units = np.sqrt(np.einsum("mpp->mp", stats["gram"])) + 1e-100
        inverse = np.linalg.pinv(stats["gram"] / units[:, None] / units[:, :, None], hermitian=True)
        shift = np.einsum("mpq,mq->mp", inverse, stats["cross"] / units) / units
        squares = (stats["squares"] - (shift * stats["cross"]).sum(axis=1)).clip(0)
        variances = (squares + self.noise) / (stats["gram"][:, 0, 0] + 1)
        return {"coefficients": params["coefficients"] + shift, "variances": variances}

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        return np.column_stack([X[:, :-1], (resp * (_design(X) @ params["coefficients"].T)).sum(axis=1)])

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        means = (_design(X) * params["coefficients"][kernels]).sum(axis=1)
        return np.column_stack([X[:, :-1], rng.normal(means, np.sqrt(params["variances"][kernels]))])


def _design(X: Array) -> Array:
    return np.column_stack([np.ones(len(X)), X[:, :-1]])


@hookimpl
def zmixfw_kernels() -> dict[str, type[Kernel]]:
    return {"regression": Regression}
