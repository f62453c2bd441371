"""Draws that respect the columns, and how typical a row is among them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import attrs
import numpy as np

from zmixfw.arrays import Array, slices
from zmixfw.kernels import Support
from zmixfw.model import MixtureModel
from zmixfw.survey.findings import Finding, blanked
from zmixfw.survey.limits import LEVELS, Limits

REFERENCE_ROWS = 2**14
REFERENCE_CELLS = 2**23
FEWEST_ROWS = 256
SHARED_ROWS = 2**17  # by all the patterns of gaps in one call
SPILL = 0.005  # with more of its draws beyond a column's ends, a model has that column's shape wrong
TAIL = 16  # rows, beyond which the chances fall off smoothly, so that outliers keep their order


@attrs.frozen(eq=False, slots=False)
class Drawer:
    """Answers for numeric rows (n, d). A column with a support of its own is left to its family."""

    model: MixtureModel
    limits: Limits
    findings: Mapping[int, Finding]
    n_rows: float

    @cached_property
    def _supports(self) -> list[Support]:
        return self.model.kernel.supports(self.limits.ends.shape[1])

    @cached_property
    def _is_open(self) -> Array:
        return np.array([support == Support() for support in self._supports])

    @cached_property
    def _raw(self) -> Array:
        size = max(min(REFERENCE_ROWS, REFERENCE_CELLS // len(self._supports)), FEWEST_ROWS)
        return self.model.sample(size, random_state=0)[0]

    @cached_property
    def _spread(self) -> dict[int, Array]:
        """The model's quantiles, in the columns whose shape it has wrong."""
        if not self.limits.quantiles:
            return {}
        try:
            plain = blanked(self._raw, {c: Finding(spikes=own.spikes) for c, own in self.findings.items()})
        except NotImplementedError:
            return {}
        spills = self.limits.is_beyond(plain).sum(axis=0) > SPILL * np.isfinite(plain).sum(axis=0)
        return {c: np.nanquantile(plain[:, c], LEVELS) for c in self.limits.quantiles if spills[c]}

    @cached_property
    def reference(self) -> Array:
        """Rows from the model, the same in every call."""
        return self.plausible(self._raw)

    def plausible(self, draws: Array) -> Array:
        return np.where(self._is_open, self.limits.applied(draws, self.findings, self._spread), draws)

    def within_ends(self, guesses: Array) -> Array:
        return np.where(self._is_open, guesses.clip(*self.limits.ends), guesses)

    def typicality(self, X: Array) -> Array:
        """The share of the model's rows that are less likely, with the same gaps. Ties count half."""
        X = blanked(X, {column: Finding(sentinels=own.sentinels) for column, own in self.findings.items()})
        scores, found = self.model.log_density(X), np.empty(len(X))
        for rows, others in self._comparisons(np.isnan(X)):
            found[rows] = _share_below(others, scores[rows])
        # No training row lay beyond an end, whatever the density is there.
        found[(self.limits.is_beyond(X) & self._is_open).any(axis=1)] /= self.n_rows + 1
        return np.where(self._has_new_level(X, scores), 0, found)

    def _comparisons(self, gaps: Array) -> Iterator[tuple[Array, Array]]:
        """For each pattern of gaps: its rows, and the sorted scores of reference rows with those gaps."""
        if len(whole := np.flatnonzero(~gaps.any(axis=1))):
            yield whole, self._whole_scores
        holed, pool = np.flatnonzero(gaps.any(axis=1)), self.reference
        patterns = np.unique(np.packbits(gaps[holed], axis=1), return_inverse=True, axis=0)[1].ravel()
        counts = np.bincount(patterns)
        members = np.split(holed[patterns.argsort(kind="stable")], counts.cumsum()[:-1])
        sizes = np.maximum(SHARED_ROWS // max(len(counts), 1), 32 * counts).clip(FEWEST_ROWS, len(pool))
        # Each pattern starts elsewhere in the pool, so that their errors differ.
        starts = sizes.cumsum()
        for some in slices(0, len(counts), 64):
            masked = [
                np.where(gaps[rows[0]], np.nan, pool[(start + np.arange(size)) % len(pool)])
                for rows, start, size in zip(members[some], starts[some], sizes[some], strict=True)
            ]
            scores = np.split(self.model.log_density(np.vstack(masked)), sizes[some].cumsum()[:-1])
            yield from zip(members[some], map(np.sort, scores), strict=True)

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
