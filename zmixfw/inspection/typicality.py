"""How typical a row is among a model's own draws."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import attrs
import numpy as np

from zmixfw.arrays import Array, normalise, slices
from zmixfw.encoding import EncodedModel
from zmixfw.fitting.predictor import Predictor

REFERENCE_ROWS = 2**14
REFERENCE_CELLS = 2**23
FEWEST_ROWS = 256
SHARED_ROWS = 2**17  # by all the patterns of gaps in one call
TAIL = 16  # rows, beyond which the probabilities fall off smoothly, so that outliers keep their order


def typicality(predictor: Predictor, knots: Array | None, X: Array) -> Array:
    """(n,), for numeric rows. `knots` calibrate it, if a search held rows out for that."""
    return _reference(predictor.model).typicality(predictor.checked(X), knots)


@lru_cache(maxsize=1)  # rows are often asked about one at a time
def _reference(model: EncodedModel) -> "Reference":
    return Reference.of(model)


def typical_part(model: EncodedModel) -> EncodedModel:
    """The model without its wild cells and its background, which are the atypical rows."""
    model = model.without_wild_cells
    is_placed = model.kernel.roles(model.n_kernels)[:, None] >= 0
    return model.of(model, model.encoding, weights=normalise(model.weights * is_placed, 0, model.weights))


@attrs.frozen(eq=False, slots=False)
class Reference:
    """The typical part of a model, and draws from it."""

    model: EncodedModel
    rows: Array

    @classmethod
    def of(cls, model: EncodedModel, most_rows: int = REFERENCE_ROWS) -> "Reference":
        model.check_can_draw()
        model = typical_part(model)
        size = int(np.clip(REFERENCE_CELLS // model.encoding.n_columns, FEWEST_ROWS, most_rows))
        rng, encoding = np.random.default_rng(0), model.encoding
        kernels = rng.choice(model.n_kernels, size, p=model.weights @ model.class_prior)
        drawn = model.decoded(model.kernel.sample(model.params, kernels, rng), kernels)
        # The density runs on beyond an end at which no rows lie, so the draws must too.
        return cls(model, np.where(encoding.is_attained.any(axis=0), encoding.within_ends(drawn), drawn))

    def shares_below(self, X: Array, scores: Array) -> Array:
        """For each row, the share of the draws that score less, with the same gaps. Ties count half."""
        found = np.empty(len(X))
        for rows, others in self._comparisons(np.isnan(X)):
            found[rows] = _share_below(others, scores[rows])
        return found

    def typicality(self, X: Array, knots: Array | None) -> Array:
        found, encoding = self.shares_below(X, self.model.log_density(X)), self.model.encoding
        found = found if knots is None else np.interp(found, *knots)
        # No training row lay beyond an end, whatever the density is there.
        found[encoding.is_beyond(X).any(axis=1)] /= encoding.n_rows + 1
        return np.where(self._has_new_level(X), 0, found)

    def _comparisons(self, gaps: Array) -> Iterator[tuple[Array, Array]]:
        """For each pattern of gaps: its rows, and the sorted scores of reference rows with those gaps."""
        if len(whole := np.flatnonzero(~gaps.any(axis=1))):
            yield whole, self._whole_scores
        holed, pool = np.flatnonzero(gaps.any(axis=1)), self.rows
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
        return np.sort(self.model.log_density(self.rows))

    def _has_new_level(self, X: Array) -> Array:
        """A family takes a level that it never saw for a gap, so hiding that cell changes nothing."""
        model, Z = self.model, self.model.encoding.encode(X)
        is_new = np.zeros(len(X), dtype=bool)
        for column, support in enumerate(model.supports):
            is_rare = ~np.isnan(X[:, column]) & ~np.isin(X[:, column], self.rows[:, column])
            if support.values == "seen" and len(rows := np.flatnonzero(is_rare)):
                hidden = np.where(np.arange(Z.shape[1]) == column, np.nan, Z[rows])
                shown, hidden = (model.kernel.log_density(model.params, cells) for cells in (Z[rows], hidden))
                is_new[rows] |= np.isclose(shown, hidden, rtol=0, atol=1e-9).all(axis=1)
        return is_new


def _share_below(ordered: Array, scores: Array) -> Array:
    below = (ordered.searchsorted(scores - 1e-9) + ordered.searchsorted(scores + 1e-9)) / 2
    edge, spread = ordered[TAIL], (ordered[TAIL] - ordered[:TAIL]).mean() + 1e-3
    in_tail = TAIL * (1 + (edge - scores).clip(0) / spread / TAIL) ** -TAIL
    return np.where(scores < edge - 1e-9, in_tail, below) / len(ordered)
