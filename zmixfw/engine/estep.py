"""The E-step: the only part of training that touches all the rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from zmixfw.arrays import Array, Arrays, Index, add, log, slices
from zmixfw.kernels.base import Evaluator
from zmixfw.rows import Batch, Rows

Assign: TypeAlias = Callable[[Array], Array]

# Below this much work for each class, one call for all classes beats skipping their masked kernels.
MIN_CLASS_WORK = 50_000


class Sums(NamedTuple):
    objective: float
    counts: Array
    statistics: Arrays

    def merge(self, other: "Sums") -> "Sums":
        statistics = add(self.statistics, other.statistics)
        return Sums(self.objective + other.objective, self.counts + other.counts, statistics)


def expect(rows: Rows, evaluator: Evaluator, mix: Array, assign: Assign) -> Sums:
    """Sum over all rows. `mix` (M, K + 1) weighs the kernels for each label, and last for unlabelled rows."""
    sums = rows.reduce(_BatchStep(evaluator, mix, assign), Sums.merge)
    return sums._replace(statistics=evaluator.finish(sums.statistics))


class _BatchStep:
    def __init__(self, evaluator: Evaluator, mix: Array, assign: Assign) -> None:
        self.evaluator, self.log_mix, self.usable, self.assign = evaluator, log(mix), mix > 0, assign

    def __call__(self, batch: Batch) -> Sums:
        objective, counts = 0.0, np.zeros(self.log_mix.shape)
        totals: dict[str, Array] = {}
        with np.errstate(all="ignore"):  # the caller checks that the objective is finite
            for kernels, rows in self._blocks(batch):
                labels = batch.labels[rows]
                mixed = labels[0] != labels[-1]
                resp, summarise = self.evaluator(batch.X[rows], kernels)
                resp += self.log_mix[kernels].take(labels if mixed else labels[:1], axis=1)
                gains = self.assign(resp)
                if batch.weights is not None:
                    resp *= batch.weights[rows]
                    gains = gains * batch.weights[rows]
                objective += gains.sum()
                if mixed:
                    firsts = [
                        max(a - rows.start, 0) for a, b in batch.runs if a < rows.stop and b > rows.start
                    ]
                    counts[:, labels[firsts]] += np.add.reduceat(resp, firsts, axis=1)
                else:
                    counts[kernels, labels[0]] += resp.sum(axis=1)
                for name, values in summarise(resp).items():
                    if name not in totals:
                        totals[name] = np.zeros((len(counts), *values.shape[1:]))
                    totals[name][kernels] += values
        return Sums(float(objective), counts, totals)

    def _blocks(self, batch: Batch) -> Iterator[tuple[Index, slice]]:
        """Blocks of rows that fit in cache, each with the kernels that its rows may use."""
        n_rows, width = batch.X.shape
        if n_rows * (width + 4) * len(self.usable) < MIN_CLASS_WORK * len(batch.runs):
            yield from ((slice(None), rows) for rows in slices(0, n_rows, self.evaluator.block_rows))
            return
        for start, stop in batch.runs:
            used = self.usable[:, batch.labels[start]].nonzero()[0]
            kernels = slice(used[0], used[-1] + 1) if used[-1] - used[0] < len(used) else used
            yield from ((kernels, rows) for rows in slices(start, stop, self.evaluator.block_rows))
