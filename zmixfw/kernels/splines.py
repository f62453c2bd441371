"""Columns whose log-densities are linear between knots. Categories are the case with nothing in between."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import attrs
import numpy as np
from scipy.sparse import csr_array

from zmixfw.arrays import Array, Arrays

SCALING_STEPS = 12


class Spline(NamedTuple):
    """One column's knots, and the measure that its density is relative to.

    Attributes:
        column: Its place in X.
        knots: (L,), increasing. Beyond the ends, a kernel's log-density stays as it is there.
        atoms: (L,), the measure at each knot. At an end, that includes whatever lies beyond.
        pieces: (L,), the measure between each knot and the next, spread evenly. The last is 0.
        is_ordered: Whether neighbouring knots are likely to be alike.

    Example:
        >>> Spline.of_levels(0, np.array([1.0, 2.0]), is_ordered=False).atoms
        array([1., 1.])
    """

    column: int
    knots: Array
    atoms: Array
    pieces: Array
    is_ordered: bool

    @classmethod
    def of_levels(cls, column: int, levels: Array, is_ordered: bool) -> "Spline":
        return cls(column, levels, np.ones(len(levels)), np.zeros(len(levels)), is_ordered)


class Masses(NamedTuple):
    """Each kernel's probability (M, L) of each knot and of the piece after it, and its normalisers (M, d).

    `rises` (M, L) is by how much the log-density rises over each piece.
    """

    atoms: Array
    pieces: Array
    rises: Array
    log_normalisers: Array

    @property
    def positions(self) -> Array:
        """(M, L), how far along each piece its mean lies, from 0 to 1."""
        sizes = np.maximum(abs(self.rises), 1e-4)
        return np.asarray(0.5 + np.sign(self.rises) * (-1 / np.expm1(-sizes) - 1 / sizes - 0.5))

    @property
    def expected_terms(self) -> Array:
        """(M, L), the expectation of `Splines.terms` under each kernel."""
        carried = self.pieces * self.positions
        expected = self.atoms + self.pieces - carried
        expected[:, 1:] += carried[:, :-1]
        return np.asarray(expected)


@attrs.frozen(eq=False, slots=False)
class Splines:
    """Several columns' splines. Arrays of length L have all their knots side by side.

    Example:
        >>> ramp = Spline(0, np.array([0.0, 2.0]), np.zeros(2), np.array([2.0, 0.0]), is_ordered=True)
        >>> Splines([ramp]).terms(np.array([[0.5], [np.nan]])).toarray()
        array([[0.75, 0.25],
               [0.  , 0.  ]])
    """

    columns: Sequence[Spline]

    @cached_property
    def sizes(self) -> Array:
        return np.array([len(spline.knots) for spline in self.columns], dtype=int)

    @cached_property
    def firsts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def spans(self) -> list[slice]:
        return list(map(slice, self.firsts, self.sizes.cumsum()))

    @cached_property
    def _measures(self) -> tuple[Array, Array]:
        atoms = np.concatenate([spline.atoms for spline in self.columns])
        return atoms, np.concatenate([spline.pieces for spline in self.columns])

    def by_column(self, values: Array) -> Array:
        """Sums (M, d) of values (M, L)."""
        return np.asarray(np.add.reduceat(values, self.firsts, axis=1))

    def by_knot(self, values: Array) -> Array:
        """Values (M, d), repeated to (M, L)."""
        return values.repeat(self.sizes, axis=1)

    def terms(self, X: Array) -> Any:
        """A sparse matrix (n, L) that shares each cell between the two knots about it. A gap has none."""
        places = np.empty((len(X), len(self.columns)))
        for place, (spline, first) in enumerate(zip(self.columns, self.firsts, strict=True)):
            cells = X[:, spline.column]
            between = np.interp(cells, spline.knots, np.arange(len(spline.knots)))
            places[:, place] = np.where(np.isnan(cells), np.nan, first + between)
        is_observed = ~np.isnan(places)
        shares, lower = np.modf(places[is_observed])
        knots = np.column_stack([lower, lower + (shares > 0)]).astype(np.int32).ravel()
        starts = 2 * np.append(0, is_observed.sum(axis=1).cumsum()).astype(np.int32)
        entries = np.column_stack([1 - shares, shares]).ravel()
        terms = csr_array((entries, knots, starts), (len(X), self.sizes.sum()))
        terms.eliminate_zeros()
        return terms

    def smoothed_counts(self, X: Array, weights: Array) -> Array:
        """(1, L): the rows' weight at each knot, plus one row spread evenly over each column's knots."""
        return np.asarray(self.terms(X).T @ weights + self.by_knot(1 / self.sizes[None]))

    def masses(self, logits: Array) -> Masses:
        """For log-densities at the knots (M, L) that need not be normalised."""
        atoms, pieces = self._measures
        peaks = np.maximum.reduceat(logits, self.firsts, axis=1)
        heights = np.exp(logits - self.by_knot(peaks))
        rises = np.zeros_like(logits)
        rises[:, :-1] = np.diff(logits)
        higher = np.array(heights)
        higher[:, :-1] = np.maximum(heights[:, :-1], heights[:, 1:])
        sizes = np.maximum(abs(rises), 1e-12)
        atoms, pieces = atoms * heights, pieces * higher * -np.expm1(-sizes) / sizes
        totals = self.by_column(atoms + pieces)
        scales = self.by_knot(1 / totals)
        return Masses(atoms * scales, pieces * scales, rises, peaks + np.log(totals))

    def normalised(self, logits: Array) -> Array:
        return np.asarray(logits - self.by_knot(self.masses(logits).log_normalisers))

    def fitted(self, counts: Array, logits: Array | None = None) -> Array:
        """Normalised log-densities (M, L) whose expected terms approach the shares of `counts` (M, L).

        Each step of iterative scaling raises the likelihood (Darroch and Ratcliff, 1972).
        """
        shares = counts / self.by_knot(self.by_column(counts))
        logits = np.zeros(counts.shape) if logits is None else logits
        for _ in range(SCALING_STEPS):
            logits = logits + np.log(shares / self.masses(logits).expected_terms.clip(1e-300))
        return self.normalised(logits)


class LogLinear(NamedTuple):
    """A family as splines. `params` turns normalised log-densities at the knots (M, L) into parameters.

    Example:
        >>> coin = Splines([Spline.of_levels(0, np.array([0.0, 1.0]), is_ordered=False)])
        >>> form = LogLinear(coin, lambda logs: {"heads": np.exp(logs[:, 1])})
    """

    splines: Splines
    params: Callable[[Array], Arrays]


NO_SPLINES = LogLinear(Splines([]), lambda _: {})  # for a family whose kernels are all alike
