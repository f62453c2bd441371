"""Draws that respect the columns, and how typical a row is among them."""

from collections.abc import Mapping
from functools import cached_property

import attrs
import numpy as np

from zmixfw.arrays import Array, slices
from zmixfw.kernels import Support
from zmixfw.model import MixtureModel
from zmixfw.survey.findings import Finding, blanked
from zmixfw.survey.limits import Limits

REFERENCE_ROWS = 2**14
REFERENCE_CELLS = 2**23
FEWEST_ROWS = 256
SHARED_ROWS = 2**17  # by all the patterns of gaps in one call
TAIL = 16  # rows, beyond which the chances fall off smoothly, so that outliers keep their order


@attrs.frozen(eq=False, slots=False)
class Drawer:
    """Answers for numeric rows (n, d). A column with a support of its own is left to its family."""

    model: MixtureModel
    limits: Limits
    findings: Mapping[int, Finding]

    @cached_property
    def _supports(self) -> list[Support]:
        return self.model.kernel.supports(len(self.limits.whole))

    @cached_property
    def _is_open(self) -> Array:
        return np.array([support == Support() for support in self._supports])

    @cached_property
    def _raw(self) -> Array:
        size = max(min(REFERENCE_ROWS, REFERENCE_CELLS // len(self._supports)), FEWEST_ROWS)
        return self.model.sample(size, random_state=0)[0]

    @cached_property
    def _thresholds(self) -> Array:
        try:
            return self.limits.thresholds(self._raw if self.limits.heaps.any() else np.empty((0, 0)))
        except NotImplementedError:  # without a sampler, a heap takes what lies beyond it
            return np.where(self.limits.heaps > 0, self.limits.ends, [[-np.inf], [np.inf]])

    @cached_property
    def reference(self) -> Array:
        """Rows from the model, the same in every call."""
        return self.plausible(self._raw)

    def plausible(self, draws: Array) -> Array:
        return np.where(self._is_open, self.limits.applied(draws, self._thresholds), draws)

    def within_ends(self, guesses: Array) -> Array:
        return np.where(self._is_open, guesses.clip(*self.limits.ends), guesses)

    def typicality(self, X: Array) -> Array:
        """The share of the model's rows that are less likely, with the same gaps. Ties count half."""
        sentinels = {column: Finding(sentinels=own.sentinels) for column, own in self.findings.items()}
        gaps, found = np.isnan(X := blanked(X, sentinels)), np.empty(len(X))
        scores, keys = self.model.log_density(X), np.packbits(gaps, axis=1)
        _, firsts, patterns, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True, axis=0
        )
        members, pool = (
            np.split(patterns.ravel().argsort(kind="stable"), counts.cumsum()[:-1]),
            self.reference,
        )
        sizes = np.maximum(SHARED_ROWS // len(firsts), FEWEST_ROWS * counts // 8).clip(FEWEST_ROWS, len(pool))
        for some in slices(0, len(firsts), 64):
            # Each pattern starts elsewhere in the pool, so that their errors differ.
            picks = [
                (size * p + np.arange(size)) % len(pool) for p, size in enumerate(sizes[some], some.start)
            ]
            masked = [
                np.where(gaps[row], np.nan, pool[own])
                for row, own in zip(firsts[some], picks, strict=True)
                if gaps[row].any()
            ]
            others = (
                iter(
                    np.split(
                        self.model.log_density(np.vstack(masked)), np.cumsum([len(own) for own in masked])
                    )
                )
                if masked
                else iter(())
            )
            for rows in members[some]:
                found[rows] = _share_below(
                    np.sort(next(others)) if gaps[rows[0]].any() else self._whole_scores, scores[rows]
                )
        return np.where(self._has_new_level(X, scores), 0, found)

    @cached_property
    def _whole_scores(self) -> Array:
        return np.sort(self.model.log_density(self.reference))

    def _has_new_level(self, X: Array, scores: Array) -> Array:
        """A family takes a level that it never saw for a gap, so hiding that cell changes nothing."""
        is_new = np.zeros(len(X), dtype=bool)
        for column in (place for place, support in enumerate(self._supports) if support.values == "seen"):
            rows = np.flatnonzero(~np.isnan(X[:, column]) & ~np.isin(X[:, column], self.reference[:, column]))
            if len(rows):
                hidden = np.where(np.arange(X.shape[1]) == column, np.nan, X[rows])
                is_new[rows] |= np.isclose(self.model.log_density(hidden), scores[rows], rtol=0, atol=1e-9)
        return is_new


def _share_below(ordered: Array, scores: Array) -> Array:
    below = (ordered.searchsorted(scores - 1e-9) + ordered.searchsorted(scores + 1e-9)) / 2
    edge, spread = ordered[TAIL], (ordered[TAIL] - ordered[:TAIL]).mean() + 1e-3
    in_tail = TAIL * (1 + (edge - scores).clip(0) / spread / TAIL) ** -TAIL
    return np.where(scores < edge - 1e-9, in_tail, below) / len(ordered)
