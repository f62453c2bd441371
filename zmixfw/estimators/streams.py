"""Absorbing a batch: a step of stepwise EM, or a fresh fit whenever the stream outgrows its model."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import attrs
import numpy as np

from zmixfw.compute.rows import Batch, MemoryRows, Rows, cut
from zmixfw.data.columns import merge_levels
from zmixfw.data.schema import Schema
from zmixfw.data.source import Source, fold
from zmixfw.encoding import EncodedModel
from zmixfw.engine.stepwise import absorb
from zmixfw.fitting import setup
from zmixfw.fitting.fitted import Fitted, Stream
from zmixfw.fitting.seen import Seen
from zmixfw.fitting.training import continuation, result
from zmixfw.inspection.outliers import OutlierTest, draws
from zmixfw.selection.request import Request, select
from zmixfw.survey import Survey
from zmixfw.survey.sketch import SAMPLE_ROWS, Sketch, sketch

T = TypeVar("T")

WARM_UP_ROWS = 4096
WARM_UP_CLASS_ROWS = 256
MIN_OUTLIERS = 10


def begin(options: Request, source: Source, schema: Schema) -> Fitted:
    """Train on the first batch, whose own schema is given."""
    rows = source.rows(schema.batches)
    batch = sketch(rows, len(schema.classes))
    if not batch.totals[:-1].any():
        raise ValueError("The first batch has no labelled row. Start with one that has.")
    fitted = select(options, schema, schema.survey(rows, batch.looked_over(rows)))
    return attrs.evolve(fitted, stream=Stream(batch, batch.totals))


def go_on(options: Request, fitted: Fitted, source: Source, found: Schema) -> Fitted:
    """Absorb a later batch, whose own schema is `found`."""
    known, seen, stream = fitted.schema, fitted.seen, fitted.stream or _drawn_stream(fitted)
    if not np.array_equal(found.classes, known.classes):
        raise ValueError(f"classes must stay {known.classes.tolist()}, as in the first call.")
    schema = attrs.evolve(_with_levels(known, found), weighed=known.weighed.merge(found.weighed))
    has_new_levels = schema.columns.levels != known.columns.levels
    if has_new_levels and not stream:
        warnings.warn("New levels count as missing cells, as the family has no sampler.", stacklevel=3)
        schema = attrs.evolve(schema, columns=known.columns)
    rows = source.rows(schema.batches)
    batch = sketch(rows, len(schema.classes))
    ranged = attrs.evolve(batch, low=np.fmin(seen.low, batch.low), high=np.fmax(seen.high, batch.high))
    survey = schema.survey(rows, ranged)
    fitted.kernel.check_data(fitted.model.encoding.survey(survey), fitted.n_kernels)

    test = OutlierTest.of(fitted)
    outliers, ordinary = test.weigh(rows)
    if stream:
        stream = attrs.evolve(stream, sketch=stream.sketch.merge(batch), outliers=stream.outliers + outliers)
        now_varies = (seen.low == seen.high) & (survey.low < survey.high)
        has_new_levels |= fitted.model.encoding.has_new_level(survey.X)
        if has_new_levels or now_varies.any() or _is_due(stream):
            return _started_again(options, schema, stream, rows, outliers)
    fitted = attrs.evolve(fitted, schema=schema)
    return attrs.evolve(
        _stepped(options, fitted, survey, test if outliers else None) if ordinary else fitted, stream=stream
    )


def _with_levels(known: Schema, found: Schema) -> Schema:
    """Add a batch's levels. One that was rare gets a code once a second row has it."""
    counts = merge_levels(known.level_counts, found.level_counts)
    return attrs.evolve(known, columns=known.columns.extended(counts), level_counts=counts)


def _is_due(stream: Stream) -> bool:
    """Whether outliers have piled up, or the stream or a class was small and has doubled."""
    now, then = (
        np.append(totals[:-1], totals.sum()) for totals in (stream.sketch.totals, stream.fitted_totals)
    )
    was_small = then < np.append(np.full(len(then) - 1, WARM_UP_CLASS_ROWS), WARM_UP_ROWS)
    has_doubled = (was_small & (now > 0) & (now >= 2 * then)).any()
    return bool(has_doubled or stream.outliers >= max(stream.patience * now[-1], MIN_OUTLIERS))


