"""Rows for a bootstrap."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import attrs
import numpy as np

from zmixfw.compute.rows import Batch, Rows

T = TypeVar("T")


@attrs.frozen(eq=False)
class Resampled(Rows):
    """Each row's count is a Poisson draw, which needs no view of the other batches."""

    rows: Rows
    seed: int

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        return self.rows.reduce(partial(_on_resampled, self.seed, function), merge)

    def joined(self) -> Rows:
        return Resampled(self.rows.joined(), self.seed)


def _on_resampled(seed: int, function: Callable[[Batch], T], batch: Batch) -> T:
    rng = np.random.default_rng([seed, batch.key])
    counts = rng.poisson(1 if batch.weights is None else batch.weights, len(batch.labels))
    return function(attrs.evolve(batch, weights=counts.astype(float)))
