"""What a fit shows while it runs: a progress bar, and a callback for each iteration."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from zmixfw.engine.loop import Journal, Mark
from zmixfw.engine.problem import Problem, State
from zmixfw.model import MixtureModel


@attrs.frozen(eq=False)
class Progress:
    """What a callback receives after each iteration. It returns True to stop the fit.

    Attributes:
        iteration: Iterations so far, over all runs.
        run: The current run, from 0. Adaptive r makes two, and λ-averaging one for each λ.
        objective: The current run's objective.
    """

    iteration: int
    run: int
    objective: float
    _problem: Problem
    _state: State
    _snapshot: Callable[[], Any]

    @property
    def model(self) -> MixtureModel:
        return self._problem.model(self._state.point)

    def checkpoint(self) -> Any:
        """An estimator that predicts with the current model, and whose `resume` finishes the fit."""
        return self._snapshot()


class FitStopped(Exception):
    """Carries a checkpoint out of the loop when a callback asks to stop."""


@attrs.define(eq=False)
class Reporter:
    """Listens to the loop. `snapshot` makes an estimator from a problem, its state and the runs so far."""

    callback: Callable[[Progress], Any] | None
    bar: Any
    snapshot: Callable[[Problem, State, list[Mark]], Any]

    def __call__(self, problem: Problem, state: State, journal: Journal) -> None:
        if self.bar is not None:
            self.bar.set_postfix(run=journal.n_runs, objective=f"{state.objective:.8g}", refresh=False)
            self.bar.update()
        if self.callback is not None:
            marks = [mark.copy() for mark in journal.marks]
            iteration = sum(len(mark.history) - 1 for mark in marks)
            progress = Progress(
                iteration,
                journal.n_runs - 1,
                state.objective,
                problem,
                state,
                lambda: self.snapshot(problem, state, marks),
            )
            if isinstance(answer := self.callback(progress), bool | np.bool_) and answer:
                raise FitStopped(progress.checkpoint())
