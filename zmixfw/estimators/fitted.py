"""The result of training, as one immutable value."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, log, slices
from zmixfw.constraints import Constraint
from zmixfw.data.schema import Schema
from zmixfw.engine import Member
from zmixfw.engine.state import Mark
from zmixfw.estimators import calibration
from zmixfw.estimators.drawing import Drawer
from zmixfw.kernels import Kernel
from zmixfw.model import MixtureModel
from zmixfw.survey import Finding, Survey
from zmixfw.survey.findings import blanked, is_code, without_absurd_cells
from zmixfw.survey.limits import Limits
from zmixfw.survey.sketch import Sketch


@attrs.frozen(eq=False, slots=False)
class Seen:
    """What training saw of the rows.

    Attributes:
        totals: (K + 1,), the weight of each class, then that of the unlabelled rows.
        low, high: (d,), each column's range.
        plain_range: (2, d), the same without cells that were set aside. NaN where the family screens nothing.
        findings: By place, what was allowed for in each column.
        limits: What draws and filled cells must respect.
    """

    totals: Array
    low: Array
    high: Array
    plain_range: Array
    findings: Mapping[int, Finding]
    limits: Limits

    @classmethod
    def of(cls, survey: Survey, family: Kernel) -> "Seen":
        screened = family.screens(survey)
        findings = {column: finding for column, finding in survey.findings.items() if screened[column]}
        plain = blanked(np.vstack([survey.low, survey.high, survey.X]), findings)
        return cls(
            survey.totals, survey.low, survey.high, _range(plain, screened), findings, Limits.of(survey)
        )

    def widened(self, batch: Survey, ordinary: Array) -> "Seen":
        """After one more batch, whose survey has the ranges of all rows. `ordinary` are its plain rows."""
        plain = np.vstack([self.plain_range, blanked(ordinary, self.findings)])
        plain_range = _range(plain, ~np.isnan(self.plain_range[0]))
        limits = self.limits.widened(
            np.vstack([np.full(len(self.low), np.nan), blanked(ordinary, self.findings)])
        )
        return Seen(self.totals + batch.totals, batch.low, batch.high, plain_range, self.findings, limits)

    @cached_property
    def _ordinary(self) -> Array:
        """The range (2, d) within which a cell is taken as it is."""
        low, high = np.where(np.isnan(self.plain_range), [[-np.inf], [np.inf]], self.plain_range)
        span = np.where(high > low, high - low, 0)
        return np.where(self.low == self.high, self.low, [low - span, high + span])

    def telling(self, X: Array) -> Array:
        """New rows without what should decide nothing: absurd cells, and columns that were constant."""
        if not ((self._ordinary[0] > X) | (self._ordinary[1] < X) | (X != X)).any():
            return X
        X = np.where(constant, self.low, X) if (constant := self.low == self.high).any() else X
        spiky = {column: finding for column, finding in self.findings.items() if finding.spikes}
        plain = blanked(X, spiky) if spiky else X
        sensible = without_absurd_cells(plain, self.plain_range)
        return X if sensible is plain else np.where(np.isnan(sensible) & ~np.isnan(plain), np.nan, X)


def _range(X: Array, wanted: Array) -> Array:
    return np.where(wanted, [np.fmin.reduce(X), np.fmax.reduce(X)], np.nan)


@attrs.frozen(eq=False, slots=False)
class Predictor:
    """Answers for numeric rows (n, d). It is all that a worker needs to predict, and holds no rows."""

    model: MixtureModel
    seen: Seen
    names: Sequence[Any]
    temperature: float | None = None
    refined: MixtureModel | None = None

    @property
    def _judge(self) -> MixtureModel:
        return self.refined or self.model

    @cached_property
    def drawer(self) -> Drawer:
        return Drawer(self.model, self.seen.limits, self.seen.findings, self.seen.totals.sum())

    def checked(self, X: Array) -> Array:
        self.model.kernel.check_values(X, self.names)
        return X

    def _telling(self, X: Array) -> Array:
        return self.seen.telling(self.checked(X))

    def likeliest_class(self, X: Array) -> Array:
        if self.temperature is None:
            return self._judge.likeliest_class(self._telling(X))
        blocks = slices(0, len(X), max(2**21 // self.model.n_classes, 1))
        return np.hstack([self.class_posterior(X[rows]).argmax(axis=1) for rows in blocks])

    def class_posterior(self, X: Array) -> Array:
        posterior, prior = self._judge.class_posterior(self._telling(X)), self.model.class_prior
        if self.temperature is None:
            return posterior
        chances = calibration.tempered(calibration.evidence(posterior, prior), self.temperature, prior)
        return calibration.humbled(chances, prior, self.seen.totals[:-1].sum())

    def class_log_posterior(self, X: Array) -> Array:
        return (
            self._judge.class_log_posterior(self._telling(X))
            if self.temperature is None
            else log(self.class_posterior(X))
        )

    def likeliest_kernel(self, X: Array) -> Array:
        return self.model.likeliest_kernel(self._telling(X))

    def kernel_posterior(self, X: Array) -> Array:
        return self.model.kernel_posterior(self._telling(X))

    def log_density(self, X: Array) -> Array:
        return self.model.log_density(self.checked(X))

    def _with_gaps(self, X: Array) -> Array:
        """A copy of X with NaN in place of codes for "not known", such as -9999."""
        codes = {
            column: Finding(
                sentinels={value: share for value, share in own.sentinels.items() if is_code(value)}
            )
            for column, own in self.seen.findings.items()
        }
        return np.ascontiguousarray(blanked(self.checked(X), codes))

    def impute(self, X: Array, labels: Array | None) -> Array:
        if not (gaps := np.isnan(X := self._with_gaps(X))).any():
            return X
        guesses = self.model.impute(self._telling(X), labels)
        possible = self.drawer.within_ends(guesses)
        # An end that was never seen, such as a weight of 0, is no good guess either.
        possible = np.where(possible == guesses, guesses, possible.clip(self.seen.low, self.seen.high))
        return np.where(gaps, possible, X)

    def draw_missing(self, X: Array, labels: Array | None, random_state: Any) -> Array:
        X = self._with_gaps(X)
        drawn, rows = X.copy(), np.flatnonzero(np.isnan(X).any(axis=1))
        if len(rows):
            cells = self.model.draw_missing(
                self._telling(X[rows]), None if labels is None else labels[rows], random_state
            )
            drawn[rows] = np.where(np.isnan(X[rows]), self.drawer.plausible(cells), X[rows])
        return drawn

    def typicality(self, X: Array) -> Array:
        return self.drawer.typicality(self.checked(X))


@attrs.frozen(eq=False)
class Choice:
    """What an estimator chose for itself. Print it for words.

    Attributes:
        kernel, constraint: The family and the scheme, as options for another estimator.
        trials: A dict of columns, with an entry for each model that was tried.
        temperature: For a classifier, what log p(x | k) is divided by, so that probabilities are calibrated.
        error: The share of held-out rows that a classifier got wrong. They chose it, which flatters it.
    """

    description: str
    kernel: Kernel
    constraint: Constraint
    trials: Mapping[str, Any]
    temperature: float | None = None
    error: float | None = None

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
        fitted: (K + 1,), each class's weight at the last fit to that sample.
        strange: The weight of the rows since then that the model could not account for.
        patience: The share of the stream that such rows must reach to call for another fit.
    """

    sketch: Sketch
    fitted: Array
    strange: float = 0.0
    patience: float = 0.01


