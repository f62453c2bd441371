"""The result of tuning: an average of calibrated classifiers, as one immutable value."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, log, normalise
from zmixfw.data.schema import Schema
from zmixfw.encoding import Finding
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.fitting.predictor import Predictor
from zmixfw.fitting.seen import Seen
from zmixfw.fitting.tempering import log_likelihoods, smoothed, tempered


class Voter(NamedTuple):
    """One of the averaged classifiers, with the scale of its columns, its temperature and its weight."""

    estimator: MixtureClassifier
    scale: str
    temperature: float
    weight: float


@attrs.frozen(eq=False, kw_only=True)
class Tuned:
    """`temperature` applies to the average. `error` and `brier` are its figures on held-out rows."""

    schema: Schema
    seen: Seen
    voters: Sequence[Voter]
    temperature: float
    class_prior: Array
    trials: Mapping[str, list[Any]]
    error: float
    brier: float

    @property
    def findings(self) -> Mapping[int, Finding]:
        """Those of all the voters, of which the weightiest has the last word."""
        pairs = (pair for voter in self.voters[::-1] for pair in voter.estimator.fitted_.findings.items())
        return dict(sorted(dict(pairs).items()))

    @property
    def predictor(self) -> "Average":
        voters = [
            (voter.estimator.fitted_.predictor, voter.temperature, voter.weight) for voter in self.voters
        ]
        return Average(voters, self.temperature, self.class_prior, self.seen.totals[:-1])


@attrs.frozen(eq=False)
class Average:
    """Answers for numeric rows (n, d)."""

    voters: Sequence[tuple[Predictor, float, float]]
    temperature: float
    class_prior: Array
    totals: Array

    def class_posterior(self, X: Array) -> Array:
        shares, average = self.totals / self.totals.sum(), np.zeros((len(X), len(self.totals)))
        for predictor, temperature, weight in self.voters:
            logs = np.maximum(predictor.class_log_posterior(X) - log(shares), -1e6)
            average += weight * tempered(logs, temperature, shares)
        posterior = tempered(log_likelihoods(average, shares), self.temperature, shares)
        posterior = smoothed(posterior, shares, self.totals.sum())
        return normalise(posterior * (self.class_prior / shares), 1, posterior)

    def class_log_posterior(self, X: Array) -> Array:
        return log(self.class_posterior(X))

    def likeliest_class(self, X: Array) -> Array:
        return np.asarray(self.class_posterior(X).argmax(axis=1))
