"""The result of training, as one immutable value."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, normalise
from zmixfw.constraints import Constraint
from zmixfw.data.schema import Schema
from zmixfw.encoding import EncodedModel, Finding
from zmixfw.engine import Member
from zmixfw.engine.state import Mark
from zmixfw.fitting.predictor import Predictor
from zmixfw.fitting.seen import Seen
from zmixfw.kernels import Kernel
from zmixfw.survey.sketch import Sketch


@attrs.frozen(eq=False)
class Choice:
    """What an estimator chose for itself. Print it for words.

    Attributes:
        kernel, constraint: The family and the scheme, as options for another estimator.
        trials: A dict of columns, with an entry for each model that was tried.
        temperature: For a classifier, what log p(x | k) is divided by, so that probabilities are calibrated.
        error: The share of held-out rows that a classifier got wrong. They chose it, which flatters it.
        typicality_knots: For a clustering, a map (2, any) that makes typicality uniform on held-out rows.
    """

    description: str
    kernel: Kernel
    constraint: Constraint
    trials: Mapping[str, Any]
    temperature: float | None = None
    error: float | None = None
    typicality_knots: Array | None = None

    def __str__(self) -> str:
        if self.error is None:
            return self.description
        figures = f"temperature {self.temperature:.2g}; {self.error:.1%} held-out error"
        return f"{self.description}; {figures}; best of {len(self.trials['error'])}"


@attrs.frozen(eq=False)
class Checkpoint:
    """What determines an unfinished fit besides its data and options, and how far its runs have got."""

    seed: int
    init: Any
    n_kernels: int | None
    parts: list[str]
    marks: list[Mark]


@attrs.frozen(eq=False)
class Stream:
    """A bounded sample of a stream's rows, from which it can start again.

    Attributes:
        fitted_totals: (K + 1,), each class's weight at the last fit to that sample.
        outliers: The weight of the rows since then that the model could not account for.
        patience: The share of the stream that such rows must reach to call for another fit.
    """

    sketch: Sketch
    fitted_totals: Array
    outliers: float = 0.0
    patience: float = 0.01


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Fitted:
    """One trained mixture, with all that is needed to use it and to go on training.

    Attributes:
        kernel: The family as it is trained. That of `model` has no training penalty in its density.
        members: Where training ended, for each of the mixtures that `model` averages.
        n_kernels: The M that was asked for or implied.
        n_parameters: The free parameters. Masked, frozen and empty ones count as none.
        history: For each run, the objective at its start and after each iteration.
        choice: Set if the estimator chose its own size.
        refined: Set if a second model was trained to tell the classes apart. It classifies, and does nothing
            else, since it does not describe the rows.
        refined_share: Its weight in the class probabilities. `model` has the rest. `partial_fit` trains only
            `model`, and so lowers this by the new rows' share.
        temperatures: Those of `refined` and of `model`, before the two are averaged.
        checkpoint: Set if the fit was stopped.
        stream: Set after `partial_fit`. It is the only field that holds rows, and is never saved.
    """

    schema: Schema
    seen: Seen
    model: EncodedModel
    kernel: Kernel
    members: Sequence[Member]
    n_kernels: int
    n_parameters: int
    frozen: frozenset[str]
    history: Sequence[Array]
    n_iter: int
    choice: Choice | None = None
    refined: EncodedModel | None = None
    refined_share: float = 1.0
    temperatures: tuple[float, float] = (1.0, 1.0)
    checkpoint: Checkpoint | None = None
    stream: Stream | None = None

    @property
    def converged(self) -> bool:
        return all(member.converged for member in self.members)

    @property
    def kernel_shares(self) -> Array:
        """(M,), each kernel's share of the rows. Under covariates, that is not its weight."""
        if not self.model.gate:
            return np.asarray(self.model.weights @ self.model.class_prior)
        counts = self.members[0].state.counts
        return np.asarray(normalise(counts, 0, self.model.weights) @ self.model.class_prior)

    @property
    def findings(self) -> Mapping[int, Finding]:
        return self.model.findings

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(
            model=self.model,
            seen=self.seen,
            names=self.schema.columns.names,
            temperature=self.choice.temperature if self.choice else None,
            refined=self.refined,
            refined_share=self.refined_share,
            temperatures=self.temperatures,
        )
