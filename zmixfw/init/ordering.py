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


def numbered(problem: Problem, state: State) -> State:
    """Sort the kernels by their main class, then by their rows' mean rank in each column in turn.

    Kernels trade numbers only where the scheme treats them alike, so a given Z keeps its order.
    """
    point, survey, scheme = state.point, problem.survey, problem.constraint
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
    moved = Point(take(point.params, order), point.weights[order], point.r[order])

    def opinions(at: Point, counts: Array) -> Array:
        updates = scheme.update(at.weights, counts), scheme.update_r(at.r, counts)
        return np.hstack([*updates, np.full((len(counts), 1), scheme.log_prior(at.weights, at.r))])

    if not np.allclose(opinions(point, state.counts)[order], opinions(moved, state.counts[order])):
        return state
    return attrs.evolve(
        state,
        point=moved,
        statistics=take(state.statistics, order),
        counts=state.counts[order],
        labelled_counts=state.labelled_counts[order],
    )
