"""Skew-normal kernels. They have no closed-form update, so they give only their density."""

from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr

from zmixfw import hookimpl
from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Domains, Positive, Real
from zmixfw.kernels import Kernel
from zmixfw.survey import Survey


class SkewNormal(Kernel):
    """Independent skew-normal columns: "locations", "scales" and "shapes", each (M, d).

    `unit` is each column's typical deviation, and sets the scale of the prior. Default: from the data.
    """

    unit: Any = None

    def bind(self, survey: Survey, groups: Array) -> Self:
        deviations = np.sqrt(survey.centred()[1])
        return self if self.unit is not None else self.replace(unit=np.where(deviations > 0, deviations, 1))

    def domains(self) -> Domains:
        return {
            "locations": Real(unit=1.0 if self.unit is None else self.unit),
            "scales": Positive(),
            "shapes": Real(),
        }

    def init(self, X: Array, resp: Array) -> Arrays:
        shares = resp / resp.sum(axis=0)
        means = shares.T @ X
        second, third = (np.einsum("nm,nmd->md", shares, (X[:, None] - means) ** power) for power in (2, 3))
        # A shape of 0 is a stationary point, so start on the side that the rows lean to.
        shapes, scales = np.where(third < 0, -1.0, 1.0), 1.2 * np.sqrt(second) + 0.01 * self.unit
        return {"locations": means - 0.56 * shapes * scales, "scales": scales, "shapes": shapes}

    def log_density(self, params: Arrays, X: Array) -> Array:
        z = (X[:, None] - params["locations"]) / params["scales"]
        cells = log_ndtr(params["shapes"] * z) - z**2 / 2 - np.log(params["scales"] * np.sqrt(np.pi / 2))
        return np.asarray(cells.sum(axis=2))

    def log_prior(self, params: Arrays) -> Array:
        return np.asarray(
            -((params["shapes"] / 5) ** 2 + (0.01 * self.unit / params["scales"]) ** 2).sum(axis=1) / 2
        )


@hookimpl
def zmixfw_kernels() -> dict[str, type[Kernel]]:
    return {"skew-normal": SkewNormal}
