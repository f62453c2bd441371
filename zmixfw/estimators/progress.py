"""Watch a fit as it runs, with a progress bar or a callback, and stop or resume it."""

import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import attrs
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from zmixfw.arrays import Array
from zmixfw.data.schema import Schema
from zmixfw.engine import Member, Problem, State
from zmixfw.engine.state import Journal, Mark
from zmixfw.fitting.fitted import Checkpoint, Fitted
from zmixfw.fitting.seen import Seen
from zmixfw.fitting.setup import Seeds
from zmixfw.fitting.training import result
from zmixfw.kernels import AnyGaussian, FullGaussian
from zmixfw.model import MixtureModel
from zmixfw.selection.request import Request, select
from zmixfw.survey import Survey


@attrs.frozen(eq=False)
class Progress:
    """What a callback receives after each iteration. It returns True to stop the fit.

    Attributes:
        iteration: Iterations so far, over all runs.
        run: The current run, from 0. Adaptive r makes two, and λ-averaging one for each λ.
        objective: The current run's objective.
        r: (M, K), the current r. Under adaptive r, the first run shows the whole competition for the kernels.
        model: The current `MixtureModel`.
    """

    iteration: int
    run: int
    objective: float
    r: Array
    _fitted: Callable[[], Fitted]
    _estimator: Callable[[Fitted], Any]

    @property
    def model(self) -> MixtureModel:
        return self._fitted().model

    def checkpoint(self) -> Any:
        """An estimator that predicts with the current model, and whose `resume` finishes the fit."""
        return self._estimator(self._fitted())


def progress_bar(title: str, verbose: int | str, items: Any = None, **options: Any) -> Any:
    """A bar on standard error. If `verbose` is "slow", it waits, and writes little to a log."""
    patience = {"delay": 2, "leave": False, "mininterval": 0.1 if sys.stderr.isatty() else 5}
    return tqdm(items, title, disable=not verbose, **options, **(patience if verbose == "slow" else {}))


def part_names(options: Request) -> list[str]:
    """What a checkpoint remembers of the parts. An open family counts as the usual one."""
    kernel = FullGaussian() if isinstance(options.kernel, AnyGaussian) else options.kernel
    return [type(part).__name__ for part in (kernel, options.constraint, options.trainer)]


Callback = Callable[[Progress], Any] | None


class _Stopped(Exception):
    """Carries a fitted value out of the loop."""


@attrs.frozen(eq=False)
class Watch:
    """Who is told of each iteration. `estimator` wraps a fitted value for a checkpoint."""

    title: str
    verbose: int | str
    callback: Callback
    estimator: Callable[[Fitted], Any]

    def train(self, options: Request, schema: Schema, survey: Survey, marks: list[Mark]) -> Fitted:
        """Train, with each run taken up from its mark if it has one."""

        def so_far(problem: Problem, state: State, marks: list[Mark]) -> Fitted:
            member = Member(problem.constraint, state, state.point.r, False, None, problem.objective)
            history = [np.array(mark.history) for mark in marks if mark.history]
            init = None if isinstance(options.init, Seeds) else options.init  # a checkpoint holds no rows
            checkpoint = Checkpoint(options.seed, init, options.n_kernels, part_names(options), marks)
            return attrs.evolve(
                result(options, schema, problem, [member], history, Seen.of(survey)), checkpoint=checkpoint
            )

        def report() -> None:
            if bar is not None:
                bar.update()

        def listen(problem: Problem, state: State, journal: Journal) -> None:
            if bar is not None:
                bar.set_postfix(run=journal.n_runs, objective=f"{state.objective:.8g}", refresh=False)
                bar.update()
            if self.callback is not None:
                marks = list(journal.marks)
                where = sum(len(mark.history[1:]) for mark in marks), journal.n_runs - 1, state.objective
                answer = self.callback(
                    Progress(
                        *where, state.point.r.copy(), lambda: so_far(problem, state, marks), self.estimator
                    )
                )
                if isinstance(answer, bool | np.bool_) and answer:
                    raise _Stopped(so_far(problem, state, marks))

        with progress_bar(self.title, self.verbose, unit=" steps") if self.verbose else nullcontext() as bar:
            try:
                fitted = select(
                    options.replace(journal=Journal(listen, list(marks)), report=report), schema, survey
                )
            except _Stopped as stop:
                stopped: Fitted = stop.args[0]
                return stopped
        has_run_out = any(len(run) > options.max_iter for run in fitted.history)
        is_end_expected = options.trainer.is_monotone or options.is_tol_given
        if options.tol and is_end_expected and has_run_out and not fitted.converged:
            message = f"A run reached max_iter={options.max_iter} before it converged. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        if min((weights := fitted.model.weights).shape) > 1 and (weights == weights[:, :1]).all():
            message = (
                "All classes have the same weights, so none can be told apart. Join the scheme to a mask."
            )
            warnings.warn(message, stacklevel=3)
        return fitted
