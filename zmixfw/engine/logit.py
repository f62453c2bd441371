"""The M-step for weights that depend on the row: one damped Newton step of a multinomial logit.

Each kernel has K intercepts, log π, and then its slopes. Twice each kernel's own curvature bounds the joint
one, and moving the logits by δ multiplies that by at most e^δ (Bach, 2010). So the statistics alone give a
lower bound on the gain, and no step has to be checked on the rows.
"""

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, normalise
from zmixfw.constraints import Constraint
from zmixfw.engine.state import Point, State
from zmixfw.kernels.gate import SLOPES, Gate
from zmixfw.mixing import RowWeights

GRADIENT, CURVATURE = "logit gradient", "logit curvature"
MAX_HALVINGS = 30


def logit_statistics(terms: Array, row_weights: RowWeights, resp: Array) -> Arrays:
    """From a block's terms (n, p) and weighted responsibilities (M, n)."""
    class_shares = row_weights.class_shares(resp)
    n_classes, size = len(class_shares), len(class_shares) + terms.shape[1]
    counts = np.add(*np.hsplit(row_weights.counts(resp), 2))
    gradient, curvature = np.hstack([counts, resp @ terms]), np.zeros((len(resp), size, size))
    for k in np.flatnonzero(class_shares.any(axis=1)):
        rows, places = np.flatnonzero(class_shares[k]), np.r_[k, n_classes:size]
        design = np.column_stack([np.ones(len(rows)), terms[rows]])
        probabilities = row_weights.weights[:, n_classes + k, None] * row_weights.tilts[:, rows]
        probabilities /= probabilities.sum(axis=0)
        expected = probabilities * class_shares[k, rows]
        gradient[:, places] -= expected @ design
        curvature[:, places[:, None], places] += (
            (expected * (1 - probabilities))[:, None] * design.T
        ) @ design
    return {GRADIENT: gradient, CURVATURE: 2 * curvature}


def carried(statistics: Arrays, old: Point, new: Point) -> Arrays:
    """The logit's statistics, restated for use at the new point."""
    moved = (statistics[CURVATURE] @ _change(old, new.weights, new.params[SLOPES])[..., None])[..., 0]
    return {GRADIENT: statistics[GRADIENT] - moved, CURVATURE: statistics[CURVATURE]}


def _change(old: Point, weights: Array, slopes: Array) -> Array:
    intercepts = np.log(weights.clip(1e-300) / old.weights.clip(1e-300))
    return np.hstack([intercepts, slopes - old.params[SLOPES]])


@attrs.frozen(eq=False)
class LogitStep:
    """`rows` (s, d) are a sample, by which it judges how far a step moves the logits."""

    gate: Gate
    constraint: Constraint
    frozen: frozenset[str]
    has_shaped_weights: bool
    rows: Array

    def __call__(self, state: State) -> tuple[Array, Array]:
        """New weights (M, K) and slopes (M, p)."""
        old, n_classes = state.point, state.counts.shape[1]
        slopes, ridges = old.params[SLOPES], np.append(np.zeros(n_classes), self.gate.ridges)
        gradient = state.statistics[GRADIENT] - ridges * np.hstack([old.weights, slopes])
        curvature = state.statistics[CURVATURE] + np.diag(ridges)
        is_free = [not self.has_shaped_weights and "weights" not in self.frozen, SLOPES not in self.frozen]
        step = _newton(curvature, gradient, np.repeat(is_free, [n_classes, slopes.shape[1]]))
        shaped = self._shaped_weights(state) if self.has_shaped_weights else old.weights
        reach = self._reach(step + _change(old, shaped, slopes))
        for share in np.log1p(reach) / reach * 0.5 ** np.arange(MAX_HALVINGS):
            weights = old.weights + share * (shaped - old.weights)
            new_slopes = slopes + share * step[:, n_classes:]
            change = _change(old, weights, slopes) + share * step
            if is_free[0]:
                weights = normalise(weights * np.exp(change[:, :n_classes]), 0, weights)
            gain = self.constraint.log_prior(weights, old.r) - self.constraint.log_prior(old.weights, old.r)
            if gain + _least_gain(gradient, curvature, change, self._reach(change)) >= 0:
                return weights, new_slopes - is_free[1] * new_slopes.mean(axis=0)
        return old.weights, slopes

    def _shaped_weights(self, state: State) -> Array:
        """The scheme's own update, on pseudo-rows that bound the cost of each row's normaliser."""
        weights = state.point.weights
        expected = state.counts - state.statistics[GRADIENT][:, : weights.shape[1]]
        costs = expected.clip(0) / weights.clip(1e-300)
        return self.constraint.update(weights, state.counts + weights * (costs.max(axis=0) - costs))

    def _reach(self, change: Array) -> float:
        """The most by which a change moves one logit of a row against another."""
        intercepts, slopes = np.hsplit(change, [change.shape[1] - len(self.gate.ridges)])
        by_slopes = np.ptp(slopes @ self.gate.terms(self.rows).T, axis=0).max()
        return float(np.ptp(intercepts, axis=0).max() + by_slopes + 1e-5)


def _newton(curvature: Array, gradient: Array, is_free: Array) -> Array:
    scales = np.sqrt(curvature.diagonal(0, 1, 2) + 1e-9)[:, is_free]
    system = curvature[:, is_free][:, :, is_free] / scales[:, None] / scales[:, :, None]
    system += np.eye(is_free.sum()) * (1 + 1e-9 - system)
    step = np.zeros(gradient.shape)
    step[:, is_free] = np.linalg.solve(system, (gradient[:, is_free] / scales)[..., None])[..., 0] / scales
    return step


def _least_gain(gradient: Array, curvature: Array, change: Array, reach: float) -> float:
    growth = (np.expm1(min(reach, 600)) - reach) / reach**2
    return float((gradient * change).sum() - growth * np.einsum("mp,mpq,mq->", change, curvature, change))
