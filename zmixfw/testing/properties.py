"""Properties of updates and of whole fits. Each docstring says what usually causes a failure."""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from hypothesis import assume
from sklearn.base import clone

from zmixfw.arrays import Arrays, add, take
from zmixfw.constraints import Shared
from zmixfw.constraints.base import starting_r
from zmixfw.engine import Fit, Member, Objective
from zmixfw.testing import density_properties
from zmixfw.testing.case import Case, require, require_close

MAX_SLOPE = 1e-3


def statistics_add_over_blocks(case: Case) -> None:
    """statistics returns a mean, or centres on its own block, where it must return sums over rows."""
    params, X, resp = case.start.params, case.data.X, case.resp
    halves = (case.solver.statistics(params, X[rows], resp[rows]) for rows in (slice(17), slice(17, None)))
    require_close(add(*halves), case.solver.statistics(params, X, resp), "summed over two blocks")


def kernels_are_independent(case: Case) -> None:
    """A method mixes kernels up or assumes their number, or the evaluator disagrees with log_density."""
    params, X, resp, last = case.start.params, case.data.X, case.resp, np.array([case.start.n_kernels - 1])
    expected = {"log_density": case.kernel.log_density(params, X)[:, last]}
    require_close(
        {"log_density": case.kernel.log_density(take(params, last), X)}, expected, "one kernel alone"
    )
    evaluator = case.solver.evaluator(params)
    densities, summarise = evaluator(X, last)
    require_close({"log_density": densities.T}, expected, "from the evaluator")
    require_close(
        summarise(resp.T[last]), take(evaluator(X, slice(None))[1](resp.T), last), "one kernel alone"
    )
    statistics = evaluator.finish(evaluator(X, slice(None))[1](resp.T))
    require_close(statistics, case.solver.statistics(params, X, resp), "from the evaluator")


def weights_equal_repetition(case: Case) -> None:
    """A statistic or an update counts rows, or ignores the size of the weights that it is given."""
    data, weights = case.data, case.rng.integers(1, 4, len(case.data.X))
    rows = np.repeat(np.arange(len(weights)), weights)
    repeated = attrs.evolve(data, X=data.X[rows], y=data.y[rows], clusters=data.clusters[rows])
    fits = case.fit(weights.astype(float), max_iter=2), attrs.evolve(case, data=repeated).fit(max_iter=2)
    require_close(_values(fits[0]), _values(fits[1]), "with weights in place of repeated rows", 1e-4)


def _values(fit: Fit) -> Arrays:
    points = [member.state.point for member in fit.members]
    named = [{**point.params, "weights": point.weights} for point in points]
    return {name: np.concatenate([own[name] for own in named]) for name in named[0]}