@attrs.frozen(eq=False, kw_only=True, slots=False)
class Fitted:
    """One trained mixture, with all that is needed to use it and to go on training.

    Attributes:
        members: Where training ended, for each of the mixtures that `model` averages.
        n_kernels: The M that was asked for or implied.
        n_parameters: The free parameters. Masked, frozen and empty ones count as none.
        history: For each run, the objective at its start and after each iteration.
        choice: Set if the estimator chose its own size.
        refined: Set if the search tuned a copy of `model` to tell the classes apart. That copy classifies.
            It no longer describes the rows, so it does nothing else.
        checkpoint: Set if the fit was stopped.
        stream: Set after `partial_fit`. It is the only field that holds rows, and is never saved.
    """

    schema: Schema
    seen: Seen
    model: MixtureModel
    members: Sequence[Member]
    n_kernels: int
    n_parameters: int
    frozen: frozenset[str]
    history: Sequence[Array]
    n_iter: int
    choice: Choice | None = None
    refined: MixtureModel | None = None
    checkpoint: Checkpoint | None = None
    stream: Stream | None = None

    @property
    def converged(self) -> bool:
        return all(member.converged for member in self.members)

    @cached_property
    def predictor(self) -> Predictor:
        temperature = self.choice.temperature if self.choice else None
        return Predictor(self.model, self.seen, self.schema.columns.names, temperature, self.refined)
