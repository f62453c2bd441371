"""EM accelerated by squared extrapolation (Varadhan and Roland, 2008)."""

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.domains import Chart
from zmixfw.engine import Point, Problem, State
from zmixfw.trainers.base import Trainer

GROWTH = 4.0
STRAIGHT = 0.9
HOPELESS = 10.0  # nats a row: a leap that loses more has left the range in which updates are accurate


class Squarem(Trainer):
    """Extrapolates from two EM steps, and settles with a third. An iteration takes two to four passes.

    It takes the plain steps instead whenever the extrapolation leaves a domain or lowers the objective.

    Example:
        >>> from zmixfw import Mixture
        >>> Mixture(trainer=Squarem()).fit([[0.0], [1.0]]).converged_
        True
    """

    indifference = 0.01

    def step(self, problem: Problem, state: State) -> State:
        first = super().step(problem, state)
        if (
            problem.tol
            and first.objective - state.objective <= 1e-4 * problem.tol * problem.survey.totals.sum()
        ):
            return attrs.evolve(first, slowness=state.slowness)
        second = problem.maximise(first)
        # The longest leap allowed adapts to about 1/(1 − ρ), where ρ is the rate of plain EM.
        limit = state.slowness if state.slowness > 1 else GROWTH
        length, leap = _extrapolate(problem, (state.point, first.point, second), limit)
        with np.errstate(all="ignore"):
            landed = None if leap is None else problem.expect(leap)
        if landed and -HOPELESS < (landed.objective - state.objective) / problem.survey.totals.sum() < np.inf:
            # The leap may break a scheme's own rules, which the M-step restores. So judge after that step.
            settled = super().step(problem, landed)
            if settled.objective >= first.objective - 1e-14 * abs(first.objective):
                return attrs.evolve(settled, slowness=limit * GROWTH if length > 0.9 * limit else limit)
        limit = max(length / GROWTH, 2.0) if length > 1 else limit
        return attrs.evolve(problem.expect(second), slowness=limit)


def _extrapolate(
    problem: Problem, path: tuple[Point, Point, Point], limit: float
) -> tuple[float, Point | None]:
    start, _, end = path
    chart = Chart(problem.free_domains, start.params)
    kernels = [chart.origin, *(chart.to_free(point.params) for point in path[1:])]
    # Square roots keep weights non-negative, and those that are dying cannot dominate the step length.
    weights, rs = [np.sqrt(point.weights) for point in path], [np.sqrt(point.r) for point in path]
    shares = end.weights @ problem.class_prior
    speed, bend, braking = (
        shares @ (left(*kernels) * right(*kernels)).sum(axis=1)
        + 4 * (left(*weights) * right(*weights)).sum(axis=0) @ problem.class_prior
        for left, right in (
            (_velocity, _velocity),
            (_acceleration, _acceleration),
            (_velocity, _acceleration),
        )
    )
    length = min(float(np.sqrt(speed / bend)), limit) if bend > 0 else 1.0
    if -braking < STRAIGHT * np.sqrt(speed * bend):
        length /= 2  # where EM's path bends, a full leap often ends at another optimum than EM would
    # A coarse grid of lengths keeps rounding, as from another order of rows, from steering the path.
    length = float(2 ** (np.floor(4 * np.log2(max(length, 1)) + 1e-9) / 4))
    if length <= 1:
        return length, None

    def leap(values: list[Array]) -> Array:
        return values[0] + 2 * length * _velocity(*values) + length**2 * _acceleration(*values)

    params = chart.reach(leap(kernels))
    if params is None:
        return length, None
    new_weights = np.maximum(leap(weights), weights[2] / 10) ** 2 * (end.weights > 0)
    new_r = np.clip(leap(rs), rs[2] / 10, 1) ** 2 * (end.r > 0)
    return length, Point(
        params,
        end.weights if np.array_equal(start.weights, end.weights) else new_weights / new_weights.sum(axis=0),
        end.r if np.array_equal(start.r, end.r) else new_r,
    )


def _velocity(start: Array, middle: Array, end: Array) -> Array:
    change: Array = middle - start
    return change


def _acceleration(start: Array, middle: Array, end: Array) -> Array:
    change: Array = (end - middle) - (middle - start)
    return change