def _unchanged(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    before = pickle.dumps(copy.deepcopy(arguments))
    result = function(*arguments)
    require(pickle.dumps(copy.deepcopy(arguments)) == before, f"{name} changed its arguments")
    return result


def inputs_are_not_changed(case: Case) -> None:
    """An operator such as -= or /= works in place on an argument, or a method stores state on the part."""
    params = {name: values.copy() for name, values in case.start.params.items()}
    X, resp, solver, options = case.data.X.copy(), case.resp, case.solver, repr(vars(case.part))
    _unchanged("init", case.kernel.init, X, resp)
    _unchanged("log_density", solver.log_density, params, X)
    _unchanged("update", solver.update, params, _unchanged("statistics", solver.statistics, params, X, resp))
    problem = case.problem()
    state = problem.expect(problem.point(params, case.start.weights.copy()))
    _unchanged("update", case.constraint.update, state.point.weights, state.counts)
    _unchanged("update_r", case.constraint.update_r, state.point.r, state.counts)
    _unchanged("step", lambda own: case.trainer.step(problem, own), state)
    case.fit(max_iter=2)
    require(repr(vars(case.part)) == options, "a fit changed the part's own attributes")


def objective_never_falls(case: Case) -> None:
    """An update does not raise Q plus the prior: it overshoots, or it uses a prior that log_prior omits."""
    for run in case.fit(max_iter=25).runs:
        worst = np.diff(run.history).min()
        require(worst >= -1e-9 * (abs(run.history[-1]) + len(case.data.X)), f"it fell by {-worst:.3g}")


def objective_is_reported_truly(case: Case) -> None:
    """A step returns a new point with the old objective or statistics. Return problem.expect(point)."""
    for member in _soft(case, case.fit().members):
        truth, reported = case.objective(member.constraint, member.state.point), member.state.objective
        require(np.isclose(reported, truth, 1e-8, 1e-8), f"it reports {reported:.8g}, but it is {truth:.8g}")


def _soft(case: Case, members: list[Member]) -> list[Member]:
    """Those that climbed the likelihood, and no other objective."""

    def is_likelihood(objective: Objective) -> bool:
        return type(objective) is Objective and bool(
            np.isclose(objective.assign(np.log([[1.0], [2.0]])), np.log(3))
        )

    return [member for member in members if is_likelihood(member.objective or case.trainer.objective())]


def _converged(case: Case) -> list[Member]:
    if not _soft(case, case.fit(max_iter=1).members):
        return []
    fit = case.fit(max_iter=300, tol=1e-9)
    assume(fit.runs[-1].converged)
    return fit.members


def converged_fit_is_stationary(case: Case) -> None:
    """An update is monotone but stops at the wrong point, as another family's M-step would."""
    for member in _converged(case):
        slope, where = case.steepest_slope(member.constraint, member.state.point)
        require(slope < MAX_SLOPE, f"the objective still has a slope of {slope:.3g} a row in {where}")


def z_model_is_stationary_when_shared(case: Case) -> None:
    """Weight is left on a masked kernel, or an update misses the optimum. This is Proposition 1."""
    for member in _converged(case):
        point = member.state.point
        if np.isin(point.r, (0, 1)).all() and not member.constraint.log_prior(point.weights, point.r):
            slope, where = case.steepest_slope(Shared(), attrs.evolve(point, r=np.ones_like(point.r)))
            require(slope < MAX_SLOPE, f"the shared model has a slope of {slope:.3g} a row in {where}")


def weights_are_valid(case: Case) -> None:
    """An update normalises along the wrong axis: each column of weights sums to 1, and r lies in [0, 1]."""
    for run in case.fit().runs:
        weights, r = run.state.point.weights, run.state.point.r
        require((weights >= 0).all() and np.allclose(weights.sum(axis=0), 1), f"the weights are {weights}")
        require(((r >= 0) & (r <= 1)).all(), f"r is {r}")


def masked_weights_stay_zero(case: Case) -> None:
    """Smoothing, a floor or a pseudo-count is applied to every weight, masked ones included."""
    masked = starting_r(case.constraint, case.start.n_kernels, np.arange(case.data.n_classes)) == 0
    fit = case.fit()
    for point in (run.state.point for run in fit.runs):
        require(not point.weights[point.r == 0].any(), f"weights {point.weights} are not 0 where r is")
    require(not fit.runs[0].state.point.weights[masked].any(), "a weight that began masked is not 0")


def frozen_parameters_stay(case: Case) -> None:
    """A step moves parameters itself, and not only those in problem.free_domains."""
    name = next(iter(case.start.params))
    moved = _values(case.fit(frozen=frozenset([name])))[name]
    require(np.isin(moved, case.start.params[name]).all(), f"the frozen {name!r} changed")


def clones_and_pickles(case: Case) -> None:
    """An option is converted as it is stored, the class is local to a function, or it holds a lambda."""
    expected, kind = _values(case.fit(max_iter=2)), case.part.kind
    part = case.kernel if kind == "kernel" else case.part
    try:
        twins = {"clone": clone(part), "pickle": pickle.loads(pickle.dumps(part))}
    except Exception as error:
        raise AssertionError(f"{type(error).__name__}: {error}") from error
    for name, twin in twins.items():
        problem = case.problem(max_iter=2)
        fit = twin.fit(problem) if kind == "trainer" else case.trainer.fit(problem.replace(**{kind: twin}))
        require_close(_values(fit), expected, f"after {name}", 1e-12)


_COMMON = [
    inputs_are_not_changed,
    weights_equal_repetition,
    objective_never_falls,
    converged_fit_is_stationary,
    z_model_is_stationary_when_shared,
    clones_and_pickles,
]
PROPERTIES: dict[str, list[Callable[[Case], None]]] = {
    "kernel": [
        density_properties.density_is_normalised,
        density_properties.sampler_follows_density,
        density_properties.missing_cells_are_integrated_out,
        density_properties.parameter_count_is_right,
        statistics_add_over_blocks,
        kernels_are_independent,
        *_COMMON,
    ],
    "constraint": [weights_are_valid, masked_weights_stay_zero, *_COMMON],
    "trainer": [
        weights_are_valid,
        masked_weights_stay_zero,
        objective_is_reported_truly,
        frozen_parameters_stay,
        *_COMMON,
    ],
}
