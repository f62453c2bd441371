"""Train one candidate classifier on each fold, and score it by its log loss on the held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import MemoryRows, cut
from zmixfw.compute.threads import hold_blas
from zmixfw.data.schema import Schema
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.tempering import log_likelihoods, smoothed, tempered
from zmixfw.mixing import likelihoods
from zmixfw.selection.classes.calibration import best_temperature
from zmixfw.selection.classes.candidates import Candidate
from zmixfw.selection.classes.folds import Split, Subset
from zmixfw.selection.shares import with_shares
from zmixfw.survey import Survey
from zmixfw.survey.sketch import sketch

FEW_ERRORS = 2.5
CROWDED = 6  # kernels a class


class Job(NamedTuple):
    """A candidate, with `sizes` (K,) kernels for the classes.

    For each fold, it either has a start, which may be None, or a fit that lacks only the last stage.
    """

    candidate: Candidate
    sizes: Array
    starts: Sequence[Array | None] = ()
    fits: Sequence[Fitted] = ()


class Trial(NamedTuple):
    """A job's fit to each fold, and how those did on the held-out rows, at their best temperature."""

    candidate: Candidate
    sizes: Array
    fits: list[Fitted]
    temperature: float
    probabilities: Array
    row_losses: Array
    loss: float

    @property
    def n_kernels(self) -> int:
        return self.fits[0].n_kernels

    @property
    def n_parameters(self) -> int:
        return self.fits[0].n_parameters

    @property
    def has_high_variance(self) -> bool:
        """Whether it has so many kernels that where they lie is a matter of its start."""
        is_crowded = self.candidate.uses_partition and self.n_kernels >= CROWDED * len(self.sizes)
        return is_crowded or self.candidate.only_classifies


@attrs.frozen(eq=False)
class Scorer:
    """Holds each fold's training survey and held-out rows. The other fields are for all the folds.

    Attributes:
        n_rows, n_distinct: The weight of all the labelled rows, and how many different ones are sampled.
        labels, weights: (n, K) and (n,), of the held-out rows, fold after fold. The labels are 0 and 1, or
            soft. The weights sum to 1.
        shares: (K,), the classes' shares of all the rows.
        n_held_out: How many independent rows those are.
    """

    schema: Schema
    n_distinct: int
    n_rows: float
    surveys: list[Survey]
    held_out: list[Array]
    labels: Array
    weights: Array
    shares: Array
    n_held_out: float

    @classmethod
    def of(cls, schema: Schema, whole: Survey, split: Split) -> "Scorer":
        shares = whole.totals[:-1] / whole.totals[:-1].sum()

        def survey(subset: Subset) -> Survey:
            soft = None if split.soft is None else split.soft[subset.rows]
            rows = MemoryRows(cut(split.X[subset.rows], split.labels[subset.rows], subset.weights, soft))
            found = sketch(rows, len(schema.classes)).looked_over(rows)
            # A sparse column may have no value in this fold, though it has in the data.
            low, high = np.where(np.isnan(found.low), whole.low, [found.low, found.high])
            surveyed = schema.survey(rows, attrs.evolve(found, low=low, high=high))
            return surveyed if soft is None else with_shares(surveyed, shares)

        tested = np.concatenate([fold.test.rows for fold in split.folds])
        weights = np.concatenate([fold.test.weights for fold in split.folds])
        return cls(
            schema=schema,
            n_distinct=int(np.count_nonzero(whole.labels >= 0)),
            n_rows=float(whole.totals[:-1].sum()),
            surveys=[survey(fold.train) for fold in split.folds],
            held_out=[split.X[fold.test.rows] for fold in split.folds],
            labels=likelihoods((split.labels if split.soft is None else split.soft)[tested], len(shares)),
            weights=weights / weights.sum(),
            shares=shares,
            n_held_out=max(weights.sum() / whole.copies, len(weights)),
        )

    def __call__(self, job: Job) -> Trial:
        candidate, fits, logs = job.candidate, [], []
        with hold_blas():
            for fold, survey in enumerate(self.surveys):
                if job.fits:
                    fitted = candidate.stages[-1].after(job.fits[fold], candidate.options, survey)
                else:
                    fitted = candidate.train(self.schema, survey, job.starts[fold])
                posterior = fitted.predictor.class_posterior(self.held_out[fold])
                logs.append(log_likelihoods(posterior, fitted.model.class_prior))
                fits.append(fitted)
        temperature, probabilities = self.calibrated(np.vstack(logs))
        row_losses = self.row_losses(probabilities)
        loss = round(float(self.weights @ row_losses), 9)  # the order of the rows must not break a tie
        return Trial(candidate, job.sizes, fits, temperature, probabilities, row_losses, loss)

    def calibrated(self, logs: Array) -> tuple[float, Array]:
        """The temperature with the least log loss for log p(x | k), (n, K), and the probabilities there.

        With hardly any errors to learn from, it is at least 1.
        """

        def loss(temperature: float) -> float:
            return float(self.weights @ self.row_losses(tempered(logs, temperature, self.shares)))

        temperature = best_temperature(loss)
        if self.error(tempered(logs, 1, self.shares)) * self.n_held_out < FEW_ERRORS:
            temperature = max(temperature, 1.0)
        return temperature, tempered(logs, temperature, self.shares)

    def row_losses(self, probabilities: Array) -> Array:
        """(n,), the log loss of each held-out row, smoothed as predictions are."""
        of_label = np.einsum("nk,nk->n", probabilities, self.labels)
        return np.asarray(-np.log(smoothed(of_label, self.labels @ self.shares, self.n_rows)))

    def error(self, probabilities: Array) -> float:
        return float(
            self.weights @ (self.labels[np.arange(len(self.labels)), probabilities.argmax(axis=1)] < 1)
        )

    def brier(self, probabilities: Array) -> float:
        errors = probabilities - self.labels / self.labels.sum(axis=1, keepdims=True)
        return float(self.weights @ (errors**2).sum(axis=1))

    def is_clearly_better(self, row_losses: Array, rival: Array) -> bool:
        """Whether these losses (n,) are lower by more than a standard error, and by more than one row's."""
        gains = rival - row_losses
        gain = self.weights @ gains
        standard_error = np.sqrt(self.weights @ (gains - gain) ** 2 / self.n_held_out)
        return bool(gain > max(standard_error, 1 / self.n_held_out))

    def table(self, trials: list[Trial]) -> dict[str, list[object]]:
        return {
            "candidate": [str(trial.candidate) for trial in trials],
            "scale": [trial.candidate.scale for trial in trials],
            "n_kernels": [trial.n_kernels for trial in trials],
            "temperature": [trial.temperature for trial in trials],
            "log_loss": [trial.loss for trial in trials],
            "brier": [self.brier(trial.probabilities) for trial in trials],
            "error": [self.error(trial.probabilities) for trial in trials],
        }
