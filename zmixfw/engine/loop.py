"""The one loop that owns stopping, history and progress."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.engine.problem import Problem
from zmixfw.engine.state import Mark, Point, State

WINDOW = 10
MANY_ROWS = 20_000
FEW_PARAMETERS = 200
RESOLVED = 5  # how many times its error a gain must be
Step: TypeAlias = Callable[[Problem, State], State]


@attrs.frozen(eq=False)
class Run:
    """One climb of one objective: where it ended, and the objective at the start and after each step.

    `problem` is what it worked on, with its scheme and what its trainer declared.

    Example:
        >>> def highest(runs):
        ...     return max(runs, key=lambda run: run.history[-1]).state
    """

    state: State
    history: Array
    converged: bool
    problem: Problem | None = attrs.field(default=None, repr=False)


def run(problem: Problem, step: Step, start: Point) -> Run:
    """Repeat `step` from `start` until the objective converges or `problem.max_iter` is reached.

    Example:
        >>> from zmixfw.trainers import EM
        >>> def warmed_up(problem, start):
        ...     return run(problem.replace(max_iter=5), EM().step, start).state.point
    """
    problem.backend.check(problem)
    working = problem.replace(allows_single=True) if problem.survey.is_single else problem
    journal, total = problem.journal, float(problem.survey.totals.sum())
    mark = journal.open(start) if journal else Mark(start)
    state = attrs.evolve(problem.objective.restore(working, mark.point, mark.memory), slowness=mark.slowness)
    is_crawling = _crawl_rule(problem, state)
    history, seed = (
        [*mark.history] or [_checked(state, problem).objective],
        (problem.seed, journal.n_runs if journal else 0),
    )
    if problem.is_monotone and not math.isclose(
        history[-1], state.objective, rel_tol=1e-9, abs_tol=1e-9 * total + RESOLVED * state.error
    ):
        raise ValueError("The checkpoint was made with other rows, weights or options. Fit afresh.")
    while True:
        converged = (
            has_converged(history, problem.tol, total, state.slowness) or is_crawling(history)
            if problem.is_monotone
            else has_levelled(history, problem.tol, total, problem.is_tol_given)
        )
        if converged or len(history) > problem.max_iter:
            return Run(state, np.array(history), converged, problem)
        new = _checked(step(working, attrs.evolve(state, iteration=len(history) - 1, seed=seed)), problem)
        error = max(state.error, new.error)
        if error and problem.tol and new.objective - state.objective < RESOLVED * error:
            # Single precision cannot tell what is left to gain, so the step is taken again in double.
            working, state = problem, problem.objective.restore(problem, state.point, state.memory)
            history[-1] = state.objective
            continue
        state = new
        history.append(state.objective)
        if journal:
            journal.record(Mark(state.point, tuple(history), state.memory, state.slowness))
            journal.listener(problem, state, journal)


def _checked(state: State, problem: Problem) -> State:
    if not math.isfinite(state.objective):
        raise ValueError(
            f"Some row has no finite density under any {type(problem.kernel).__name__} kernel that its class "
            "may use. Check that the data lies in the family's support, or give the family a prior."
        )
    return state


def _crawl_rule(problem: Problem, state: State) -> Callable[[Sequence[float]], bool]:
    """Whether the last third of a run gained far less than chance alone would: half a nat for each parameter.

    A small problem is cheap, so it gets more time to leave a plateau, or is run to its end.
    """
    if problem.is_tol_given or not problem.indifference:
        return lambda _: False
    size = problem.kernel.n_parameters(state.point.params, problem.frozen) + len(state.counts)
    negligible = problem.indifference * size * min(float(problem.survey.totals.sum()) / MANY_ROWS, 1) ** 2

    def is_crawling(history: Sequence[float]) -> bool:
        steps = min(max(len(history) // 3, 2 if size > FEW_PARAMETERS else 8), WINDOW)
        return len(history) > steps and 0 <= history[-1] - history[-1 - steps] < negligible

    return is_crawling


def has_levelled(history: Sequence[float], tol: float, total_weight: float, allows_noise: bool) -> bool:
    """For an objective that may fall: whether the last steps stayed within `tol` for each row.

    If it `allows_noise`, it is enough that their mean is that of the steps before, as far as noise can tell.
    """
    if tol == 0 or len(history) <= 2 * WINDOW:
        return False
    if not allows_noise:
        return bool(np.ptp(history[-2 * WINDOW :]) < tol * total_weight)
    before, after = np.reshape(history[-2 * WINDOW :], (2, -1))
    noise = np.diff(history[-WINDOW:]).std() / np.sqrt(WINDOW)
    return bool(abs(after.mean() - before.mean()) < max(tol * total_weight, noise))


def has_converged(history: Sequence[float], tol: float, total_weight: float, slowness: float = 1) -> bool:
    """Whether the gain that remains is estimated to be below `tol` for each row.

    A small gain is not enough, because slow EM crawls. Gains that shrink by a rate ρ have 1/(1 − ρ) times as
    much still to come. Three gains are added, since a fast component can hide a slow one for a step or two.
    A trainer whose gains are erratic gives its own estimate of 1/(1 − ρ) as `slowness`.
    """
    if tol == 0 or len(history) < 2:
        return False
    recent = history[-4:]
    gains = [after - before for before, after in pairwise(recent)]
    size = abs(history[-1]) + total_weight
    if min(gains) < -1e-10 * size:
        return False
    last = abs(gains[-1])
    if last <= max(1e-4 * tol * total_weight, 1e-15 * size):
        return True
    if len(gains) < 3:
        return False
    rate = max(abs(after) / max(abs(before), abs(after) / 0.999, 1e-300) for before, after in pairwise(gains))
    return sum(map(abs, gains)) * max(1 / (1 - rate), slowness) < tol * total_weight
