"""EM accelerated by squared extrapolation (Varadhan and Roland, 2008)."""

from collections.abc import Mapping

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.domains import Chart
from zmixfw.engine import Point, Problem, State
from zmixfw.trainers.base import Trainer

GROWTH = 4.0
CRAWL = 1e-5  # nats a row, in one EM step
CRAWL_SLOWNESS = 32.0  # gains are erratic there, so a few small ones prove little
SECANTS = 4
STRAIGHT = 0.9
HOPELESS = 10.0  # nats a row: a leap that loses more has left the range in which updates are accurate


class Squarem(Trainer):
    """Extrapolates from two EM steps, and settles with a third. An iteration takes about three passes.

    Once EM crawls, it extrapolates from several iterations together (Zhou, Alexander and Lange, 2011). It
    takes the plain steps instead whenever a leap leaves a domain or lowers the objective.

    Example:
        >>> from zmixfw import Mixture
        >>> Mixture(trainer=Squarem()).fit([[0.0], [1.0]]).converged_
        True
    """

    indifference = 0.01

    def step(self, problem: Problem, state: State) -> State:
        first = problem.expect(problem.maximise(state))
        gain = (first.objective - state.objective) / problem.survey.totals.sum()
        if problem.tol and gain <= 1e-4 * problem.tol:
            return attrs.evolve(first, slowness=state.slowness)
        path = state.point, first.point, problem.maximise(first)
        memory, leaps = _by_secants(problem, path, state.memory) if problem.tol and gain < CRAWL else ({}, [])
        # The longest leap allowed adapts to about 1/(1 − ρ), where ρ is the rate of plain EM.
        limit = state.slowness if state.slowness > 1 else GROWTH
        length, squared = _extrapolate(problem, path, limit)
        attempts = [(leap, max(limit, CRAWL_SLOWNESS)) for leap in leaps]
        attempts.append((squared, limit * GROWTH if length > 0.9 * limit else limit))
        for leap, slowness in attempts:
            if leap is None:
                continue
            with np.errstate(all="ignore"):
                landed = problem.expect(leap)
            if not -HOPELESS < (landed.objective - first.objective) / problem.survey.totals.sum() < np.inf:
                continue
            # The leap may break a scheme's rules, which the M-step restores. So judge after that step.
            settled = problem.expect(problem.maximise(landed))
            if settled.objective >= first.objective - 1e-14 * abs(first.objective):
                return attrs.evolve(settled, slowness=slowness, memory=memory)
        limit = max(length / GROWTH, 2.0) if length > 1 else limit
        return attrs.evolve(problem.expect(path[2]), slowness=limit, memory=memory)


def _by_secants(
    problem: Problem, path: tuple[Point, Point, Point], memory: Mapping[str, Array]
) -> tuple[dict[str, Array], list[Point | None]]:
    """The latest pairs of EM steps, and leaps to where they say that the steps would die out."""
    chart, end = Chart(problem.free_domains, path[0].params), path[2]
    places = [
        np.hstack([chart.to_free(point.params), np.sqrt(point.weights), np.sqrt(point.r)]) for point in path
    ]
    changes = dict(zip(("firsts", "seconds"), np.diff(places, axis=0).reshape(2, -1), strict=True))
    firsts, seconds = (
        np.vstack([*memory.get(name, ()), change])[-SECANTS:] for name, change in changes.items()
    )
    memory, norms = {"firsts": firsts, "seconds": seconds}, np.linalg.norm(firsts, axis=1, keepdims=True)
    if len(firsts) < 2 or not norms.all() or not np.isfinite(norms).all():
        return memory, []
    u, v = firsts / norms, seconds / norms
    direction = np.linalg.lstsq(u @ (u - v).T, u @ firsts[-1], rcond=1e-13)[0] @ v
    direction = np.sign(direction @ firsts[-1]) * direction.reshape(places[0].shape)
    cuts = np.cumsum([chart.origin.shape[1], end.r.shape[1]])
    return memory, [
        _landing(chart, path, *np.hsplit(places[1] + share * direction, cuts)) for share in (1, 0.2)
    ]


def _landing(
    chart: Chart, path: tuple[Point, Point, Point], free: Array, weights: Array, r: Array
) -> Point | None:
    """The point at these free coordinates and square roots, with nothing new at 0."""
    (start, _, end), params = path, chart.reach(free)
    weights = np.maximum(weights, np.sqrt(end.weights) / 10) ** 2 * (end.weights > 0)
    if params is None:
        return None
    return Point(
        params,
        end.weights if np.array_equal(start.weights, end.weights) else weights / weights.sum(axis=0),
        end.r if np.array_equal(start.r, end.r) else np.clip(r, np.sqrt(end.r) / 10, 1) ** 2 * (end.r > 0),
    )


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

    return length, _landing(chart, path, leap(kernels), leap(weights), leap(rs))


def _velocity(start: Array, middle: Array, end: Array) -> Array:
    change: Array = middle - start
    return change


def _acceleration(start: Array, middle: Array, end: Array) -> Array:
    change: Array = (end - middle) - (middle - start)
    return change
