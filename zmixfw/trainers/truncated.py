"""EM for hundreds or thousands of kernels, and the default trainer, which uses it where it pays."""

from typing import cast

import numpy as np

from zmixfw.constraints.base import starting_r
from zmixfw.engine import Fit, Objective, Point, Problem, State
from zmixfw.engine.shortlists import Routes, Shortlisted
from zmixfw.init.starts import large_start
from zmixfw.part import check_number
from zmixfw.trainers.base import Trainer
from zmixfw.trainers.squarem import Squarem

MANY_KERNELS = 128
MANY_PAIRS = 1e7  # of a row and a kernel
LISTED_SHARE = 0.98


class Truncated(Trainer):
    """EM in which each row meets only `width` kernels, so that its cost barely grows with their number.

    It raises Σ log Σ r π p over each row's list of kernels, which is a lower bound on the ordinary objective
    (Forster and Lücke, 2018). Each step looks for better lists, and keeps them only if the bound does not
    fall. It holds four bytes for each row. Predictions use all the kernels.

    Args:
        width: The kernels in a list. Default: 20.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.random.default_rng(0).normal(size=(2000, 2))
        >>> history = Mixture(40, kernel="spherical", trainer=Truncated(width=8), tol=1e-2).fit(X).history_[0]
        >>> bool(np.diff(history).min() >= 0)
        True
    """

    width: int = 20
    indifference = 0.4

    def validate(self) -> None:
        check_number("width", self.width, 2, whole=True)

    def check(self, problem: Problem) -> None:
        if problem.has_row_weights:
            raise ValueError("The truncated trainer takes neither covariates nor soft labels. Use 'squarem'.")

    def objective(self) -> Objective:
        return Shortlisted(width=self.width)

    def start(self, problem: Problem) -> Point:
        if problem.n_kernels >= MANY_KERNELS // 2 and isinstance(problem.init, str):
            return large_start(problem)
        return Squarem().start(problem)

    def step(self, problem: Problem, state: State) -> State:
        objective, point = cast(Shortlisted, problem.objective), problem.maximise(state)
        new = objective.along(problem, point, objective.explored(problem, point, state))
        if new.objective >= state.objective:
            return new
        return objective.along(problem, point, Routes.recalled(state.memory, "used "))


class Automatic(Squarem):
    """`Squarem`, or `Truncated` for 128 or more kernels a class and many rows, if few kernels share each row.

    Example:
        >>> from zmixfw import Mixture
        >>> Mixture(trainer=Automatic()).fit([[0.0], [1.0]]).converged_
        True
    """

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        self.check(problem)
        usable = (starting_r(problem.constraint, problem.n_kernels, problem.classes) > 0).sum(axis=0)
        is_small = usable.mean() < MANY_KERNELS or usable.mean() * problem.survey.totals.sum() < MANY_PAIRS
        if is_small or problem.has_row_weights:
            return self.fit_from(problem, start or self.start(problem), renumbers=start is None)
        truncated, survey = Truncated(), problem.survey
        point = start or truncated.start(problem)
        shares = problem.model(point).kernel_posterior(survey.X[::16], survey.labels[::16])
        listed = np.sort(shares, axis=1)[:, -truncated.width :].sum(axis=1).mean()
        truncates = listed > LISTED_SHARE and not problem.backend.is_dense
        return (truncated if truncates else self).fit_from(problem, point, start is None)
