"""A fitted mixture's answers for numeric rows."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, log, slices
from zmixfw.backends import Backend
from zmixfw.encoding import EncodedModel
from zmixfw.fitting.seen import Seen
from zmixfw.fitting.tempering import log_likelihoods, smoothed, tempered

CELLS_AT_ONCE = 2**20


@attrs.frozen(eq=False)
class Predictor:
    """Answers for numeric rows (n, d). It is all that a worker needs to predict, and holds no rows."""

    model: EncodedModel
    seen: Seen
    names: Sequence[Any]
    temperature: float | None = None
    refined: EncodedModel | None = None
    refined_share: float = 1.0
    temperatures: tuple[float, float] = (1.0, 1.0)

    def on(self, backend: Backend) -> "Predictor":
        refined = self.refined and backend.predicting(self.refined)
        return attrs.evolve(self, model=backend.predicting(self.model), refined=refined)

    def checked(self, X: Array) -> Array:
        encoding = self.model.encoding
        self.model.kernel.check_values(encoding.encode(X), [*self.names, *encoding.spiked])
        return X

    def _varying(self, X: Array) -> Array:
        return self.seen.at_constants(self.checked(X))

    @property
    def _sole_classifier(self) -> EncodedModel | None:
        """The model whose posteriors are the class probabilities as they stand, if there is one."""
        return None if self.temperature or self.refined_share < 1 else self.refined or self.model

    def likeliest_class(self, X: Array) -> Array:
        if classifier := self._sole_classifier:
            return classifier.likeliest_class(self._varying(X))
        blocks = slices(0, len(X), max(2**21 // self.model.n_classes, 1))
        return np.hstack([self.class_posterior(X[rows]).argmax(axis=1) for rows in blocks])

    def class_posterior(self, X: Array) -> Array:
        X, prior = self._varying(X), self.model.class_prior
        posterior = (self.refined or self.model).class_posterior(X)
        if self.refined_share < 1:
            of_refined, of_model = self.temperatures
            refined = tempered(log_likelihoods(posterior, prior), of_refined, prior)
            plain = tempered(log_likelihoods(self.model.class_posterior(X), prior), of_model, prior)
            posterior = self.refined_share * refined + (1 - self.refined_share) * plain
        if self.temperature is None:
            return posterior
        posterior = tempered(log_likelihoods(posterior, prior), self.temperature, prior)
        return smoothed(posterior, prior, self.seen.totals[:-1].sum())

    def class_log_posterior(self, X: Array) -> Array:
        if classifier := self._sole_classifier:
            return classifier.class_log_posterior(self._varying(X))
        return log(self.class_posterior(X))

    def likeliest_kernel(self, X: Array) -> Array:
        return self.model.likeliest_kernel(self._varying(X))

    def kernel_posterior(self, X: Array) -> Array:
        return self.model.kernel_posterior(self._varying(X))

    def log_density(self, X: Array) -> Array:
        return self.model.log_density(self.checked(X))

    def impute(self, X: Array, labels: Array | None) -> Array:
        filled, rows = np.array(self.checked(X), dtype=float), np.flatnonzero(np.isnan(X).any(axis=1))
        if len(rows):
            guesses = self.model.impute(
                self.seen.at_constants(X[rows]), None if labels is None else labels[rows]
            )
            filled[rows] = np.where(np.isnan(X[rows]), guesses, X[rows])
        return filled

    def draw_missing(self, X: Array, labels: Array | None, n_draws: int, rng: Any) -> Array:
        """(n_draws, n, d), the rows with their missing cells drawn."""
        tables, rows = np.tile(self.checked(X), (n_draws, 1, 1)), np.flatnonzero(np.isnan(X).any(axis=1))
        for some in slices(0, n_draws, max(CELLS_AT_ONCE // X[rows].size, 1)) if len(rows) else ():
            copies = np.tile(rows, len(tables[some]))
            known = self.seen.at_constants(X[copies]), None if labels is None else labels[copies]
            drawn = np.where(np.isnan(X[copies]), self.model.draw_missing(*known, rng), X[copies])
            tables[some, rows] = drawn.reshape(-1, len(rows), X.shape[1])
        return tables
