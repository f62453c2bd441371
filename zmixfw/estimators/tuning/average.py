"""The result of tuning: an average of calibrated classifiers, as one immutable value."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, log, normalise
from zmixfw.data.schema import Schema
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.estimators.fitted import Predictor, Seen
from zmixfw.estimators.tuning import blend
from zmixfw.estimators.tuning.ranks import Ranks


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
    ranks: Ranks
    temperature: float
    class_prior: Array
    trials: Mapping[str, list[Any]]
    error: float
    brier: float

    @property
    def predictor(self) -> "Average":
        voters = [(voter.estimator.fitted_.predictor, *voter[1:]) for voter in self.voters]
        return Average(voters, self.ranks, self.temperature, self.class_prior, self.seen.totals[:-1])


@attrs.frozen(eq=False)
class Average:
    """Answers for numeric rows (n, d)."""

    voters: Sequence[tuple[Predictor, str, float, float]]
    ranks: Ranks
    temperature: float
    class_prior: Array
    totals: Array

    def class_posterior(self, X: Array) -> Array:
        scaled, shares = {"raw": X, "ranks": self.ranks(X)}, self.totals / self.totals.sum()
        average = sum(
            weight * blend.tempered(predictor.class_log_posterior(scaled[scale]), temperature, shares)
            for predictor, scale, temperature, weight in self.voters
        )
        chances = blend.finished(np.asarray(average), self.temperature, shares, self.totals.sum())
        return normalise(chances * (self.class_prior / shares), 1, chances)

    def class_log_posterior(self, X: Array) -> Array:
        return log(self.class_posterior(X))

    def likeliest_class(self, X: Array) -> Array:
        return np.asarray(self.class_posterior(X).argmax(axis=1))
