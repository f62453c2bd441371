"""`partial_fit`: stepwise EM, and a fresh fit whenever the stream outgrows its model."""

import warnings
from typing import Any, Self

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.data.columns import declared_levels, in_order, merge_levels
from zmixfw.engine import Fit, Run
from zmixfw.engine.stepwise import absorb
from zmixfw.estimators.single import SingleModelEstimator
from zmixfw.estimators.streams import Judge, OrdinaryRows, Stream
from zmixfw.findings import blanked
from zmixfw.registry import resolve
from zmixfw.rows import Batch, Rows
from zmixfw.sketch import Sketch, sketch
from zmixfw.survey import Survey
from zmixfw.trainers.base import Trainer


class OnlineEstimator(SingleModelEstimator):
    _stream: Stream | None = None

    def _publish(self, problem: Any, fit: Fit) -> None:
        super()._publish(problem, fit)
        self.__dict__.pop("_stream", None)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        first = not self.__sklearn_is_fitted__()
        with self._draft() as draft:
            stream = None if first else self._stream or Stream.imagined(self.model_, self._training)
            source = draft._open(X, self._labels(y), sample_weight, reset=first)
            schema = self._discover(source, classes if first or classes is not None else self._schema.classes)
            if not (first or np.array_equal(schema.classes, self._schema.classes)):
                raise ValueError(f"classes must stay {self._schema.classes.tolist()}, as in the first call.")
            known = (schema if first else self._schema).columns
            declared = source.reduce(lambda part: declared_levels(part.X, known.levels), merge_levels)
            grown = known.extended(schema.columns.levels).extended(
                {c: in_order(own) for c, own in declared.items()}
            )
            has_new_levels, may_grow = grown.levels != known.levels, first or stream is not None
            if has_new_levels and not may_grow:
                warnings.warn(
                    "New levels count as missing cells, as the family has no sampler.", stacklevel=3
                )
            weighed = schema.weighed if first else schema.weighed.merge(self._schema.weighed)
            draft._schema = attrs.evolve(schema, columns=grown if may_grow else known, weighed=weighed)
            rows = source.rows(draft._schema.batches)
            batch = sketch(rows, len(schema.classes))
            if first:
                stream = Stream(batch, batch.totals)
                draft._restart(stream, draft._survey_of(batch.looked_over(rows), rows))
            else:
                stream = draft._go_on(stream, batch, rows, has_new_levels and may_grow)
            draft._stream = stream
        return self

    def _go_on(self, stream: Stream | None, batch: Sketch, rows: Rows, must_restart: bool) -> Stream | None:
        survey, judge = self._batch_survey(batch, rows), Judge.of(self.model_, self._training)
        strange, ordinary = judge.weigh(rows)
        stream = stream and stream.after(batch, strange)
        was_constant = self._training.low == self._training.high
        must_restart |= bool((was_constant & (survey.low < survey.high)).any())
        if stream and (must_restart or stream.is_due):
            self._restart(stream, self._survey_of(stream.seen, rows).sample())
            return stream.refitted(Judge.of(self.model_, self._training).weigh(rows)[0] <= strange / 2)
        if ordinary:
            usual = survey.X[~judge.is_strange(Batch(survey.X, survey.labels, None))] if strange else survey.X
            self._step(attrs.evolve(survey, rows=OrdinaryRows(rows, judge)) if strange else survey, usual)
        return stream

    def _restart(self, stream: Stream, survey: Survey) -> None:
        if not stream.seen.totals[:-1].any():
            raise ValueError("The first batch has no labelled row. Start with one that has.")
        self._fit_survey(survey, self._attempt(warm=False))
        self._training = attrs.evolve(self._training, totals=stream.seen.totals)

    def _batch_survey(self, batch: Sketch, rows: Rows) -> Survey:
        low, high = np.fmin(self._training.low, batch.low), np.fmax(self._training.high, batch.high)
        columns = self._schema.columns
        survey = attrs.evolve(batch, low=low, high=high).bare_survey(rows, columns.names, columns.n_levels)
        self.model_.kernel.check_data(survey, self.n_kernels_)
        return survey

    def _step(self, survey: Survey, usual: Array) -> None:
        before = self._training
        for k in np.flatnonzero((before.totals[:-1] == 0) & (survey.totals[:-1] > 0)):
            raise ValueError(
                f"The class {self._schema.classes.tolist()[k]!r} had no rows when this model was saved, so "
                "it has no kernels. Start the stream afresh."
            )
        totals = before.totals + survey.totals
        shared = {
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
        plain = np.vstack([before.plain_range, blanked(usual, before.findings)])
        plain_range = np.where(
            np.isnan(before.plain_range), np.nan, [np.fmin.reduce(plain), np.fmax.reduce(plain)]
        )
        ranges: dict[str, Any] = {"low": survey.low, "high": survey.high, "plain_range": plain_range}
        self.n_iter_, self._training = (
            n_iter + 1,
            attrs.evolve(before, members=members, totals=totals, **ranges),
        )
