"""Stepwise EM: blend one batch's statistics into those of the batches before, then take an M-step."""

import numpy as np

from zmixfw.arrays import Array, add, normalise, per_kernel
from zmixfw.engine.problem import Problem
from zmixfw.engine.state import State

# A batch that adds a share s to a kernel's rows takes a step of about 4s. So the statistics mostly stand
# for the latest quarter of its rows, whatever the size of the batches.
FORGETTING = 4


def absorb(problem: Problem, state: State, totals: Array) -> State:
    """Move on from `state` with the rows of `problem`. `totals` (K + 1,) weighs the rows before them.

    The result's objective is that of this batch alone, before the step.
    """
    batch, nothing = problem.expect(state.point), np.zeros_like(state.counts)
    counts = normalise(state.counts, 0, nothing) * (totals[:-1] + totals[-1] * problem.class_prior)
    labelled = normalise(state.labelled_counts, 0, nothing) * totals[:-1]
    # Each kernel forgets at its own pace, so a cluster or class that is absent from a batch loses nothing.
    seen, added = counts.sum(axis=1), batch.counts.sum(axis=1)
    kept = np.divide(seen, seen + added, out=np.ones_like(seen), where=added > 0) ** FORGETTING
    statistics = add(
        {name: per_kernel(kept, sums) * sums for name, sums in state.statistics.items()}, batch.statistics
    )
    sums = counts + batch.counts, labelled + batch.labelled_counts
    point = problem.maximise(State(state.point, batch.objective, statistics, *sums))
    return State(point, batch.objective, problem.carry(statistics, state.point, point), *sums)
