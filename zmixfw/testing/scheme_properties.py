"""Properties of a scheme's own methods. Each docstring says what usually causes a failure."""

from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

from zmixfw.arrays import Array
from zmixfw.constraints import Constraint
from zmixfw.constraints.base import even_weights, starting_r
from zmixfw.constraints.weights import degrees_of_freedom
from zmixfw.engine import Point
from zmixfw.testing.case import MAX_GAIN, MAX_SLOPE, CannotJudge, Case, judge_if, require

NUDGE = 1e-3


def labels_are_only_names(case: Case) -> None:
    """init uses the labels as indices. It must go by their places in `classes`."""
    scheme, shape = case.constraint, case.start.weights.shape
    first, again = (starting_r(scheme, shape[0], case.classes) for _ in range(2))
    require(np.array_equal(first, again), "two calls of init give different matrices")
    judge_if(case.classes.tolist() == list(range(shape[1])), "the labels were given")
    # An option such as a list of groups may name the labels, and a refusal of others is then right.
    may_name = any(
        isinstance(value, list | tuple | dict) and len(value) for value in scheme.get_params().values()
    )
    for classes in (10 * case.classes + 7, np.array([f"class {k}" for k in case.classes])):
        try:
            starting_r(scheme.bind(classes), shape[0], classes)
        except (ValueError, LookupError, TypeError) as error:
            judge_if(not may_name, "its options may name labels")
            raise AssertionError(
                f"the labels {classes.tolist()} give {type(error).__name__}: {error}"
            ) from error


def require_best(
    what: str, counts: Array, respond: Callable[[Array], Array], prior: Callable[[Array], float]
) -> None:
    """The answer to `counts` must suit them better than the answers to slightly different counts do."""
    for j, k in np.argwhere(counts > 1e-3):
        nudge = np.zeros(counts.shape)
        nudge[j, k] = NUDGE
        up, down = (respond(counts * (1 + change)) for change in (nudge, -nudge))
        change = xlogy(counts, up.clip(1e-300) / down.clip(1e-300)).sum() + prior(up) - prior(down)
        slope = abs(change) / (2 * NUDGE) / counts.sum()
        require(
            slope < MAX_SLOPE, f"it has a slope of {slope:.3g} a row in {what} of kernel {j} in class {k}"
        )


def _require_unbeaten(
    what: str, counts: Array, respond: Callable[[Array], Array], prior: Callable[[Array], float]
) -> None:
    """Nor may the answer to sharper or flatter counts suit them better, as if an update stopped short."""

    def value(given: Array) -> float:
        answer = respond(given)
        return float(xlogy(counts, answer.clip(1e-300)).sum()) + prior(answer)

    bar = value(counts)
    for power in (0.97, 1.01, 1.03, 1.1, 1.3, 2):
        gain = (value(counts.mean() * (counts / counts.mean()) ** power) - bar) / counts.sum()
        require(not gain > 10 * MAX_GAIN, f"its {what} for other counts would gain {gain:.3g} a row")


def _settled(update: Callable[[Array, Array], Array], start: Array, counts: Array) -> Array:
    for _ in range(300):
        if abs((new := update(start, counts)) - start).max() < 1e-10:
            return new
        start = new
    raise CannotJudge("the updates did not settle")


def updates_reach_their_optimum(case: Case) -> None:
    """update or update_r stops short of its optimum, or smooths by a prior that log_prior omits."""
    problem = case.problem()
    scheme, point = problem.constraint, problem.point(case.start.params, case.start.weights)
    judge_if(scheme.defines("update", "update_r", "log_prior"), "the scheme has the plain updates")
    weights, r = point.weights, point.r
    for size in (30, 0.3):  # with few rows, even a weak prior decides
        counts = size * case.rng.uniform(0.1, 3, r.shape) * (r > 0)

        def best_weights(given: Array) -> Array:
            return _settled(scheme.update, weights, given)

        def best_r(given: Array) -> Array:
            return _settled(scheme.update_r, r, given)

        require_best("the weight", counts, best_weights, lambda given: scheme.log_prior(given, r))
        require_best("the r", counts, best_r, lambda given: scheme.log_prior(weights, given))
        _require_unbeaten("weights", counts, best_weights, lambda given: scheme.log_prior(given, r))
        _require_unbeaten("r", counts, best_r, lambda given: scheme.log_prior(weights, given))


def empty_kernels_keep_weights_valid(case: Case) -> None:
    """An update divides by the rows of a kernel or a class that has none."""
    problem = case.problem()
    scheme, point = problem.constraint, problem.point(case.start.params, case.start.weights)
    counts = case.rng.uniform(1, 50, point.r.shape) * (point.r > 0)
    counts[-1] = 0
    counts += np.where(counts.any(axis=0), 0, point.r)
    labelled = counts * (np.arange(len(counts)) > 0)[:, None]
    new = Point(point.params, scheme.update(point.weights, counts), scheme.update_r(point.r, labelled))
    require(np.isfinite([new.weights, new.r]).all(), f"the weights are {new.weights}, and r is {new.r}")
    problem.checked(point, new)


def weight_count_is_right(case: Case) -> None:
    """n_parameters counts masked or tied weights, or forgets that each class's weights sum to 1."""
    scheme = case.problem().constraint
    weights = even_weights(starting_r(scheme, case.start.n_kernels, case.classes))
    free, claimed = degrees_of_freedom(scheme.update, weights), scheme.n_parameters(weights)
    require(free == claimed, f"it claims {claimed} free weights, but the rows can move {free}")


def fits_can_go_on(case: Case) -> None:
    """resumed raises or loses the model's mask, or a successor does not fit the model."""
    model = case.long_fit.model(case.problem())
    resumed = case.constraint.resumed(model.z)
    require(isinstance(resumed, Constraint), f"resumed gives {resumed!r}")
    resumed.validate()
    problem = case.problem(init=model).replace(constraint=resumed)
    require(
        problem.point(model.params, model.weights).r[model.weights > 1e-3].all(), "a used kernel is masked"
    )
    if case.constraint.defines("update_r") and len(case.long_fit.runs) > 1:  # it learned a mask
        opened = starting_r(resumed, model.n_kernels, case.classes)[model.z == 0]
        require(not opened.any(), "resumed opens pairs that the fit had closed")
    case.trainer.fit(problem)
