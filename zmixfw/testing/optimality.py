"""Whether a point is an optimum: inside its domain, at a kink, or on the boundary of a constraint."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.constraints.restrictions import CERTAIN, Restriction
from zmixfw.domains import Chart, PositiveDefinite
from zmixfw.kernels.ascent import best_step, derivatives
from zmixfw.kernels.gate import SLOPES
from zmixfw.kernels.shortcuts import solver_for
from zmixfw.testing.case import MAX_GAIN, MAX_SLOPE, Case, judge_if, require

SIZES = (0.3, 0.03, 0.003)


def require_optimal(
    case: Case,
    params: Arrays,
    resp: Array,
    what: str,
    frozen: Collection[str] = (),
    restrictions: Sequence[Restriction] = (),
) -> None:
    """No allowed move may raise Q plus the prior. These are the conditions of Karush, Kuhn and Tucker."""
    judge_if(not case.has_moving_edge, "the density's edge depends on its parameters")
    for restriction in restrictions:
        _require_no_allowed_gain(case, params, resp, what, restriction)
    held = {*frozen, SLOPES, *(restriction.name for restriction in restrictions)}
    for name, domain in case.kernel.domains().items():
        if name not in held and (chart := Chart({name: domain}, params)).origin.size:
            slopes = _steepest_rises(case, chart, resp)
            if slopes.max() < MAX_SLOPE or (case.may_restrict and _is_unbeaten(case, chart, resp, frozen)):
                continue
            place = f"{name!r} of kernel {slopes.argmax()}"
            raise AssertionError(f"{what} has a slope of {slopes.max():.3g} a row in {place}")


def _steepest_rises(case: Case, chart: Chart, resp: Array) -> Array:
    """(M,), along any coordinate, for each row. At a kink, Q falls on both sides."""
    here = case.q(chart.params, resp)
    step = best_step(lambda moved: case.kernel.log_density(moved, case.data.X[:8]), chart)
    moves = step * np.eye(len(chart.tied))
    up, down = (
        np.array([case.q(chart.from_free(chart.origin + move), resp) - here for move in sign * moves])
        for sign in (1, -1)
    )
    for side in (up, down):
        side[chart.tied] = side[chart.tied].sum(axis=1, keepdims=True)
    slopes, bends = np.maximum(up, down) / (step * resp.sum()), -(up + down) / (step**2 * resp.sum())
    # Along a very steep coordinate, a slope may leave nothing to gain.
    return np.asarray(np.where(slopes**2 > 1e-7 * bends, np.nan_to_num(slopes, posinf=0), 0).max(axis=0))


def _is_unbeaten(case: Case, chart: Chart, resp: Array, frozen: Collection[str]) -> bool:
    """Whether the update's answer suits the rows better than its answers to other rows do.

    Those keep any constraint that is written into the update. A slip in a formula is beaten by some of them.
    """
    solver, X = solver_for(case.kernel, frozen), case.data.X

    def value(start: Arrays, given: Array) -> float:
        for _ in range(3):
            updated = solver.update(start, solver.statistics(start, X, given))
            start = {**updated, **{name: chart.params[name] for name in frozen}}
        return float(case.q(start, resp).sum())

    bar = max(value(chart.params, resp), case.q(chart.params, resp).sum())
    bar += MAX_GAIN * resp.sum() + 1e-10 * abs(bar)
    return not any(value(*rival) > bar for rival in _rivals(case, chart, resp))


def _rivals(case: Case, chart: Chart, resp: Array) -> Iterator[tuple[Arrays, Array]]:
    """Other starts and responsibilities, most of which pull the update up the slope."""
    params, X = chart.params, case.data.X
    uphill = np.nan_to_num(derivatives(lambda moved: case.q(moved, resp), chart).T)
    uphill = np.where(chart.tied, uphill.sum(axis=0), uphill)
    uphill /= abs(uphill).max() or 1
    nudged = chart.from_free(chart.origin + 1e-3 * uphill)
    scores = np.nan_to_num(case.kernel.log_density(nudged, X) - case.kernel.log_density(params, X))
    scores = np.tanh((scores - (scores * resp).sum(axis=0) / resp.sum(axis=0)) / (3 * scores.std() + 1e-300))
    for size in SIZES:
        yield chart.from_free(chart.origin + size * uphill), resp
        for tilts in (3 * scores, np.ones(resp.shape), case.rng.normal(size=resp.shape)):
            yield from ((params, resp * np.exp(sign * size * tilts)) for sign in (1, -1))


def weights_for(restriction: Restriction, values: Array) -> Array:
    """Ones, in the shape that a proximal step takes."""
    return np.ones(len(values) if isinstance(restriction.domain, PositiveDefinite) else values.shape)


def projected(restriction: Restriction, values: Array) -> Array:
    """By the schemes' own proximal steps, under weights that leave a penalty no say."""
    for scheme in list(restriction.schemes) * (30 if restriction.schemes[1:] else 1):
        values = scheme.proximal(values, CERTAIN * weights_for(restriction, values))
    return values


def _require_no_allowed_gain(case: Case, params: Arrays, resp: Array, what: str, on: Restriction) -> None:
    chart, shape = Chart({on.name: on.domain}, params), params[on.name].shape

    def value(free: Array, project: Callable[[Restriction, Array], Array]) -> float:
        values = project(on, on.values(chart.from_free(free)))
        moved = {**params, on.name: np.broadcast_to(values, shape)}
        return float(case.q(moved, resp).sum()) - on.penalty(values)

    here = value(chart.origin, lambda _, values: values)
    uphill = derivatives(lambda moved: case.q(moved, resp), chart).T
    units = np.eye(chart.origin.size).reshape(-1, *chart.origin.shape)
    for move in (uphill / (abs(uphill).max() or 1), *units, *-units, *case.rng.normal(size=units.shape)):
        gain = (value(chart.origin + 1e-3 * move, projected) - here) / resp.sum()
        slope = gain / 1e-3
        require(not slope > MAX_SLOPE, f"{what} has a slope of {slope:.3g} a row in {on.name!r}, within {on}")