def _started_again(options: Request, schema: Schema, stream: Stream, rows: Rows, outliers: float) -> Fitted:
    fitted, totals = (
        select(options, schema, schema.survey(rows, stream.sketch).sample()),
        stream.sketch.totals,
    )
    fresh = Stream(stream.sketch, totals)
    if (
        OutlierTest.of(fitted).weigh(rows)[0] > outliers / 2
    ):  # it did not help, as with heavy tails, so wait longer
        fresh = attrs.evolve(fresh, patience=2 * stream.patience)
    return attrs.evolve(fitted, seen=attrs.evolve(fitted.seen, totals=totals), stream=fresh)


def _stepped(options: Request, fitted: Fitted, survey: Survey, test: OutlierTest | None) -> Fitted:
    """One step of stepwise EM, without the rows that `test` takes for outliers."""
    schema, before, ordinary = fitted.schema, fitted.seen.totals, survey.X
    for k in np.flatnonzero((before[:-1] == 0) & (survey.totals[:-1] > 0)):
        raise ValueError(
            f"The class {schema.classes.tolist()[k]!r} had no rows when this model was saved, so "
            "it has no kernels. Start the stream afresh."
        )
    if test:
        ordinary = ordinary[~test.is_outlier(Batch(ordinary, survey.labels, None))]
        survey = attrs.evolve(survey, rows=OrdinaryRows(survey.rows, test))
    seen, members = Seen(before + survey.totals, survey.low, survey.high), []
    fitted = attrs.evolve(
        fitted, model=EncodedModel.of(fitted.model, fitted.model.encoding.widened(ordinary))
    )
    for member in fitted.members:
        problem = continuation(fitted, member, survey).replace(
            class_prior=setup.class_prior(options.class_prior, schema.classes, seen.totals),
            backend=options.backend,
            objective=member.objective or options.trainer.objective(),
        )
        members.append(attrs.evolve(member, state=absorb(problem, member.state, before), converged=False))
    stepped = result(
        options, schema, problem, members, [np.array([m.state.objective]) for m in members], seen
    )
    changed = {
        name: getattr(stepped, name) for name in ("seen", "model", "members", "n_parameters", "history")
    }
    share = fitted.refined_share * before.sum() / seen.totals.sum() if fitted.refined else 1.0
    return attrs.evolve(
        fitted, **changed, n_iter=fitted.n_iter + 1, refined_share=float(share), checkpoint=None
    )


def _drawn_stream(fitted: Fitted) -> Stream | None:
    """For a model whose rows are gone, draws from it take their place. None if it cannot draw."""
    model, totals, rng = fitted.model, fitted.seen.totals, np.random.default_rng(0)
    sizes = np.ceil(totals / max(totals.sum() / SAMPLE_ROWS, 1)).astype(int)
    mix = np.column_stack([model.weights, model.weights @ model.class_prior]).T
    kernels = [
        rng.choice(len(shares), size, p=shares / shares.sum())
        for size, shares in zip(sizes, mix, strict=True)
    ]
    if (X := draws(fitted, np.hstack(kernels))) is None:
        return None
    drawn: Sketch = sketch(
        MemoryRows(cut(X, np.repeat([*range(model.n_classes), -1], sizes), None)), model.n_classes
    )
    return Stream(attrs.evolve(drawn, totals=totals), np.where(totals > 0, np.inf, 0))


@attrs.frozen(eq=False)
class OrdinaryRows(Rows):
    """Rows without the outliers. There must be some."""

    rows: Rows
    test: OutlierTest

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        total = self.rows.reduce(partial(_on_ordinary, self.test, function), lambda *pair: fold(merge, pair))
        assert total is not None
        return total

    def joined(self) -> Rows:
        return OrdinaryRows(self.rows.joined(), self.test)


def _on_ordinary(test: OutlierTest, function: Callable[[Batch], T], batch: Batch) -> T | None:
    if not (kept := ~test.is_outlier(batch)).any():
        return None
    return function(batch.take(kept))
