"""`partial_fit`: a warm-up on the first rows of a stream, then stepwise EM."""

import warnings
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.columns import declared_levels
from zmixfw.engine import Fit, Run
from zmixfw.engine.stepwise import absorb
from zmixfw.estimators import setup
from zmixfw.estimators.single import SingleModelEstimator
from zmixfw.registry import resolve
from zmixfw.rows import Rows
from zmixfw.survey import Sketch, Survey, sketch
from zmixfw.trainers.base import Trainer

WARM_UP_ROWS = 4096
WARM_UP_CLASS_ROWS = 256


class _WarmUp(NamedTuple):
    """A bounded sample of the stream so far, and each class's weight at the last fit to it."""

    seen: Sketch
    fitted: Array

    @property
    def _unsettled(self) -> Array:
        return np.append(self.fitted[:-1] < WARM_UP_CLASS_ROWS, self.fitted.sum() < WARM_UP_ROWS)

    @property
    def is_over(self) -> bool:
        return not self._unsettled.any()

    @property
    def is_due(self) -> bool:
        """Whether the stream, or a class, was small at the last fit and has doubled since."""
        now, then = (np.append(totals[:-1], totals.sum()) for totals in (self.seen.totals, self.fitted))
        return bool((self._unsettled & (now > 0) & (now >= 2 * then)).any())


class OnlineEstimator(SingleModelEstimator):
    _warm_up: _WarmUp | None = None

    def _publish(self, problem: Any, fit: Fit) -> None:
        super()._publish(problem, fit)
        self.__dict__.pop("_warm_up", None)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        first, warm_up = not self.__sklearn_is_fitted__(), self._warm_up
        with self._draft() as draft:
            source = draft._open(X, self._labels(y), sample_weight, reset=first)
            schema = self._discover(source, classes if first or classes is not None else self._schema.classes)
            if not (first or np.array_equal(schema.classes, self._schema.classes)):
                raise ValueError(f"classes must stay {self._schema.classes.tolist()}, as in the first call.")
            known = (schema if first else self._schema).columns
            grown = known.extended(schema.columns.levels).extended(declared_levels(source.template))
            has_new_levels = grown.levels != known.levels
            if has_new_levels and not (first or warm_up):
                warnings.warn("Levels first seen after the warm-up count as missing cells.", stacklevel=3)
            draft._schema = attrs.evolve(schema, columns=grown if first or warm_up else known)
            rows = source.rows(draft._schema.batches)
            batch = sketch(rows, len(schema.classes))
            warm_up = warm_up and warm_up._replace(seen=warm_up.seen.merge(batch))
            if first:
                warm_up = draft._restart(batch, draft._survey_of(batch, rows))
            elif warm_up and (warm_up.is_due or has_new_levels):
                draft._batch_survey(batch, rows)  # the sample may have missed a bad row
                warm_up = draft._restart(warm_up.seen, draft._survey_of(warm_up.seen, rows).sample())
            else:
                draft._step(draft._batch_survey(batch, rows))
            if warm_up and not warm_up.is_over:
                draft._warm_up = warm_up
        return self

    def _restart(self, seen: Sketch, survey: Survey) -> _WarmUp:
        if not seen.totals[:-1].any():
            raise ValueError("The first batch has no labelled row. Start with one that has.")
        self._fit_survey(survey, self._attempt(warm=False))
        self._training = attrs.evolve(self._training, totals=seen.totals)
        return _WarmUp(seen, seen.totals)

    def _batch_survey(self, batch: Sketch, rows: Rows) -> Survey:
        low, high = np.fmin(self._training.low, batch.low), np.fmax(self._training.high, batch.high)
        survey = self._survey_of(attrs.evolve(batch, low=low, high=high), rows)
        self.model_.kernel.check_data(survey, self.n_kernels_)
        return survey

    def _step(self, survey: Survey) -> None:
        before, kernel = self._training, self.model_.kernel
        for k in np.flatnonzero((before.totals[:-1] == 0) & (survey.totals[:-1] > 0)):
            raise ValueError(
                f"The class {self._schema.classes.tolist()[k]!r} had no rows when this model was saved, so "
                "it has no kernels. Start the stream afresh."
            )
        if ((before.low == before.high) & (survey.low < survey.high)).any():
            kernel = setup.bind(kernel, survey, self.n_kernels_)  # a constant column has begun to vary
        totals = before.totals + survey.totals
        shared = {
            "kernel": kernel,
            "class_prior": self._class_prior(totals),
            "assign": resolve(Trainer, self.trainer).assign,
        }
        members = []
        for member in before.members:
            problem = self._continuation(survey, member).replace(**shared)
            state = absorb(problem, member.state, before.totals)
            members.append(attrs.evolve(member, state=state, converged=False))
        runs = [Run(member.state, np.array([member.state.objective]), converged=False) for member in members]
        n_iter = self.n_iter_
        self._publish(problem.replace(n_kernels=self.n_kernels_), Fit(members, runs))
        self.n_iter_, self._training = n_iter + 1, attrs.evolve(self._training, totals=totals)
