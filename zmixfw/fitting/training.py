"""Training: a function from options and surveyed rows to a fitted value."""

from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.backends import Backend
from zmixfw.compute.compiled import LARGE_JOB, allow_compiling
from zmixfw.constraints import Constraint, KernelConstraint
from zmixfw.constraints.counting import count_free
from zmixfw.data.schema import Schema
from zmixfw.encoding import EncodedModel, EncodedSurvey
from zmixfw.engine import Fit, Member, Problem
from zmixfw.engine.state import Journal
from zmixfw.fitting import setup
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.preparation import Hypotheses, Prepared, prepare
from zmixfw.fitting.seen import Seen
from zmixfw.kernels import Kernel
from zmixfw.model import MixtureModel
from zmixfw.survey import Survey
from zmixfw.trainers import Trainer


def silence() -> None:
    pass


@attrs.frozen(eq=False, kw_only=True)
class Options:
    """An estimator's options, checked, with instances in place of names and a seed drawn.

    `train` needs `n_kernels`. A search that chooses it calls `report` after each trial.
    """

    kernel: Kernel
    constraint: Constraint
    trainer: Trainer
    n_kernels: int | None
    class_prior: Any
    init: MixtureModel | str | Array | setup.Seeds
    is_init_searched: bool = False  # then it is of the right form, even if rounding hides that
    n_init: int
    frozen: Any
    max_iter: int
    tol: float
    is_tol_given: bool
    seed: int
    preprocess: Any = "auto"
    hypotheses: Hypotheses = attrs.field(factory=Hypotheses)
    backend: Backend = attrs.field(factory=Backend)
    journal: Journal | None = None
    report: Callable[[], object] = silence

    def replace(self, **changes: Any) -> Self:
        return attrs.evolve(self, **changes)

    def prepared(self, schema: Schema, survey: Survey) -> Prepared:
        return prepare(self.kernel, self.constraint, schema.columns, survey, self.preprocess, self.hypotheses)

    def suits(self, schema: Schema, survey: Survey) -> bool:
        """Whether the family has the parameters that the scheme acts on."""
        schemes = [each for each in self.constraint.members() if isinstance(each, KernelConstraint)]
        return all(len(each.served(self.prepared(schema, survey).kernel.domains())) == 1 for each in schemes)


def train(options: Options, schema: Schema, survey: Survey) -> Fitted:
    """Train the model that the options describe: encode the rows, bind the family, and run the trainer."""
    assert options.n_kernels is not None
    init, constraint = options.init, options.constraint
    groups = init if isinstance(init, np.ndarray) else None
    seen = Seen.of(survey)
    if survey.totals.sum() / survey.copies * options.n_kernels >= LARGE_JOB:
        allow_compiling()
    kernel, survey = options.prepared(schema, survey)
    kernel = setup.bind(kernel, survey, options.n_kernels, groups)
    if isinstance(init, setup.Seeds):
        init = init.model(kernel, survey.encoding, options.n_kernels, len(schema.classes))
    if isinstance(init, MixtureModel):
        init = setup.checked_start(init, kernel, survey)
        if init.n_kernels == options.n_kernels and not options.is_init_searched:
            setup.check_ties(init)
        constraint = constraint.resumed(init.z)
    problem = Problem(
        rows=survey.rows,
        survey=survey,
        kernel=kernel,
        constraint=constraint,
        n_kernels=options.n_kernels,
        classes=schema.classes,
        class_prior=setup.class_prior(options.class_prior, schema.classes, survey.totals),
        init=init,
        n_init=options.n_init,
        frozen=setup.frozen_names(options.frozen, kernel),
        max_iter=options.max_iter,
        tol=options.tol,
        is_tol_given=options.is_tol_given,
        seed=options.seed,
        journal=options.journal,
        backend=options.backend,
    )
    fit = options.trainer.fit(options.trainer.prepared(problem))
    fitted = result(options, schema, problem, fit.members, [run.history for run in fit.runs], seen)
    return _with_classifier(fitted, fit)


def train_on(options: Options, fitted: Fitted, survey: Survey) -> Fitted:
    """Go on training one mixture on the same rows, with the trainer and the limits of `options`."""
    (member,) = fitted.members
    problem = continuation(fitted, member, survey).replace(
        max_iter=options.max_iter,
        tol=options.tol,
        journal=options.journal,
        seed=options.seed,
        backend=options.backend,
    )
    fit = options.trainer.fit(problem, member.state.point)
    history = [*fitted.history, *(run.history for run in fit.runs if len(run.history) > 1)]
    members = [attrs.evolve(fit.members[0], r=member.r)]
    return _with_classifier(result(options, fitted.schema, problem, members, history, fitted.seen), fit)


def _with_classifier(fitted: Fitted, fit: Fit) -> Fitted:
    if fit.classifier is None:
        return fitted
    refined = EncodedModel.of(fit.classifier, fitted.model.encoding, kernel=fitted.model.kernel)
    return attrs.evolve(fitted, refined=refined)


def result(
    options: Options,
    schema: Schema,
    problem: Problem,
    members: list[Member],
    history: list[Array],
    seen: Seen,
) -> Fitted:
    """The fitted value of a problem's trained mixtures."""
    encoding = cast(EncodedSurvey, problem.survey).encoding
    model = EncodedModel.of(Fit(members, []).model(problem), encoding, kernel=problem.kernel.unpenalised())
    return Fitted(
        schema=schema,
        seen=seen,
        model=model,
        kernel=problem.kernel,
        members=members,
        n_kernels=problem.n_kernels,
        n_parameters=count_parameters(
            model, members, problem.frozen, seen.totals, options.class_prior is None
        ),
        frozen=problem.frozen,
        history=history,
        n_iter=sum(len(run) - 1 for run in history),
    )


def count_parameters(
    model: MixtureModel, members: Sequence[Member], frozen: frozenset[str], totals: Array, with_prior: bool
) -> int:
    """A weight that stands for less than a thousandth of a row is empty."""
    negligible = 1e-3 / max(float(np.sum(totals)), 1e3)
    count = 0 if members else model.n_parameters(frozen, negligible)
    for member in members:
        point = member.state.point
        weights = np.where(point.weights > negligible, point.weights, 0)
        count += count_free(model.kernel, member.constraint, point.params, weights, frozen)
    return count + with_prior * (model.n_classes - 1)


def continuation(fitted: Fitted, member: Member, survey: Survey) -> Problem:
    """The problem that one of a fitted value's mixtures was last trained on, with other rows."""
    survey = fitted.model.encoding.survey(survey)
    return Problem(
        rows=survey.rows,
        survey=survey,
        kernel=fitted.kernel,
        constraint=member.constraint,
        n_kernels=len(member.r),
        classes=fitted.schema.classes,
        class_prior=fitted.model.class_prior,
        frozen=fitted.frozen,
    )
