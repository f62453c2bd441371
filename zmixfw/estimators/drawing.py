"""Draws that respect the columns, and how typical a row is among them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, slices
from zmixfw.kernels import Support
from zmixfw.model import MixtureModel
from zmixfw.survey.findings import Finding, blanked
from zmixfw.survey.limits import LEVELS, Limits

REFERENCE_ROWS = 2**14
REFERENCE_CELLS = 2**23
CELLS_AT_ONCE = 2**20
FEW_DRAWS = 16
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
    def _raw(self) -> tuple[Array, Array]:
        """The model's own draws, the same in every call, and their kernels."""
        size = max(min(REFERENCE_ROWS, REFERENCE_CELLS // len(self._supports)), FEWEST_ROWS)
        return self.model.sample(size, random_state=0)[::2]

    def _without_spikes(self, draws: Array) -> Array:
        return blanked(draws, {column: Finding(spikes=own.spikes) for column, own in self.findings.items()})

    @cached_property
    def misshapen(self) -> dict[int, Array]:
        """The model's quantiles, in the columns whose shape it has wrong."""
        if not self.limits.quantiles:
            return {}
        try:
            plain = self._without_spikes(self._raw[0])
        except NotImplementedError:
            return {}
        spills = self.limits.is_beyond(plain).sum(axis=0) > SPILL * np.isfinite(plain).sum(axis=0)
        return {c: np.nanquantile(plain[:, c], LEVELS) for c in self.limits.quantiles if spills[c]}

    @cached_property
    def _kernel_moments(self) -> Array:
        """(2, M, d), rough means and deviations."""
        model, rng = self.model, np.random.default_rng(0)
        size = max(min(REFERENCE_ROWS, REFERENCE_CELLS // len(self._supports)) // model.n_kernels, FEW_DRAWS)
        draws = model.kernel.sample(model.params, np.tile(np.arange(model.n_kernels), size), rng)
        return _moments(draws.reshape(size, model.n_kernels, -1))

    def sampled(self, draws: Array, kernels: Array) -> Array:
        """Rows (n, d) from the given kernels, made plausible."""
        return self._plausible(draws, self._kernel_moments[:, kernels] if self.misshapen else None)

    def draw_missing(self, X: Array, labels: Array | None, n_draws: int, rng: Any) -> Array:
        """(n_draws, n, d), plausible where X is missing."""
        count = max(n_draws, FEW_DRAWS) if np.isnan(X[:, list(self.misshapen)]).any() else n_draws
        draws = np.empty((count, *X.shape))
        for some in slices(0, count, max(CELLS_AT_ONCE // X.size, 1)):
            copies = len(draws[some])
            tiled = np.tile(X, (copies, 1)), None if labels is None else np.tile(labels, copies)
            draws[some] = self.model.draw_missing(*tiled, rng).reshape(-1, *X.shape)
        moments, draws = _moments(draws), draws[:n_draws]
        for some in slices(0, n_draws, max(CELLS_AT_ONCE // X.size, 1)):
            rows = self._plausible(np.vstack(list(draws[some])), np.tile(moments, (len(draws[some]), 1)))
            draws[some] = rows.reshape(-1, *X.shape)
        return draws

    def _plausible(self, draws: Array, moments: Any) -> Array:
        """Spikes stay as they are. `moments` (2, n, d) describe what each cell was drawn from."""
        cells = self._without_spikes(draws)
        for c, quantiles in self.misshapen.items():
            cells[:, c] = self.limits.reshaped(c, cells[:, c], quantiles, *moments[:, :, c])
        return np.where(self._is_open & ~np.isnan(cells), self.limits.applied(cells), draws)

    @cached_property
    def _reference(self) -> Array:
        """The rows to compare with. Plausible ones are more like real rows, unless that broke their links."""
        # A transform's density jumps at a heap, so its raw draws cannot stand for rows that lie there.
        choices = [self.sampled(*self._raw)] + [self._raw[0]] * (not self.model.kernel.changes_units)
        return max(choices, key=lambda rows: float(np.quantile(self.model.log_density(rows), 0.25)))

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
        holed, pool = np.flatnonzero(gaps.any(axis=1)), self._reference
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
        return np.sort(self.model.log_density(self._reference))

    def _has_new_level(self, X: Array, scores: Array) -> Array:
        """A family takes a level that it never saw for a gap, so hiding that cell changes nothing."""
        is_new = np.zeros(len(X), dtype=bool)
        for column in (place for place, support in enumerate(self._supports) if support.values == "seen"):
            levels = np.unique(self._raw[0][:, column])
            rows = np.flatnonzero(~np.isnan(X[:, column]) & ~np.isin(X[:, column], levels))
            if len(rows) and len(levels) <= max(self.n_rows / 3, 20):  # with more, new levels are usual
                hidden = np.where(np.arange(X.shape[1]) == column, np.nan, X[rows])
                is_new[rows] |= np.isclose(self.model.log_density(hidden), scores[rows], rtol=0, atol=1e-9)
        return is_new


def _moments(draws: Array) -> Array:
    return np.array([draws.mean(axis=0), draws.std(axis=0)])


def _share_below(ordered: Array, scores: Array) -> Array:
    below = (ordered.searchsorted(scores - 1e-9) + ordered.searchsorted(scores + 1e-9)) / 2
    edge, spread = ordered[TAIL], (ordered[TAIL] - ordered[:TAIL]).mean() + 1e-3
    in_tail = TAIL * (1 + (edge - scores).clip(0) / spread / TAIL) ** -TAIL
    return np.where(scores < edge - 1e-9, in_tail, below) / len(ordered)
