"""Fitting one mixture model: what the classifier and the clusterer share."""

import copy
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Self, cast

import attrs
import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from zmixfw.arrays import Array
from zmixfw.constraints.base import Constraint
from zmixfw.data.schema import Schema
from zmixfw.data.source import Source
from zmixfw.engine import Fit, Member, Point, Problem, Run, State
from zmixfw.engine.loop import Journal, Mark
from zmixfw.estimators import setup
from zmixfw.estimators.fitted import ModelEstimator
from zmixfw.estimators.progress import FitStopped, Progress, Reporter
from zmixfw.estimators.records import Attempt, Training
from zmixfw.estimators.streams import warm_start
from zmixfw.kernels.base import Kernel
from zmixfw.model import MixtureModel
from zmixfw.part import check_number
from zmixfw.registry import resolve
from zmixfw.survey import Survey
from zmixfw.threads import hold_blas
from zmixfw.trainers.base import Trainer

Callback = Callable[[Progress], Any] | None


class SingleModelEstimator(ModelEstimator):
    n_kernels: Any
    kernel: Any
    trainer: Any
    init: Any
    n_init: int
    frozen: Any
    max_iter: int
    tol: float
    warm_start: bool
    verbose: Any
    n_kernels_: int
    n_iter_: int
    _unfinished: Attempt | None

    # What the classifier and the clusterer define.

    def _discover(self, source: Source, classes: Any = None) -> Schema:
        raise NotImplementedError

    def _constraint(self) -> Constraint:
        raise NotImplementedError

    def _class_prior(self, totals: Array) -> Array:
        raise NotImplementedError

    def _given_n_kernels(self) -> int | None:
        raise NotImplementedError

    def _train_any_size(
        self, survey: Survey, train: Callable[[int], tuple[Problem, Fit]]
    ) -> tuple[Problem, Fit]:
        """Train when neither the options nor a starting model give the number of kernels."""
        raise NotImplementedError

    # Fitting.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, callback: Callback = None) -> Self:
        """Train on X. If this raises, the estimator stays as it was.

        Args:
            X: (n, d), an array, data frame, memory map or Dask collection. NaN is a missing cell.
            y: (n,), the labels. `Mixture` ignores them.
            sample_weight: (n,). A weight of 2 is the same as the row given twice. Weights that are not
                all whole numbers are shares, and are scaled to a mean of 1. Default: 1.
            callback: Called with a `Progress` after each iteration. It may return True to stop.
        """
        with self._draft() as draft:
            warm = self.warm_start and self.__sklearn_is_fitted__()
            source = draft._open(X, self._labels(y), sample_weight, reset=not warm)
            schema = self._discover(source, self._schema.classes if warm else None)
            draft._schema = attrs.evolve(schema, columns=self._schema.columns) if warm else schema
            draft._fit(source, self._attempt(warm), callback, reopen=warm)
        return self

    def resume(self, X: Any, y: Any = None, sample_weight: Any = None, *, callback: Callback = None) -> Self:
        """Finish a stopped or checkpointed fit on the same data. The result is that of an unbroken fit."""
        check_is_fitted(self)
        if (attempt := self._unfinished) is None:
            raise ValueError("This fit ran to its end, so there is nothing to resume. See warm_start.")
        if attempt.parts != self._parts():
            raise ValueError(f"The checkpoint was made with other parts: {attempt.parts}. Fit afresh.")
        with self._draft() as draft:
            attempt = attrs.evolve(attempt, marks=[mark.copy() for mark in attempt.marks])
            draft._fit(draft._open(X, self._labels(y), sample_weight), attempt, callback)
        return self

    def _parts(self) -> list[str]:
        parts = resolve(Kernel, self.kernel), self._constraint(), resolve(Trainer, self.trainer)
        return [type(part).__name__ for part in parts]

    def _attempt(self, warm: bool) -> Attempt:
        check_number("n_init", self.n_init, 1, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("tol", self.tol, 0)
        setup.check_init(self.init)
        init, n_kernels = self.model_ if warm else self.init, self._given_n_kernels()
        if n_kernels is None and isinstance(init, MixtureModel):
            n_kernels = self.n_kernels_ if warm else init.n_kernels
        return Attempt(
            int(check_random_state(self.random_state).randint(2**31)), init, n_kernels, self._parts(), []
        )

    def fitted_copy(self, schema: Schema, survey: Survey) -> Self:
        """A copy trained on rows that are checked and surveyed already, for callers that fit many models."""
        fitted = clone(self)
        fitted._schema, fitted.n_features_in_ = schema, len(survey.names)
        if schema.columns.from_frame and all(isinstance(name, str) for name in survey.names):
            fitted.feature_names_in_ = np.array(survey.names, dtype=object)
        with hold_blas():
            fitted._fit_survey(survey, fitted._attempt(warm=False))
        return cast(Self, fitted)

    def _fit(self, source: Source, attempt: Attempt, callback: Callback, reopen: bool = False) -> None:
        survey = self._survey(source)
        if reopen:
            attempt = attrs.evolve(attempt, init=warm_start(self.model_, self._training, survey))
        self._fit_survey(survey, attempt, callback)
        if self.tol and not self.converged_ and self._unfinished is None:
            message = f"A run reached max_iter={self.max_iter} before it converged. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _fit_survey(self, survey: Survey, attempt: Attempt, callback: Callback = None) -> None:
        trainer = resolve(Trainer, self.trainer)
        with tqdm(desc=type(self).__name__, unit=" iterations") if self.verbose else nullcontext() as bar:
            journal = Journal(Reporter(callback, bar, partial(self._snapshot, attempt)), attempt.marks)

            def train(n_kernels: int) -> tuple[Problem, Fit]:
                problem = self._problem(survey, n_kernels, attempt).replace(journal=journal)
                return problem, trainer.fit(problem)

            try:
                size = attempt.n_kernels
                self._publish(*(self._train_any_size(survey, train) if size is None else train(size)))
            except FitStopped as stop:
                self.__dict__.update(vars(stop.args[0]))

    def _problem(self, survey: Survey, n_kernels: int, attempt: Attempt) -> Problem:
        kernel = setup.kernel_for(resolve(Kernel, self.kernel), self._schema.columns)
        kernel, constraint = setup.bind(kernel, survey, n_kernels), self._constraint()
        if isinstance(init := attempt.init, MixtureModel):
            init = setup.adopted(init, kernel, survey)
            setup.check_start(init, kernel, survey, n_kernels)
            constraint = constraint.resumed(init.z)
        return Problem(
            rows=survey.rows,
            survey=survey,
            kernel=kernel,
            constraint=constraint,
            n_kernels=n_kernels,
            classes=self._schema.classes,
            class_prior=self._class_prior(survey.totals),
            init=init,
            n_init=self.n_init,
            frozen=setup.frozen_names(self.frozen, kernel),
            max_iter=self.max_iter,
            tol=self.tol,
            seed=attempt.seed,
        )

    def _publish(self, problem: Problem, fit: Fit) -> None:
        survey = problem.survey
        self.model_, self.n_kernels_ = fit.model(problem), problem.n_kernels
        self.history_ = [run.history for run in fit.runs]
        self.n_iter_ = sum(len(history) - 1 for history in self.history_)
        self.converged_ = all(member.converged for member in fit.members)
        family = setup.kernel_for(resolve(Kernel, self.kernel), self._schema.columns)
        found = setup.findings_for(family, survey), setup.plain_range(family, survey)
        self._training = Training(
            fit.members, survey.totals, survey.low, survey.high, (*sorted(problem.frozen),), *found
        )
        self._unfinished = None

    def _snapshot(self, attempt: Attempt, problem: Problem, state: State, marks: list[Mark]) -> Self:
        snapshot = copy.copy(self)
        runs = [Run(state, np.array(mark.history), converged=False) for mark in marks]
        snapshot._publish(
            problem, Fit([Member(problem.constraint, state, state.point.r, converged=False)], runs)
        )
        snapshot._unfinished = attrs.evolve(attempt, marks=marks)
        return snapshot

    def training_problems(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> list[tuple[Problem, Point]]:
        """For each mixture behind the model, its last training problem on this data, and its fitted point."""
        survey = self._survey(self._open(X, self._labels(y), sample_weight))
        self.model_.kernel.check_data(survey, self.n_kernels_)
        return [(self._continuation(survey, m), m.state.point) for m in self._training.members]

    def _continuation(self, survey: Survey, member: Member) -> Problem:
        return Problem(
            rows=survey.rows,
            survey=survey,
            kernel=self.model_.kernel,
            constraint=member.constraint,
            n_kernels=len(member.r),
            classes=self._schema.classes,
            class_prior=self.model_.class_prior,
            frozen=frozenset(self._training.frozen),
        )

    def _allows_missing(self) -> bool:
        return resolve(Kernel, self.kernel).allows_missing
