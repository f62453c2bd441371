"""A mixture of splines in the coordinates in which it is trained to classify.

Kernel j has the log-density `overall` + `basis` · (its classes' coefficients + its deviation), where
`overall` is that of all the rows. With the intercepts, that gives P(k | x) without any normaliser, except in
the columns where a row has a gap.
"""

from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import block_diag, csr_array, eye_array, hstack
from scipy.special import logsumexp, ndtri, softmax

from zmixfw.arrays import Array
from zmixfw.kernels.splines import Spline, Splines
from zmixfw.survey import Survey
from zmixfw.trainers.sparse.batches import Minibatch

STEP_PLACES = np.linspace(-1.3, 1.3, 5)  # normal scores
N_SMOOTH = 2 + len(STEP_PLACES)
KNOT_SCALE = 0.4  # of a knot's term, beside smooth terms of about 1
LEVEL_SCALE = 0.7
STARTING_DEVIATION = 0.1
RIDGES = np.array([10.0, 3])  # for the classes' coefficients, and for the deviations
LASSOS = np.array([0.5, 1.0])
MATCHING_SWEEPS = 10


class Classifier:
    """`coefficients` (P, K + M) are the classes' and then the deviations. `intercepts` are (M, K)."""

    def __init__(self, splines: Splines, survey: Survey, mask: Array, rng: np.random.Generator) -> None:
        self.splines, self.mask = splines, mask.astype(np.float32)
        self.has_gaps = survey.missing[[spline.column for spline in splines.columns]]
        counts = splines.smoothed_counts(survey.X, survey.weights)
        self.overall = splines.fitted(counts)
        self.shares = splines.masses(self.overall).expected_terms[0].astype(np.float32)

        groups = [
            _groups(spline, self.shares[span])
            for spline, span in zip(splines.columns, splines.spans, strict=True)
        ]
        self.basis = csr_array(block_diag([hstack(column) for column in groups]), dtype=np.float32)
        self.transposed_basis = csr_array(self.basis.T)
        self.group_sizes = np.array([group.shape[1] for column in groups for group in column])

        n_kernels, n_classes = mask.shape
        memberships = mask / mask.sum(axis=1, keepdims=True)
        self.to_kernels = np.vstack([memberships.T, np.eye(n_kernels)]).astype(np.float32)
        # Whether a column of the coefficients is a class's or a deviation, one-hot.
        self.kinds = np.eye(2, dtype=np.float32).repeat([n_classes, n_kernels], axis=0)
        noise = rng.normal(0, STARTING_DEVIATION, (self.basis.shape[1], len(self.kinds)))
        self.coefficients = (noise * self.kinds[:, 1]).astype(np.float32)
        totals = survey.totals[:-1] / survey.totals[:-1].sum()
        self.intercepts = np.tile(np.log(totals / mask.sum(axis=0) + 1e-30), (n_kernels, 1)).astype(
            np.float32
        )

    def _tilts(self) -> Array:
        """(L, M), by how much each kernel's log-density differs from the overall one."""
        return np.asarray(self.basis @ (self.coefficients @ self.to_kernels))

    def gradients(self, batch: Minibatch) -> tuple[Array, Array]:
        """Those of the batch's weighted sum of log P(k | x), for the coefficients and the intercepts."""
        tilts = self._tilts()
        scores = batch.terms @ tilts - self.shares @ tilts
        if batch.gaps is not None:
            masses = self.splines.masses(self.overall + tilts.T)
            scores += batch.gaps @ masses.log_normalisers.T
        scores = np.ascontiguousarray(scores.T)
        scores -= scores.max(axis=0)
        densities = np.exp(scores.clip(-40))
        weights = self.mask * np.exp(self.intercepts.clip(-30, 30))
        joint = weights.T @ densities

        # The derivatives by the joint densities (K, n), then by the scores (n, M), then by the tilts.
        by_joint = batch.labels * (batch.weights / (batch.labels * joint).sum(axis=0))
        by_joint -= batch.weights / joint.sum(axis=0)
        by_score = np.ascontiguousarray((densities * (weights @ by_joint)).T)
        by_tilt = batch.transposed @ by_score
        by_tilt -= np.outer(self.shares, by_score.sum(axis=0))
        if batch.gaps is not None:
            by_tilt += (self.splines.by_knot(by_score.T @ batch.gaps) * masses.expected_terms).T
        return (self.transposed_basis @ by_tilt) @ self.to_kernels.T, weights * (densities @ by_joint.T)

    def penalty_gradient(self, sparsity: float, n_rows: float) -> Array:
        """Of a ridge and a group lasso, for each row. A group is one column's smooth terms, or its knots'."""
        firsts = self.group_sizes.cumsum() - self.group_sizes
        norms = np.sqrt(np.add.reduceat(np.square(self.coefficients) @ self.kinds, firsts) + 1e-6)
        lassos = sparsity * np.sqrt(n_rows) * LASSOS * (self.group_sizes[:, None] / N_SMOOTH) ** (1 / 3)
        factors = ((sparsity * RIDGES + lassos / norms) / n_rows).astype(np.float32) @ self.kinds.T
        return np.asarray(self.coefficients * factors.repeat(self.group_sizes, axis=0))

    def as_mixture(self) -> tuple[Array, Array]:
        """Normalised log-densities at the knots (M, L), and P(kernel, class), (M, K)."""
        tilts = self._tilts().astype(float)
        logits = self.overall + tilts.T
        log_joint = (
            np.where(self.mask > 0, self.intercepts.clip(-30, 30), -np.inf) - (self.shares @ tilts)[:, None]
        )
        log_joint += self.splines.masses(logits).log_normalisers.sum(axis=1, keepdims=True)
        logits = self.splines.normalised(logits)
        log_joint += self._match_margins(logits, logsumexp(log_joint, axis=1))[:, None]
        return logits, softmax(log_joint)

    def _match_margins(self, logits: Array, log_weights: Array) -> Array:
        """Give the mixture the rows' margins, in place, and return what that adds to the log weights (M,).

        A change that is common to all kernels leaves P(k | x) as it is, so training could not settle it. It
        decides what a gap means, in a column that had none.
        """
        gains = np.zeros(len(logits))
        complete = [
            (Splines([self.splines.columns[c]]), self.splines.spans[c])
            for c in np.flatnonzero(~self.has_gaps).tolist()
        ]
        for _, (column, span) in product(range(MATCHING_SWEEPS), complete):
            margin = softmax(log_weights + gains) @ column.masses(logits[:, span]).expected_terms
            logits[:, span] += np.log(self.shares[span] / margin.clip(1e-300))
            log_normalisers = column.masses(logits[:, span]).log_normalisers
            logits[:, span] -= log_normalisers
            gains += log_normalisers[:, 0]
        return gains


def _groups(spline: Spline, shares: Array) -> list[Any]:
    """A column's groups of terms (L, any): smooth functions of its normal scores, and one for each knot."""
    if not spline.is_ordered:
        return [LEVEL_SCALE * eye_array(len(shares))]
    scores = ndtri((shares.cumsum() - shares / 2).clip(1e-3, 1 - 1e-3))
    steps = np.tanh(3 * (scores[:, None] - STEP_PLACES)) / 2
    smooth = np.column_stack([scores, 0.35 * (scores**2 - 1), steps])
    return [csr_array(smooth), KNOT_SCALE * eye_array(len(shares))]
