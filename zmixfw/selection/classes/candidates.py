"""A candidate classifier, and how it is trained at a given size."""

from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.base import starting_r
from zmixfw.data.schema import Schema
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.training import Options, train, train_on
from zmixfw.init.kmeans import Partition
from zmixfw.survey import Survey
from zmixfw.trainers import Trainer


class Stage(NamedTuple):
    """More training, after the first few steps. One that `refines` trains only a copy that classifies."""

    trainer: Trainer
    steps: int
    refines: bool = False

    def after(self, fitted: Fitted, options: Options, survey: Survey) -> Fitted:
        options = options.replace(trainer=self.trainer, max_iter=self.steps)
        trained = train_on(options, fitted, survey)
        return attrs.evolve(fitted, refined=trained.model) if self.refines else trained


@attrs.frozen(eq=False)
class Candidate:
    """Options to train with, and any `stages` to go on through.

    Attributes:
        uses_partition: Whether it starts from a k-means partition that the search provides.
        only_classifies: Whether another candidate must describe the rows, if this one is chosen.
        n_columns: How many columns it uses, if it leaves some out.
        source: The estimator that it was made from, if the user listed one.
    """

    options: Options
    uses_partition: bool = True
    stages: tuple[Stage, ...] = ()
    only_classifies: bool = False
    n_columns: int | None = None
    source: Any = None

    @property
    def scale(self) -> str:
        """Whether it sees the columns' normal scores, as the smooth terms of splines do too."""
        return "ranks" if self.only_classifies or self.options.kernel.tags.changes_units else "raw"

    def sized(self, sizes: Array) -> "Candidate":
        """With as many kernels as `sizes` (K,) gives the classes, unless it has a size already."""
        if self.options.n_kernels is not None:
            return self
        constraint = self.options.constraint
        if constraint.takes("sizes"):
            constraint = constraint.replace(sizes=sizes.tolist())
        options = self.options.replace(n_kernels=int(sizes.sum()), constraint=constraint)
        return attrs.evolve(self, options=options)

    def followed_by(self, stage: Stage) -> "Candidate":
        return attrs.evolve(self, stages=(*self.stages, stage))

    def partition(self, schema: Schema, survey: Survey, seed: int) -> Partition:
        """An empty partition of the survey's rows, in the coordinates of this candidate's family."""
        kernel, survey = self.options.prepared(schema, survey)
        return Partition.of(kernel.embed(survey), survey, seed)

    def train(self, schema: Schema, survey: Survey, start: Array | None) -> Fitted:
        """`start` (s,) gives each of the survey's rows a kernel, unless the scheme's mask forbids that."""
        options = self.options
        if start is not None:
            r = starting_r(options.constraint, options.n_kernels or 0, schema.classes)
            labelled = np.flatnonzero(survey.labels >= 0)
            if r[start[labelled], survey.labels[labelled]].all():
                options = options.replace(init=start)
        fitted = train(options, schema, survey)
        for stage in self.stages:
            fitted = stage.after(fitted, options, survey)
        return fitted

    def __str__(self) -> str:
        """Its parts and their options, for a table."""
        if self.only_classifies:
            family = f"LogSpline on {self.n_columns} columns" if self.n_columns else "LogSpline"
            return f"{family}, {self.options.trainer.in_words()}"
        stages = [f"{stage.trainer.in_words()} × {stage.steps}" for stage in self.stages]
        return ", ".join([self.options.kernel.in_words(), self.options.constraint.in_words(), *stages])
