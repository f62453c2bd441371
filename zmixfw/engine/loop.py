"""The one loop that owns stopping, history and progress."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.engine.problem import Point, Problem, State

Step: TypeAlias = Callable[[Problem, State], State]


@attrs.frozen(eq=False)
class Run:
    """One climb of one objective: where it ended, and the objective at the start and after each step."""

    state: State
    history: Array
    converged: bool


@attrs.define(eq=False)
class Mark:
    """All that is needed to take up a run where it stands."""

    point: Point
    memory: Mapping[str, float]
    history: list[float]

    def copy(self) -> "Mark":
        return Mark(self.point, self.memory, list(self.history))


@attrs.define(eq=False)
class Journal:
    """Where each run of a fit stands.

    A fit is a deterministic sequence of runs. Given the marks of an earlier attempt, each run starts where it
    had got to, so any trainer can be resumed without knowing it.
    """

    listener: Callable[[Problem, State, "Journal"], None]
    marks: list[Mark] = attrs.field(factory=list)
    n_runs: int = 0

    def open(self, start: Mark) -> Mark:
        if self.n_runs == len(self.marks):
            self.marks.append(start)
        self.n_runs += 1
        return self.marks[self.n_runs - 1]


def run(problem: Problem, step: Step, start: Point) -> Run:
    """Repeat `step` from `start` until the objective converges or `problem.max_iter` is reached."""
    mark = Mark(start, {}, [])
    if problem.journal:
        mark = problem.journal.open(mark)
    state = _checked(attrs.evolve(problem.expect(mark.point), memory=mark.memory), problem)
    history, total = mark.history, float(problem.survey.totals.sum())
    if not history:
        history.append(state.objective)
    elif not math.isclose(history[-1], state.objective, rel_tol=1e-9, abs_tol=1e-9 * total):
        raise ValueError("The checkpoint was made with other rows, weights or options. Fit afresh.")
    while True:
        converged = has_converged(history, problem.tol, total, state.memory.get("slowness", 1))
        if converged or len(history) > problem.max_iter:
            return Run(state, np.array(history), converged)
        state = _checked(step(problem, state), problem)
        mark.point, mark.memory = state.point, state.memory
        history.append(state.objective)
        if problem.journal:
            problem.journal.listener(problem, state, problem.journal)


def _checked(state: State, problem: Problem) -> State:
    if not math.isfinite(state.objective):
        raise ValueError(
            f"Some row has no finite density under any {type(problem.kernel).__name__} kernel that its class "
            "may use. Check that the data lies in the family's support, or give the family a prior."
        )
    return state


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
