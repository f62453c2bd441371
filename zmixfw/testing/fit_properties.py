"""Properties of whole fits. Each docstring says what usually causes a failure."""

import copy
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import numpy as np
from sklearn.base import clone

from zmixfw.arrays import Array, Arrays
from zmixfw.constraints import Shared
from zmixfw.constraints.base import starting_r
from zmixfw.constraints.weights import numerical_tangent
from zmixfw.domains import Chart
from zmixfw.engine import Fit, Point, Problem
from zmixfw.engine.state import Journal, Mark
from zmixfw.kernels.ascent import STEP
from zmixfw.kernels.gate import SLOPES
from zmixfw.testing.case import MAX_SLOPE, Case, is_soft, judge_if, require, require_close
from zmixfw.testing.optimality import require_optimal
from zmixfw.testing.scheme_properties import require_best


def _values(fit: Fit) -> Arrays:
    points = [member.state.point for member in fit.members]
    named = [{**point.params, "weights": point.weights, "r": point.r} for point in points]
    return {name: np.concatenate([arrays[name] for arrays in named]) for name in named[0]}


def weights_equal_repetition(case: Case) -> None:
    """A statistic or an update counts rows, or ignores the size of the weights that it is given."""
    judge_if(
        all(run_problem.is_monotone for run_problem, _ in case.runs(case.long_fit)),
        "the trainer may draw, and a row then gets one draw whatever its weight",
    )
    judge_if(case.solver.tags.update_is_safe or case.situation != "large", "a search magnifies rounding here")
    data, weights = case.data, case.rng.integers(1, 4, len(case.data.X))
    rows = np.repeat(np.arange(len(weights)), weights)
    repeated = attrs.evolve(data, X=data.X[rows], y=data.y[rows], clusters=data.clusters[rows])
    fits = case.fit(weights.astype(float), max_iter=2), attrs.evolve(case, data=repeated).fit(max_iter=2)
    with case.sparing_the_search():
        require_close(_values(fits[0]), _values(fits[1]), "with weights in place of repeated rows", 1e-4)


