"""A flat kernel for noise."""

from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Domains, Fixed
from zmixfw.kernels.base import Kernel
from zmixfw.survey import Survey

TAIL = 1e-3  # the mass beyond each side of the box, as a share of that inside


class Uniform(Kernel):
    """Flat over a box, "bounds" (M, 2, d), which is not trained. In a `Pool`, it takes the stray rows.

    Outside the box, the density falls as 1/distance², and holds 0.2% of each column's mass. So a new row
    far from everything is still noise. Takes missing cells.

    Args:
        low, high: The box, (d,) each. Default: the range of the training rows.

    Example:
        >>> from zmixfw import Mixture
        >>> np.exp(Mixture(kernel=Uniform(low=0, high=4)).fit([[1.0], [2.5]]).score_samples([[3.0]])).round(2)
        array([0.25])
    """

    low: Any = None
    high: Any = None

    allows_missing = True
    is_background = True

    def domains(self) -> Domains:
        return {"bounds": Fixed()}

    def bind(self, survey: Survey, groups: Array) -> Self:
        low, high = survey.low, survey.high
        # A constant column gets the density that Gaussians give it, so that it favours no kernel.
        margin = np.where(low < high, survey.steps, 1e-3 * np.sqrt(2 * np.pi) * (abs(low) + (low == 0))) / 2
        try:
            low, high = (
                np.full(len(found), found if given is None else given, dtype=float)
                for given, found in ((self.low, low - margin), (self.high, high + margin))
            )
        except ValueError:
            raise ValueError(f"low and high must each be one number, or {len(margin)} of them.") from None
        if not (low < high).all():
            raise ValueError(f"low must be below high in every column; got {low} and {high}.")
        return self.replace(low=low, high=high)

    def init(self, X: Array, resp: Array) -> Arrays:
        return {"bounds": np.tile([self.low, self.high], (resp.shape[1], 1, 1))}

    def check_shapes(self, params: Arrays) -> None:
        bounds = params["bounds"]
        if bounds.ndim != 3 or bounds.shape[1] != 2 or not (bounds[:, 0] < bounds[:, 1]).all():
            raise ValueError("Uniform needs bounds of shape (M, 2, d), with each low below its high.")

    def log_density(self, params: Arrays, X: Array) -> Array:
        def log_box_density(low: Array, high: Array) -> Array:
            beyond = np.maximum(low - X, X - high).clip(0) / (high - low)
            return np.asarray(
                -np.nansum(np.log((high - low) * (1 + 2 * TAIL)) + 2 * np.log1p(beyond / TAIL), 1)
            )

        return np.column_stack([log_box_density(*bounds) for bounds in params["bounds"]])

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return {"rows": resp.sum(axis=0)}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return params

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        low, high = params["bounds"][kernels].transpose(1, 0, 2)
        return np.asarray(rng.uniform(low, high))

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        return np.asarray(resp @ params["bounds"].mean(axis=1))

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return self.sample(params, kernels, rng)
