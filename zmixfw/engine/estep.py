"""The E-step: the only part of training that touches all the rows."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, add, log, slices
from zmixfw.compute.rows import Batch
from zmixfw.engine.logit import CURVATURE, GRADIENT, logit_statistics
from zmixfw.kernels.evaluator import Assign, Block, Evaluator, block_sums
from zmixfw.mixing import Mixing

# Below this much work for each class, one call for all classes beats skipping their masked kernels.
MIN_CLASS_WORK = 50_000
ROWWISE_VALUES = 2**20


class Sums(NamedTuple):
    """What a pass finds.

    Attributes:
        counts: (M, K + 1), the last for unlabelled rows. Or (M, 2K), if those are shared out already.
        error: About how far off single precision may have put the objective.

    Example:
        >>> Sums(-2.0, np.ones((1, 2)), {}).merge(Sums(-3.0, np.ones((1, 2)), {})).objective
        -5.0
    """

    objective: float
    counts: Array
    statistics: Arrays
    error: float = 0.0

    def merge(self, other: "Sums") -> "Sums":
        statistics = add(self.statistics, other.statistics)
        return Sums(
            self.objective + other.objective, self.counts + other.counts, statistics, self.error + other.error
        )

    def finished(self, evaluator: Evaluator) -> "Sums":
        of_gate = {name: self.statistics[name] for name in (GRADIENT, CURVATURE) if name in self.statistics}
        return self._replace(statistics={**evaluator.finish(self.statistics), **of_gate})


class BatchStep:
    """Sums over a batch. `mix` (M, K + 1) weighs the kernels for each label, and last for unlabelled rows.

    `single_error` is the evaluator's, if rows in single precision may stay so, and otherwise None.

    Example:
        >>> def n_kernels(step):
        ...     return len(step.log_mix)
    """

    def __init__(self, evaluator: Evaluator, mix: Array, assign: Assign, allows_single: bool = False) -> None:
        self.single_error = evaluator.single_error if allows_single else None
        self.evaluator, self.log_mix, self.usable, self.assign = evaluator, log(mix), mix > 0, assign

    def __call__(self, batch: Batch) -> Sums:
        objective, counts = 0.0, np.zeros(self.log_mix.shape)
        totals: dict[str, Array] = {}
        dtype = float if self.single_error is None else batch.cells.dtype
        with np.errstate(all="ignore"):  # the caller checks that the objective is finite
            for kernels, rows in self._blocks(batch):
                labels, firsts = batch.labels[rows], [0]
                if mixed := labels[0] != labels[-1]:
                    firsts += (np.flatnonzero(np.diff(labels)) + 1).tolist()
                log_mix = (
                    self.log_mix[kernels].take(labels, axis=1)
                    if mixed
                    else self.log_mix[kernels, labels[0], None]
                )
                weights = None if batch.weights is None else batch.weights[rows]
                gain, found, statistics = self.evaluator.sums(
                    Block(batch.cells[rows].astype(dtype, copy=False), kernels, log_mix, self.assign),
                    weights,
                    firsts,
                )
                objective += gain
                counts[kernels, labels[firsts] if mixed else labels[0]] += found if mixed else found[:, 0]
                for name, values in statistics.items():
                    if name not in totals:
                        totals[name] = np.zeros((len(counts), *values.shape[1:]))
                    totals[name][kernels] += values
        return Sums(float(objective), counts, totals, (self.single_error or 0) * counts.sum())

    def _blocks(self, batch: Batch) -> Iterator[tuple[Index, slice]]:
        """Blocks of rows that fit in cache, each with the kernels that its rows may use."""
        n_rows, width = batch.cells.shape
        block_rows = self.evaluator.block_rows * (1 if self.single_error is None else 2)
        if n_rows * (width + 4) * len(self.usable) < MIN_CLASS_WORK * len(batch.runs):
            yield from ((slice(None), rows) for rows in slices(0, n_rows, block_rows))
            return
        for start, stop in batch.runs:
            used = self.usable[:, batch.labels[start]].nonzero()[0]
            kernels = slice(used[0], used[-1] + 1) if used[-1] - used[0] < len(used) else used
            yield from ((kernels, rows) for rows in slices(start, stop, block_rows))


@attrs.frozen(eq=False)
class RowwiseStep:
    """The same, where covariates or soft labels give each row weights of its own."""

    evaluator: Evaluator
    mixing: Mixing
    assign: Assign

    def __call__(self, batch: Batch) -> Sums:
        (n_kernels, n_classes), gate = self.mixing.weights.shape, self.mixing.gate
        width = n_kernels * (2 + len(gate.columns) if gate else 2) + 2 * n_classes
        blocks = slices(
            0, len(batch.labels), min(self.evaluator.block_rows, max(ROWWISE_VALUES // width, 64))
        )
        with np.errstate(all="ignore"):
            return reduce(Sums.merge, (self._sums(batch.take(rows)) for rows in blocks))

    def _sums(self, batch: Batch) -> Sums:
        row_weights = self.mixing.of_rows(X := batch.X, batch.targets)
        block = Block(X, slice(None), log(row_weights.mix), self.assign)
        resp, terms, summarise = self.evaluator.posterior(block)
        objective, _, statistics = block_sums(resp, terms, summarise, batch.weights, [0])  # it weighs `resp`
        if gate := self.mixing.gate:
            statistics = {**statistics, **logit_statistics(gate.terms(X), row_weights, resp)}
        return Sums(objective, row_weights.counts(resp), statistics)
