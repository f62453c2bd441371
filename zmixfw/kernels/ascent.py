"""An M-step for any family, from its log-density alone."""

from collections.abc import Callable

import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Chart, Domains
from zmixfw.kernels.base import Kernel

STEP = 1e-5  # near the cube root of machine epsilon: best for central differences
DAMPING = 1e-6
LONGEST_LOG_STEP = 2.0


def derivatives(function: Callable[[Arrays], Array], chart: Chart) -> Array:
    """Differentiate a function with values (..., M) in each kernel's free coordinates, giving (p, ..., M).

    Kernels do not affect each other, so one coordinate of all kernels moves at a time.
    """
    slopes = [
        (function(chart.from_free(chart.origin + step)) - function(chart.from_free(chart.origin - step)))
        for step in STEP * np.eye(chart.origin.shape[1])
    ]
    return np.array(slopes) / (2 * STEP) if slopes else np.empty((0, *function(chart.params).shape))


class Ascent(Kernel):
    """Wraps a family, and proposes a quasi-Newton step on Q from the scores of the rows.

    The curvature is the sum of the scores' outer products (Berndt, Hall, Hall and Hausman, 1974). It adds
    over rows, is never indefinite, and makes the step independent of the parameters' units.
    """

    family: Kernel
    frozen: tuple[str, ...] = ()

    update_is_safe = False

    def domains(self) -> Domains:
        return self.family.domains()

    def _chart(self, params: Arrays) -> Chart:
        return Chart(
            {name: domain for name, domain in self.domains().items() if name not in self.frozen}, params
        )

    def log_density(self, params: Arrays, X: Array) -> Array:
        return self.family.log_density(params, X)

    def log_prior(self, params: Arrays) -> Array:
        return self.family.log_prior(params)

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        slopes = derivatives(lambda moved: self.log_density(moved, X), self._chart(params))
        scores = np.where(np.isfinite(slopes) & (resp > 0), slopes, 0).transpose(2, 0, 1)
        weighted = scores * resp.T[:, None]
        return {"gradient": weighted.sum(axis=2), "curvature": weighted @ scores.mT}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        if not (chart := self._chart(params)).origin.size:
            return params
        prior_slope = derivatives(self.log_prior, chart).T
        gradient = stats["gradient"] + prior_slope
        # A logarithm that heads for its limit would take so long a step that it stalls the others.
        is_log = np.hstack(
            [
                np.full(domain.to_free(params[name]).shape[1], domain.is_logarithmic)
                for name, domain in chart.domains.items()
            ]
        )
        extra = prior_slope**2 + is_log * abs(gradient) / LONGEST_LOG_STEP
        curvature = stats["curvature"] + extra[:, None] * np.eye(len(chart.tied))
        untied, tied = ~chart.tied, chart.tied
        step = np.zeros_like(gradient)
        step[:, untied] = _newton(curvature[:, untied][:, :, untied], gradient[:, untied])
        step[:, tied] = _newton(curvature[:, tied][:, :, tied].sum(axis=0), gradient[:, tied].sum(axis=0))
        for _ in range(60):
            if (proposal := chart.reach(chart.origin + step)) is not None:
                # On a curved domain, such as a sphere, a long step may come out pointing downhill.
                lost = ((step / 2 + chart.origin - chart.to_free(proposal)) * gradient)[:, untied].sum(axis=1)
                if not (lost > 1e-9).any():
                    return proposal
                step[np.ix_(lost > 1e-9, untied)] /= 4
                continue
            with np.errstate(all="ignore"):
                far = chart.from_free(chart.origin + step)
            for j in range(len(step)):
                if tied.any() or not all(
                    domain.contains(far[name][[j]]) for name, domain in chart.domains.items()
                ):
                    step[j] /= 4
        return params

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        chart = self._chart(old)
        moved = chart.to_free(new) - chart.origin
        return {**stats, "gradient": stats["gradient"] - np.einsum("mpq,mq->mp", stats["curvature"], moved)}


def _newton(curvature: Array, gradient: Array) -> Array:
    scale = np.sqrt(np.einsum("...ii->...i", curvature))
    scale = np.where(scale > 0, scale, 1)
    damped = curvature / scale[..., None] / scale[..., None, :] + DAMPING * np.eye(scale.shape[-1])
    step: Array = np.linalg.solve(damped, (gradient / scale)[..., None])[..., 0] / scale
    return step