def _unchanged(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    before = pickle.dumps(copy.deepcopy(arguments))
    result = function(*arguments)
    require(pickle.dumps(copy.deepcopy(arguments)) == before, f"{name} changed its arguments")
    return result


def inputs_are_not_changed(case: Case) -> None:
    """An operator such as -= or /= works in place on an argument, or a method stores state on the part."""
    params, kernel = {name: values.copy() for name, values in case.start.params.items()}, case.kernel
    X, resp, solver, options = case.data.X.copy(), case.resp, case.solver, repr(vars(case.part))
    _unchanged("init", kernel.init, X, resp)
    _unchanged("log_density", solver.log_density, params, X)
    _unchanged("log_prior", solver.log_prior, params)
    new = _unchanged(
        "update", solver.update, params, stats := _unchanged("statistics", solver.statistics, params, X, resp)
    )
    _unchanged("carry", solver.carry, stats, params, new)
    for hook, arguments in (
        (partial(kernel.sample, rng=case.rng), (params, case.data.clusters.copy())),
        (partial(kernel.draw_missing, rng=case.rng), (params, X, case.data.clusters.copy())),
        (partial(kernel.impute), (params, X, resp)),
    ):
        with suppress(NotImplementedError):
            _unchanged(hook.func.__name__, hook, *arguments)
    problem = case.problem()
    state = problem.objective.restore(problem, point := problem.point(params, case.start.weights.copy()), {})
    _unchanged("update", problem.constraint.update, point.weights, state.counts)
    _unchanged("update_r", problem.constraint.update_r, point.r, state.counts)
    for name in ("log_prior", "successor", "admit"):
        _unchanged(name, getattr(problem.constraint, name), point.weights, point.r)
    _unchanged("step", lambda *_: case.trainer.step(problem, state), point, state.statistics, state.counts)
    case.fit(max_iter=2)
    require(repr(vars(case.part)) == options, "a fit changed the part's own attributes")


def objective_never_falls(case: Case) -> None:
    """An update does not raise Q plus the prior: it overshoots, or it uses a prior that log_prior omits."""
    runs = [run for problem, run in case.runs(case.long_fit) if problem.is_monotone]
    judge_if(runs, "the trainer is not monotone")
    for run in runs:
        worst = np.diff(run.history).min(initial=0)
        require(worst >= -1e-9 * (abs(run.history[-1]) + len(case.data.X)), f"it fell by {-worst:.3g}")


def steps_make_progress(case: Case) -> None:
    """A step returns the state that it was given, or moves at random."""
    gains = [run.history[len(run.history) // 2 :].mean() - run.history[0] for run in case.long_fit.runs]
    require(max(gains) > 1e-4 * len(case.data.X), f"from a poor start, 25 steps gain {max(gains):.3g}")
    moved = _values(case.long_fit)["means"]
    require(not np.isin(moved, case.start.params["means"]).all(), "no kernel moves")
    start = case.problem().point(case.start.params, case.start.weights).weights
    is_plain = (
        all(run_problem.raises_likelihood for run_problem, _ in case.runs(case.long_fit))
        and len(case.long_fit.runs[0].history) > 1
    )
    if is_plain and not case.constraint.defines("update") and ((start > 0).sum(axis=0) > 1).any():
        ends = np.vstack([run.state.point.weights for run in case.long_fit.runs])
        require(not np.isin(ends.round(9), start.round(9)).all(), "no weight moves")
    for problem, run in case.runs(case.long_fit):
        require(len(run.history) <= max(problem.max_iter, 25) + 1, "a run goes on past max_iter")


def objective_is_reported_truly(case: Case) -> None:
    """A step returns a new point with old results, or skips some rows. Return problem.expect(point)."""
    for problem, run in case.known_runs(case.long_fit):
        judge_if(problem.is_monotone or is_soft(problem), "its assignments may be random")
        truth, reported = case.expectation(problem, run.state.point).objective, run.state.objective
        require(np.isclose(reported, truth, 1e-8, 1e-8), f"it reports {reported:.8g}, but it is {truth:.8g}")


def assignments_are_shares(case: Case) -> None:
    """assign does not write the responsibilities into its argument, or revives a masked kernel."""
    joint = 5 * case.rng.normal(size=(3, 50)) - 2000
    joint[0, :25] = -np.inf
    terms = case.problem().objective.assign(joint)
    require(
        np.shape(terms) == (50,) and np.isfinite(terms).all(), "it must return a finite term for each row"
    )
    require((joint >= 0).all() and np.allclose(joint.sum(axis=0), 1), f"a row's shares are {joint[:, -1]}")
    require(not joint[0, :25].any(), "a kernel with no density gets a share")


def converged_fit_is_stationary(case: Case) -> None:
    """An update is monotone but stops at the wrong point, or a step drops part of what the M-step gave."""
    for problem, point in case.optima():
        truth = case.expectation(problem, point)
        with case.sparing_the_search():
            require_optimal(case, point.params, truth.resp, "the objective still", (), problem.restrictions)
        counts = _gated_counts(case, problem, point, truth.counts) if problem.gate else truth.counts
        _require_settled(problem, point, counts, truth.labelled_counts)


def _gated_counts(case: Case, problem: Problem, point: Point, counts: Array) -> Array:
    """Require that the gate has no slope. Return rows that pull on the weights as the objective does."""

    def objective(params: Arrays, weights: Array) -> float:
        value = case.expectation(problem, Point(params, weights, point.r)).objective
        return value - problem.constraint.log_prior(weights, point.r)

    chart = Chart({SLOPES: case.kernel.domains()[SLOPES]}, point.params)
    for move in STEP * np.eye(chart.origin.size).reshape(-1, *chart.origin.shape):
        up, down = (objective(chart.from_free(chart.origin + step), point.weights) for step in (move, -move))
        slope = abs(up - down) / (2 * STEP * counts.sum())
        require(slope < MAX_SLOPE, f"the objective still has a slope of {slope:.3g} a row in {SLOPES!r}")
    rows, costs = numerical_tangent(partial(objective, point.params), point.weights)
    return np.asarray((point.weights * (counts.sum(axis=0) - costs) + rows).clip(0))


def _require_settled(problem: Problem, point: Point, counts: Any, labelled: Any) -> None:
    scheme, weights, r = problem.constraint, point.weights, point.r
    for what, values, update, rows, prior in (
        ("the weight", weights, scheme.update, counts, lambda moved: scheme.log_prior(moved, r)),
        ("the r", r, scheme.update_r, labelled, lambda moved: scheme.log_prior(weights, moved)),
    ):
        # The r of a kernel without rows is free to drift.
        changes = abs(update(values, rows) - values) * (rows.sum(axis=1, keepdims=True) > 1)
        j, k = np.unravel_index(changes.argmax(), changes.shape)
        require(
            changes.max() < 3 * MAX_SLOPE, f"{what} of kernel {j} in class {k} is {changes.max():.3g} off"
        )
        require_best(what, rows, partial(update, values), prior)


def z_model_is_stationary_when_shared(case: Case) -> None:
    """Weight is left on a masked kernel, or an update misses the optimum. This is Proposition 1."""
    plain = [
        (problem.replace(constraint=Shared()), attrs.evolve(point, r=np.ones_like(point.r)))
        for problem, point in case.optima()
        if np.isin(point.r, (0, 1)).all() and is_soft(problem) and not problem.constraint.defines("log_prior")
        if not problem.restrictions and not problem.gate and not case.restricts
        if problem.constraint.n_parameters(point.weights) == Shared().n_parameters(point.weights)
    ]
    judge_if(
        plain, "it needs the likelihood, a mask of 0 and 1, free kernels, and free weights without a prior"
    )
    for problem, point in plain:
        truth = case.expectation(problem, point)
        with case.sparing_the_search():
            require_optimal(case, point.params, truth.resp, "the shared model")
        slope = abs(truth.counts - point.weights * truth.counts.sum(axis=0)).max() / len(case.data.X)
        require(slope < MAX_SLOPE, f"the shared model has a slope of {slope:.3g} a row in a weight")


def weights_are_valid(case: Case) -> None:
    """An update normalises along the wrong axis: each column of weights sums to 1, and r lies in [0, 1]."""
    for state in [run.state for run in case.long_fit.runs] + [
        member.state for member in case.long_fit.members
    ]:
        weights, r = state.point.weights, state.point.r
        require((weights >= 0).all() and np.allclose(weights.sum(axis=0), 1), f"the weights are {weights}")
        require(((r >= 0) & (r <= 1 + 1e-9)).all(), f"r is {r}")


def masked_weights_stay_zero(case: Case) -> None:
    """Smoothing, a floor or a pseudo-count is applied to every weight, masked ones included."""
    for problem, run in case.runs(case.long_fit):
        point = run.state.point
        masked = starting_r(problem.constraint, len(point.r), case.classes) == 0
        require(
            not (point.weights + point.r)[masked].any(), f"a masked weight or r is not 0: {point.weights}"
        )
    masked = starting_r(case.constraint, case.start.n_kernels, case.classes) == 0
    for member in case.long_fit.members:
        origins = masked if member.parents is None else masked[member.parents]
        require(not member.state.point.weights[origins].any(), "a weight that began masked is not 0")


def phases_run_to_the_end(case: Case) -> None:
    """fit does not go on under the scheme's successor, or drops the scheme's prior."""
    for member in case.long_fit.members:
        point, scheme = member.state.point, member.constraint
        require(
            scheme.successor(point.weights, point.r) is None, "the fit ends before the scheme's last phase"
        )
        require(scheme.defines("log_prior") >= case.constraint.defines("log_prior"), "the prior was lost")


def frozen_parameters_stay(case: Case) -> None:
    """A step moves parameters itself, and not only those in problem.free_domains."""
    start = case.problem(frozen=frozenset(["weights"])).point(case.start.params, case.start.weights)
    for name, values in start.params.items():
        moved = _values(case.fit(frozen=frozenset([name]), max_iter=3))[name]
        require(np.isin(moved, values).all(), f"the frozen {name!r} changed")
    first = case.fit(frozen=frozenset(["weights"]), max_iter=3).runs[0].state.point
    require(np.allclose(first.weights, start.weights), "the frozen 'weights' changed")


def fits_repeat_and_resume(case: Case) -> None:
    """A step keeps state or draws random numbers of its own. Use state.memory and state.rng."""
    marks: list[list[Mark]] = []
    settings: dict[str, Any] = {"init": "auto", "n_init": 2, "max_iter": 4}
    expected = _values(
        case.fit(journal=Journal(lambda *arguments: marks.append(list(arguments[-1].marks))), **settings)
    )
    require_close(_values(case.fit(**settings)), expected, "in a second fit with the same seed", 1e-9)
    require(marks, "the fit never reports a step: run its loops through zmixfw.engine.run")
    if all(run_problem.is_monotone for run_problem, _ in case.runs(case.long_fit)):
        resumed = case.fit(journal=Journal(lambda *_: None, marks[len(marks) // 2 - 1]), **settings)
        require_close(_values(resumed), expected, "after a checkpoint", 1e-7)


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
