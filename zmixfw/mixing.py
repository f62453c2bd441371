"""Weights that differ from row to row, through covariates or soft labels."""

from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array, Arrays, is_labelled
from zmixfw.kernels.gate import SLOPES, Gate

LEAST_LOGIT = -300.0  # below a row's greatest, so that no class is left with weights of 0


class RowWeights(NamedTuple):
    """Row i gives kernel j the weight tilts[j, i] · Σ_c weights[j, c] · factors[c, i].

    The 2K values of c are the classes of labelled rows, to which r applies, and then those of the others.
    """

    weights: Array
    tilts: Array
    factors: Array
    mix: Array

    def _ratios(self, resp: Array) -> Array:
        return np.asarray(
            np.divide(resp * self.tilts, self.mix, out=np.zeros(resp.shape), where=self.mix > 0)
        )

    def counts(self, resp: Array) -> Array:
        """(M, 2K), the expected rows, from responsibilities (M, n)."""
        return np.asarray(self.weights * (self._ratios(resp) @ self.factors.T))

    def class_shares(self, resp: Array) -> Array:
        """(K, n), each row's responsibilities shared among the classes."""
        labelled, unlabelled = np.split(self.factors * (self.weights.T @ self._ratios(resp)), 2)
        return np.asarray(labelled + unlabelled)


class Mixing(NamedTuple):
    """All that sets a row's weights: π and r (M, K), the class prior, and a gate with its slopes."""

    weights: Array
    r: Array | float
    class_prior: Array
    gate: Gate | None
    params: Arrays

    def of_rows(self, X: Array, labels: Array | None) -> RowWeights:
        """`labels` are class numbers (n,), with -1 for none, or soft labels (n, K)."""
        labels = np.full(len(X), -1) if labels is None else labels
        factors = likelihoods(labels, len(self.class_prior)).T * (self.class_prior[:, None] + 1e-100)
        factors /= factors.sum(axis=0)
        tilts = np.ones((1, 1))
        if self.gate:
            logits = self.params[SLOPES] @ self.gate.terms(X).T
            tilts = np.exp((logits - logits.max(axis=0)).clip(LEAST_LOGIT))
            factors /= self.weights.T @ tilts
        weights, has_label = np.hstack([self.r * self.weights, self.weights]), is_labelled(labels)
        factors = np.vstack([factors * has_label, factors * ~has_label])
        return RowWeights(weights, tilts, factors, tilts * (weights @ factors))


def likelihoods(labels: Array, n_classes: int) -> Array:
    """(n, K): soft labels as they are, and class numbers as such. A row with no label has all ones."""
    if labels.ndim == 2:
        return labels
    return np.asarray((labels[:, None] == np.arange(n_classes)) | (labels[:, None] < 0), dtype=float)
