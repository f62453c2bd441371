"""A test for kernels that are a compromise between their classes (type 2)."""

import attrs
import numpy as np
from scipy.stats import ncx2

from zmixfw.arrays import Array, Arrays, take
from zmixfw.constraints.base import Constraint
from zmixfw.engine.problem import Problem
from zmixfw.engine.state import Point, State
from zmixfw.kernels.gate import SLOPES

TOLERANCE = 0.05  # nats a row; two equal classes whose means differ by 0.65 deviations gain this much
LEVEL = 0.01
MIN_ROWS = 5


@attrs.frozen(eq=False)
class Verdicts:
    """For each kernel, (M,): what refitting it to each of its classes alone would gain.

    With many rows any difference is significant, so the hypothesis is not that there is no gain, but that it
    is at most 0.05 nats a row. The statistic then has a non-central χ² distribution.

    Attributes:
        types: 1, or 2 where that hypothesis is rejected at the 1% level.
        statistic: Twice the gain in Q.
        dof: Its degrees of freedom. 0 for a kernel that only one class uses to speak of.
        p_value: The chance of so large a statistic under the hypothesis.
        tested: (M, K), the classes that had enough rows in the kernel to be refitted.
        refitted: The refitted parameters, for the true entries of `tested` in row order.
    """

    types: Array
    statistic: Array
    dof: Array
    p_value: Array
    tested: Array
    refitted: Arrays


def find_compromises(problem: Problem, state: State) -> Verdicts:
    point, n_kernels = state.point, len(state.counts)
    frozen = problem.frozen | {name for name, domain in problem.kernel.domains().items() if domain.is_shared}
    frozen |= {SLOPES}
    size = problem.kernel.n_parameters(take(point.params, slice(1)), frozen)
    tested = state.labelled_counts >= MIN_ROWS + np.sqrt(2 * size)
    tested &= tested.sum(axis=1, keepdims=True) > 1
    if not tested.any():
        none = np.zeros(n_kernels, dtype=int)
        return Verdicts(none + 1, none * 1.0, none, none + 1.0, tested, take(point.params, slice(0)))
    # A copy of a kernel for each class leaves the responsibilities as they were, and parts its statistics.
    kernels, classes = np.nonzero(tested)
    origins = np.append(np.arange(n_kernels), kernels)
    owns = np.vstack([~tested, np.eye(tested.shape[1], dtype=bool)[classes]])
    apart = Point(take(point.params, origins), point.weights[origins] * owns, point.r[origins])
    free = problem.replace(constraint=Constraint(), frozen=frozen)
    refitted = free.maximise(free.expect(apart)).params
    statistic = 2 * np.bincount(kernels, free.gain(apart, refitted)[n_kernels:], n_kernels).clip(0)
    dof = (tested.sum(axis=1) - 1).clip(0) * size
    allowed = 2 * TOLERANCE * (state.counts * tested).sum(axis=1)
    p_value = np.where(dof > 0, ncx2.sf(statistic, dof.clip(1), allowed.clip(1e-9)), 1.0)
    return Verdicts(
        1 + (p_value < LEVEL), statistic, dof, p_value, tested, take(refitted, slice(n_kernels, None))
    )
