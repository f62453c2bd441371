"""Stepwise EM: blend one batch's statistics into those of the batches before, then take an M-step."""

import numpy as np

from zmixfw.arrays import Array, add, per_kernel
from zmixfw.engine.problem import Problem, State

# A batch that adds a share s to a class's rows takes a step of about 4s. So the statistics mostly stand
# for the latest quarter of the stream, whatever the size of its batches.
FORGETTING = 4


def absorb(problem: Problem, state: State, totals: Array) -> State:
    """Move on from `state` with the rows of `problem`. `totals` (K + 1,) weighs the rows before them.

    The result's objective is that of this batch alone, before the step.
    """
    batch = problem.expect(state.point)
    seen, added = (own[:-1] + own[-1] * problem.class_prior for own in (totals, problem.survey.totals))
    # Each class forgets at its own pace, so one that is absent from a batch loses nothing.
    kept = np.divide(seen, seen + added, out=np.ones_like(seen), where=added > 0) ** FORGETTING
    sizes = state.counts.sum(axis=1)
    kernel_kept = np.divide(state.counts @ kept, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    earlier = {name: per_kernel(kernel_kept, sums) * sums for name, sums in state.statistics.items()}
    statistics = add(earlier, batch.statistics)
    counts = kept * state.counts + batch.counts, kept * state.labelled_counts + batch.labelled_counts
    point = problem.maximise(State(state.point, batch.objective, statistics, *counts))
    return State(
        point, batch.objective, problem.solver.carry(statistics, state.point.params, point.params), *counts
    )
