"""Trimmed hard-assignment EM. With `EigenvalueRatio` it is TCLUST (García-Escudero et al., 2008)."""

from functools import partial
from operator import add

import attrs
import numpy as np

from zmixfw import hookimpl
from zmixfw.arrays import Array
from zmixfw.engine import Batch, Objective, Point, Problem, State
from zmixfw.part import check_number
from zmixfw.trainers import HardEM, Trainer


def terms_and_weights(problem: Problem, point: Point) -> Array:
    """(2, n): each row's term of the objective, and its weight."""

    def read(batch: Batch) -> list[Array]:
        terms = problem.terms(point, batch)
        weights = np.ones(len(terms)) if batch.weights is None else batch.weights
        return [np.stack([terms, weights])]

    return np.hstack(problem.rows.reduce(read, add))


def find_cutoff(terms: Array, weights: Array, share: float) -> tuple[float, float]:
    """The lowest term that is kept, and the part of the weight at that term that is kept."""
    # Equal terms are pooled, so that a weight of 2 is cut like a row given twice.
    levels, level_of_row = np.unique(terms, return_inverse=True)
    masses = np.bincount(level_of_row, weights)
    totals = masses.cumsum()
    trimmed = share * totals[-1]
    edge = np.searchsorted(totals, trimmed, side="right")
    return levels[edge], (totals[edge] - trimmed) / masses[edge]


def assign_above(cutoff: float, part: float, log_joint: Array) -> Array:
    """Hard assignment of the rows above the cutoff, and of a part of each row on it."""
    terms = HardEM().assign(log_joint)
    kept = np.select([terms > cutoff, terms == cutoff], [1.0, part])
    log_joint *= kept
    # A trimmed term may be -inf, and 0 times that is NaN.
    return kept * np.where(kept > 0, terms, 0.0)


@attrs.frozen
class Trimmed(Objective):
    """The sum of the hard terms without the lowest `share` of the weight, plus the log priors."""

    share: float = 0.05

    def expect(self, problem: Problem, point: Point) -> State:
        # Cutting anew at each point keeps the best rows there, so the objective cannot fall.
        terms, weights = terms_and_weights(problem, point)
        cutoff, part = find_cutoff(terms, weights, self.share)
        trimming = problem.replace(assign=partial(assign_above, cutoff, part))
        return trimming.expect(point)


class Trimming(Trainer):
    """Hard-assignment EM that leaves out the rows with the lowest max_j log(r π p).

    Args:
        share: The share of the weight to leave out, at least 0 and below 1. Default: 0.05.
    """

    share: float = 0.05

    def validate(self) -> None:
        check_number("share", self.share, 0, 1)
        if self.share == 1:
            raise ValueError("share must be below 1, or no rows are left.")

    def objective(self) -> Objective:
        return Trimmed(HardEM().assign, self.share)


@hookimpl
def zmixfw_trainers() -> dict[str, type[Trainer]]:
    return {"trimming": Trimming}
