"""An M-step for any family, from its log-density alone."""

from collections.abc import Callable
from functools import partial

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Chart, Domains, PositiveDefinite
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.probes import couples_kernels
from zmixfw.kernels.surrogates import Quadratic, Spread, Surrogate

STEP = 1e-5  # near the cube root of machine epsilon: best for central differences
SINGLE_STEP = 3e-3  # the same in single precision
DAMPING = 1e-6
LONGEST_LOG_STEP = 2.0


def derivatives(
    function: Callable[[Arrays], Array], chart: Chart, step: float = STEP, moved: Array | bool = True
) -> Array:
    """Differentiate a function with values (..., M) in each kernel's free coordinates, giving (p, ..., M).

    Kernels do not affect each other, so one coordinate moves at a time in all the `moved` ones (M, 1).
    """
    slopes = [
        (function(chart.from_free(chart.origin + move)) - function(chart.from_free(chart.origin - move)))
        for move in (step * unit * moved for unit in np.eye(chart.origin.shape[1]))
    ]
    return (
        np.array(slopes, dtype=float) / (2 * step) if slopes else np.empty((0, *function(chart.params).shape))
    )


def best_step(function: Callable[[Arrays], Array], chart: Chart) -> float:
    """For central differences. A function that ignores a tiny move works in single precision."""
    nudged = chart.from_free(chart.origin + 1e-10 * (1 + abs(chart.origin)))
    return SINGLE_STEP if np.mean(function(nudged) == function(chart.params)) > 0.5 else STEP


def jacobian(name: str, chart: Chart) -> Array:
    """(M, p, size): how a parameter's entries change with its free coordinates."""
    one = Chart({name: chart.domains[name]}, chart.params)
    return derivatives(lambda moved: moved[name].reshape(len(moved[name]), -1).T, one).transpose(2, 0, 1)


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

    def scores(self, chart: Chart, X: Array) -> Array:
        """(p, n, M), the log-densities' derivatives in the free coordinates: the family's, or numerical."""
        exact, scores = self.family.log_density_gradient(chart.params, X), []
        step = best_step(partial(self.log_density, X=X[:8]), chart) if chart.domains.keys() - exact else STEP
        for name, domain in chart.domains.items():
            if name in exact:
                by_entry = np.reshape(exact[name], (len(X), len(chart.origin), -1))
                scores.append(np.einsum("mps,nms->pnm", jacobian(name, chart), by_entry, optimize=True))
            else:
                one = Chart({name: domain}, chart.params)
                scores.append(derivatives(partial(self.log_density, X=X), one, step))
        return np.concatenate([np.empty((0, len(X), len(chart.origin))), *scores])

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        chart = self._chart(params)
        if couples_kernels(partial(self.log_density, X=X[:4]), chart):
            log_density = partial(self.log_density, X=X)
            step = best_step(log_density, chart)
            by_kernel = [_sums(derivatives(log_density, chart, step, moved), resp) for moved in _each(chart)]
            gradient, curvature = (np.sum(sums, axis=1) for sums in zip(*by_kernel, strict=True))
        else:
            gradient, curvature = _sums(self.scores(chart, X), resp)
        return {"gradient": gradient, "curvature": curvature}

    def _prior_slope(self, chart: Chart) -> Array:
        step = best_step(self.log_prior, chart)
        if not couples_kernels(self.log_prior, chart):
            return derivatives(self.log_prior, chart, step).T
        return np.array(
            [derivatives(self.log_prior, chart, step, moved).sum(axis=1) for moved in _each(chart)]
        )

    def scoring_surrogate(self, params: Arrays, stats: Arrays, name: str) -> Surrogate:
        """For the one parameter that is not frozen: a loss with the slope of −Q and about its curvature.

        `stats` also has each kernel's "rows".
        """
        chart, values = self._chart(params), params[name]
        domain, turn = chart.domains[name], jacobian(name, chart)
        sums = stats["gradient"] + self._prior_slope(chart), stats["curvature"], stats["rows"] + DAMPING
        gradient, curvature, rows = (each.sum(axis=0)[None] if domain.tied else each for each in sums)
        start, turn = values[: len(rows)], turn[: len(rows)]
        back = np.linalg.pinv(turn)
        by_entry = (back @ gradient[..., None]).reshape(start.shape)
        curvature = back @ (curvature + DAMPING * np.eye(curvature.shape[1])) @ back.mT
        surrogate: Surrogate
        if isinstance(domain, PositiveDefinite):
            # With twice the rows, the target is halfway to the scatter, and so is positive definite.
            target = start + start @ by_entry @ start / rows[:, None, None]
            surrogate = Spread(start=start, target=(target + target.mT) / 2, weights=2 * rows)
        elif name == "variances":
            weights = 2 * curvature.diagonal(0, 1, 2).reshape(start.shape) * start**2 + 4 * abs(
                by_entry * start
            )
            surrogate = Spread(start=start, target=start + 2 * by_entry * start**2 / weights, weights=weights)
        else:
            target = start + _newton(curvature, by_entry.reshape(len(start), -1)).reshape(start.shape)
            surrogate = Quadratic.of(start, target, curvature)
        return attrs.evolve(surrogate, stored=lambda new: np.broadcast_to(new, values.shape).copy())

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        if not (chart := self._chart(params)).origin.size:
            return params
        prior_slope = self._prior_slope(chart)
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


def _each(chart: Chart) -> Array:
    """(M, M, 1): masks that move one kernel each."""
    return np.eye(len(chart.origin))[:, :, None]


def _sums(scores: Array, resp: Array) -> tuple[Array, Array]:
    """Each kernel's gradient (M, p) and curvature (M, p, p), from scores (p, n, M)."""
    scores = np.where(np.isfinite(scores) & (resp > 0), scores, 0).transpose(2, 0, 1)
    weighted = scores * resp.T[:, None]
    return weighted.sum(axis=2), weighted @ scores.mT


def _newton(curvature: Array, gradient: Array) -> Array:
    scale = np.sqrt(np.einsum("...ii->...i", curvature))
    scale = np.where(scale > 0, scale, 1)
    damped = curvature / scale[..., None] / scale[..., None, :] + DAMPING * np.eye(scale.shape[-1])
    step: Array = np.linalg.solve(damped, (gradient / scale)[..., None])[..., 0] / scale
    return step
