"""One generated example, and an objective for it that shares no code with the engine."""

from typing import Any

import attrs
import numpy as np
from scipy.special import logsumexp

from zmixfw.arrays import Array, Arrays, log
from zmixfw.constraints import Constraint
from zmixfw.domains import Chart
from zmixfw.engine import Fit, Point, Problem
from zmixfw.kernels import Kernel
from zmixfw.kernels.shortcuts import solver_for
from zmixfw.model import MixtureModel
from zmixfw.part import Part
from zmixfw.testing.strategies import LabelledData
from zmixfw.trainers import Trainer


def require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def require_close(found: Arrays, expected: Arrays, what: str, tolerance: float = 1e-6) -> None:
    for name, values in expected.items():
        same = found[name].shape == values.shape and np.allclose(found[name], values, tolerance, tolerance)
        require(same, f"{what}: {name!r} is {found[name].ravel()[:4]}, not {values.ravel()[:4]}")


@attrs.frozen(eq=False)
class Case:
    """The part under test, with parts of the other two kinds, data and a start."""

    part: Part = attrs.field(repr=False)
    constraint: Constraint
    trainer: Trainer
    data: LabelledData
    start: MixtureModel

    @property
    def kernel(self) -> Kernel:
        return self.start.kernel

    @property
    def solver(self) -> Kernel:
        return solver_for(self.kernel, ())

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.data.seed)

    @property
    def resp(self) -> Array:
        return self.rng.dirichlet(np.ones(self.start.n_kernels), len(self.data.X))

    def problem(self, weights: Array | None = None, **settings: Any) -> Problem:
        survey = self.data.survey(weights)
        return Problem(
            rows=survey.rows,
            survey=survey,
            kernel=self.kernel,
            constraint=self.constraint,
            n_kernels=self.start.n_kernels,
            classes=np.arange(self.data.n_classes),
            class_prior=self.start.class_prior,
            init=self.start,
            **{"max_iter": 6, "tol": 0.0, **settings},
        )

    def fit(self, weights: Array | None = None, **settings: Any) -> Fit:
        return self.trainer.fit(self.problem(weights, **settings))

    def objective(self, constraint: Constraint, point: Point) -> float:
        densities = self.kernel.log_density(point.params, self.data.X)
        likelihood = logsumexp(densities + log(point.r * point.weights).T[self.data.y], axis=1).sum()
        priors = self.kernel.log_prior(point.params).sum() + constraint.log_prior(point.weights, point.r)
        return float(likelihood + priors)

    def steepest_slope(self, constraint: Constraint, point: Point, step: float = 1e-5) -> tuple[float, str]:
        """The objective's largest derivative for each row, by central differences, and where it lies."""

        def slope(up: Point, down: Point) -> float:
            return abs(self.objective(constraint, up) - self.objective(constraint, down)) / (2 * step)

        slopes = []
        for name, domain in self.kernel.domains().items():
            chart = Chart({name: domain}, point.params)
            for j, place in np.ndindex(1 if domain.tied else len(chart.origin), chart.origin.shape[1]):
                nudge = np.zeros_like(chart.origin)
                nudge[slice(None) if domain.tied else j, place] = step
                ends = (
                    attrs.evolve(point, params=chart.from_free(chart.origin + n)) for n in (nudge, -nudge)
                )
                slopes.append((slope(*ends), f"{name!r} of kernel {j}"))
        for j, k in np.argwhere(point.weights > 0):
            factors = np.ones((2, *point.weights.shape))
            factors[:, j, k] = np.exp([step, -step])
            ends = (attrs.evolve(point, weights=w / w.sum(axis=0)) for w in point.weights * factors)
            slopes.append((slope(*ends), f"the weight of kernel {j} in class {k}"))
        steepest, where = max(slopes)
        return steepest / len(self.data.X), where
