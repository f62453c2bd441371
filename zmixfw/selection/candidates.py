"""The models that are tried, and how each is trained at a given size."""

from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints import AdaptiveR, Constraint, Separate
from zmixfw.constraints.base import starting_r
from zmixfw.data.schema import Schema
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.preparation import prepare
from zmixfw.fitting.training import Options, train, train_on
from zmixfw.init.kmeans import Partition
from zmixfw.kernels import (
    Categorical,
    DiagonalGaussian,
    FactorAnalyser,
    FullGaussian,
    Kernel,
    Product,
    ScaledKernel,
    StudentT,
    TiedGaussian,
    Transformed,
)
from zmixfw.survey import Survey
from zmixfw.trainers import EM, Discriminative, Trainer

MAX_FULL_FEATURES = 200
QUICK_STEPS = 2  # from k-means, these classify as well as a converged fit, at a fraction of the cost


class Stage(NamedTuple):
    """More training, after the first few steps. One that `refines` trains only a copy that classifies."""

    trainer: Trainer
    steps: int
    refines: bool = False

    def after(self, fitted: Fitted, options: Options, survey: Survey) -> Fitted:
        trained = train_on(options.replace(trainer=self.trainer, max_iter=self.steps), fitted, survey)
        return attrs.evolve(fitted, refined=trained.model) if self.refines else trained


@attrs.frozen(eq=False)
class Candidate:
    """A way to train. A `quick` one starts from a partition of the rows, and may go on through `stages`."""

    options: Options
    quick: bool = True
    stages: tuple[Stage, ...] = ()
    source: Any = None

    @property
    def scale(self) -> str:
        return "ranks" if self.options.kernel and self.options.kernel.tags.changes_units else "raw"

    def sized(self, sizes: Array) -> "Candidate":
        """With as many kernels as `sizes` (K,) gives the classes, unless it has a size of its own."""
        if self.options.n_kernels is not None:
            return self
        constraint = self.options.constraint
        if constraint.takes("sizes"):
            constraint = constraint.replace(sizes=sizes.tolist())
        return attrs.evolve(
            self, options=self.options.replace(n_kernels=int(sizes.sum()), constraint=constraint)
        )

    def partition(self, schema: Schema, survey: Survey, seed: int) -> Partition:
        kernel, survey = prepare(
            self.options.family(survey),
            schema.columns,
            survey,
            self.options.preprocess,
            self.options.hypotheses,
        )
        return Partition.of(kernel.embed(survey), survey, seed)

    def train(self, schema: Schema, survey: Survey, start: Array | None) -> Fitted:
        """`start` (s,) gives each of the survey's rows a kernel, unless the scheme's mask forbids that."""
        options, known = self.options, survey.labels >= 0
        if (
            start is not None
            and starting_r(options.constraint, options.n_kernels or 0, schema.classes)[
                start[known], survey.labels[known]
            ].all()
        ):
            options = options.replace(init=start)
        fitted = train(options, schema, survey)
        for stage in self.stages:
            fitted = stage.after(fitted, options, survey)
        return fitted

    def __str__(self) -> str:
        stages = (f"{stage.trainer.in_words()} × {stage.steps}" for stage in self.stages)
        return ", ".join(
            [(self.options.kernel or FullGaussian()).in_words(), self.options.constraint.in_words(), *stages]
        )


def quick(options: Options, survey: Survey, **changes: Any) -> Candidate:
    """Where most rows are unlabelled, they must be given time to shape the kernels."""
    steps = QUICK_STEPS if survey.totals[-1] < survey.totals[:-1].sum() else 10 * QUICK_STEPS
    trainer = EM() if steps == QUICK_STEPS else options.trainer
    return Candidate(
        options.replace(trainer=trainer, n_init=1, max_iter=steps, tol=1e-4, init="class-kmeans", **changes)
    )


def default_parts(survey: Survey, thorough: bool) -> list[tuple[Kernel, Constraint]]:
    """Pairs of a family and a scheme, the most generally useful first.

    Shrinkage grows with the columns, and with copies of rows, which would otherwise count as evidence.
    """
    d, rows = n_numeric(survey), survey.copies

    def shrunk(family: type[ScaledKernel], strength: float, sphericity: float, **options: Any) -> Kernel:
        return family(prior_strength=rows * strength, prior_sphericity=sphericity, **options)

    diagonal = shrunk(DiagonalGaussian, 8, 0.7)
    if d > MAX_FULL_FEATURES:
        few, many = (shrunk(FactorAnalyser, 10, 0.5, n_factors=q) for q in (3, 12))
        sharing, kernels = diagonal, [diagonal, many, Transformed(family=few)]
        kernels += [few, Transformed(family=diagonal), Transformed(family=many)] * thorough
    else:
        loose, robust = shrunk(FullGaussian, 1 + d / 8, 0.05), shrunk(StudentT, 2 + d / 2, 0.2, dof=4)
        pooled = shrunk(FullGaussian, 8 + 2 * d, 0.1, smallest_size=1)
        rounded = shrunk(FullGaussian, 30 + 8 * d, 0.8, smallest_size=1)
        sharing = shrunk(FullGaussian, 2 + d / 2, 0.5)
        kernels = [loose, pooled, diagonal, Transformed(family=robust), Transformed(family=rounded)]
        kernels += [robust, Transformed(family=loose), Transformed(family=diagonal)] * thorough
    pairs: list[tuple[Kernel, Constraint]] = [
        (sharing, AdaptiveR()),
        *((kernel, Separate()) for kernel in kernels),
    ]
    if not d:
        return [
            (_beside_text(diagonal, survey, s), own)
            for s, own in ((2, AdaptiveR()), (1, Separate()), (8, Separate()))
        ]
    return [(_beside_text(kernel, survey, 4), constraint) for kernel, constraint in pairs]


def refined(options: Options, survey: Survey) -> list[Candidate]:
    """Logistic regression, as a mixture. For text columns, also a growing one, to find interactions."""
    d, rows = n_numeric(survey), survey.copies
    family = DiagonalGaussian if d > MAX_FULL_FEATURES else TiedGaussian
    kernel = _beside_text(family(prior_strength=rows * (1 + d / 8), smallest_size=1), survey, 4)
    plans = [(len(survey.totals) - 1, 3, 20), *[(None, 0.05, 30)] * int((survey.n_levels > 0).sum() > 1)]
    return [
        attrs.evolve(
            quick(options, survey, kernel=kernel, constraint=Separate(), n_kernels=size),
            stages=(Stage(Discriminative(stiffness=stiffness * rows, trainer=None), steps, refines=True),),
        )
        for size, stiffness, steps in plans
    ]


def n_numeric(survey: Survey) -> int:
    return int(((survey.n_levels == 0) & (survey.low < survey.high)).sum())


def _beside_text(kernel: Kernel, survey: Survey, strength: float) -> Kernel:
    levels, text = (
        Categorical(prior_strength=strength, prior_shares="seen"),
        np.flatnonzero(survey.n_levels).tolist(),
    )
    if len(text) == len(survey.names):
        return levels
    return Product(parts=[(levels, text)], rest=kernel) if text else kernel
