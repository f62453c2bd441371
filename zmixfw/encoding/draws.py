"""Draws that keep within the columns' ends, although a kernel's density runs on beyond them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array, Arrays, count_kernels
from zmixfw.encoding.finding import Finding
from zmixfw.encoding.table import Encoding
from zmixfw.kernels import Kernel

REDRAWS = 3
REFERENCE_CELLS = 2**16
SHIFT_STEPS = 4


class Sampler(NamedTuple):
    """`tame` is the family without wild cells, with its parameters. `decoded` maps draws of Z to rows."""

    encoding: Encoding
    tame: Kernel
    params: Arrays
    decoded: Callable[[Array, Array], Array]

    def _crossed(self, X: Array) -> Array:
        """An end at which rows lie has all the probability beyond it, so no draw crosses that."""
        return np.asarray(self.encoding.is_beyond(X) & ~self.encoding.is_attained.any(axis=0))

    def within_ends(self, Z: Array, kernels: Array, shifts: Array, rng: np.random.Generator) -> Array:
        """Rows from draws of Z, which are first moved by their kernels' `shifts` (M, any).

        A cell that would cross an end is put inside it, and the rest of its row is drawn again.
        """
        encoding, shifts = self.encoding, shifts[kernels]
        Z, settled = Z + shifts, np.full(Z.shape, np.nan)
        for _ in range(REDRAWS if self.tame.tags.allows_missing else 0):
            crossed = self._crossed(X := encoding.decode(Z))
            if not len(rows := np.flatnonzero(crossed.any(axis=1))):
                break
            columns, at_ends = crossed[rows].argmax(axis=1), encoding.within_ends(X[rows])
            for column in np.unique(columns):
                finding, chosen = encoding.findings.get(column, Finding()), columns == column
                settled[rows[chosen], column] = finding.mapped(at_ends[chosen, column])
            try:
                drawn = self.tame.draw_missing(self.params, settled[rows] - shifts[rows], kernels[rows], rng)
            except NotImplementedError:
                break
            Z[rows] = np.where(np.isnan(settled[rows]), drawn + shifts[rows], settled[rows])
        return encoding.within_ends(self.decoded(Z, kernels))

    def mean_keeping_shifts(self, has_support: Array) -> Array:
        """(M, any), after which putting cells inside the ends leaves each kernel's means where they are.

        Only the columns that `has_support` (d,) marks as real, and that are not mapped, are moved.
        """
        encoding, n_kernels, d = self.encoding, count_kernels(self.params), self.encoding.n_columns
        kernels = np.tile(np.arange(n_kernels), int(np.clip(REFERENCE_CELLS // (n_kernels * d), 8, 4096)))
        Z = self.tame.sample(self.params, kernels, np.random.default_rng(0))
        X, shifts = self.decoded(Z, kernels), np.zeros((n_kernels, Z.shape[1]))
        is_linear = [encoding.findings.get(column, Finding()).is_linear for column in range(d)]
        is_moved = has_support & is_linear & self._crossed(X).any(axis=0)
        for _ in range(SHIFT_STEPS if is_moved.any() else 0):
            excess = self.within_ends(Z, kernels, shifts, np.random.default_rng(1)) - X
            shifts[:, :d] -= is_moved * excess.reshape(-1, n_kernels, d).mean(axis=0)
        return shifts
