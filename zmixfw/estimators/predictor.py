"""A fitted mixture's answers for numeric rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, log, slices
from zmixfw.estimators import calibration
from zmixfw.estimators.drawing import Drawer
from zmixfw.estimators.seen import Seen
from zmixfw.model import MixtureModel
from zmixfw.survey import Finding
from zmixfw.survey.findings import blanked, is_plain_code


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
            column: Finding(sentinels={value: 0 for value in own.sentinels if is_plain_code(value)})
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

    def draw_missing(self, X: Array, labels: Array | None, n_draws: int, rng: Any) -> Array:
        X = self._with_gaps(X)
        tables, rows = np.tile(X, (n_draws, 1, 1)), np.flatnonzero(np.isnan(X).any(axis=1))
        if len(rows):
            known = self._telling(X[rows]), None if labels is None else labels[rows]
            tables[:, rows] = np.where(
                np.isnan(X[rows]), self.drawer.draw_missing(*known, n_draws, rng), X[rows]
            )
        return tables

    def typicality(self, X: Array) -> Array:
        return self.drawer.typicality(self.checked(X))
