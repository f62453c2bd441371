"""One order for the kernels, so that the same clusters get the same numbers from any start."""

import attrs
import numpy as np

from zmixfw.arrays import Array, take
from zmixfw.engine.problem import Problem
from zmixfw.engine.state import Point, State
from zmixfw.survey import observed_mean

ROWS_USED = 2048
FEW_KERNELS = 128
TIE_BREAKERS = 8
ROWS_COMPARED = 8


def numbered(problem: Problem, state: State) -> State:
    """Sort the kernels by their main class, then by their rows' mean rank in each column in turn.

    Kernels trade numbers only where the scheme and the family treat them alike, so a given Z keeps its order.
    """
    point, survey = state.point, problem.survey
    kinds = problem.kinds(len(point.r))
    if kinds.max() + 1 == len(kinds):
        return state
    rows = slice(None, None, -(-len(survey.X) // ROWS_USED))
    columns = np.flatnonzero(survey.low < survey.high)[:TIE_BREAKERS]
    resp = (
        problem.model(point).kernel_posterior(survey.X[rows], survey.labels[rows])
        * survey.weights[rows, None]
    )
    if len(kinds) < FEW_KERNELS and not resp.any(axis=0).all():  # a small cluster may lie between those rows
        rows = slice(None)
        resp = problem.model(point).kernel_posterior(survey.X, survey.labels) * survey.weights[:, None]
    cells = survey.X[rows][:, columns]
    ranks = np.array([np.sort(column).searchsorted(column) for column in cells.T]).T / len(
        cells
    )  # wild cells cannot tilt these
    places = observed_mean(
        np.where(np.isnan(cells), np.nan, ranks.reshape(cells.shape)), resp + 1e-300
    ).round(3)
    main_class = state.counts.round(3).argmax(axis=1)
    order = np.empty(len(kinds), dtype=int)
    order[kinds.argsort(kind="stable")] = np.lexsort(
        (*places.T[::-1], main_class, state.counts.sum(axis=1) < 1e-3, kinds)
    )
    moved = attrs.evolve(
        state,
        point=_taken(point, order),
        statistics=take(state.statistics, order),
        counts=state.counts[order],
        labelled_counts=state.labelled_counts[order],
    )
    is_new = (order != np.arange(len(order))).any()
    return moved if is_new and _are_equivalent(problem, state, moved, order) else state


def _taken(point: Point, order: Array) -> Point:
    return Point(take(point.params, order), point.weights[order], point.r[order])


def _are_equivalent(problem: Problem, state: State, moved: State, order: Array) -> bool:
    """Whether the family and the scheme treat the kernels in the new order just as they did before."""
    scheme, X = problem.constraint, problem.survey.X[:: -(-len(problem.survey.X) // ROWS_COMPARED)]

    def by_kernel(at: State) -> list[Array]:
        point = at.point
        priors = scheme.log_prior(point.weights, point.r) - problem.penalty(point.params)
        priors += problem.kernel.log_prior(point.params).sum()
        return [
            np.full(len(order), priors),
            problem.kernel.log_density(point.params, X).T,
            scheme.update(point.weights, at.counts),
            scheme.update_r(point.r, at.counts),
            *problem.solver.update(point.params, at.statistics).values(),
            *problem.admitted(point).params.values(),
        ]

    with np.errstate(all="ignore"):
        pairs = zip(by_kernel(state), by_kernel(moved), strict=True)
        return all(
            np.allclose(
                new, old[order], 1e-4, 1e-7 * abs(old[np.isfinite(old)]).max(initial=0), equal_nan=True
            )
            for old, new in pairs
        )


def in_schemes_order(problem: Problem, point: Point) -> Point:
    """A start with its kernels in the order that a scheme asks for, as far as they may trade places."""
    for restriction in problem.restrictions:
        for scheme in () if restriction.domain.tied else restriction.schemes:
            kinds, wanted = problem.kinds(len(point.r)), scheme.order(point.params[restriction.name])
            order = np.empty(len(kinds), dtype=int)
            order[kinds.argsort(kind="stable")] = wanted[kinds[wanted].argsort(kind="stable")]
            point = _taken(point, order)
    return point
