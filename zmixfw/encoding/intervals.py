"""A kernel's probability of the interval that a value stands for.

Where a kernel is several steps wide, that is about its density at the value times the width. For a flag, or
at a column's end, it is not. So each kernel's margin is taken as a rounded Gaussian, whose variance before
rounding follows from Sheppard's correction. Scores and draws both come from that. Where a margin has another
shape, its draws give the probabilities.
"""

from collections.abc import Callable
from functools import cached_property

import attrs
import numpy as np
from scipy.special import log_ndtr

from zmixfw.arrays import Array
from zmixfw.encoding.finding import Finding
from zmixfw.encoding.table import Encoding

NOT_GAUSSIAN = 20  # Jarque and Bera's statistic, which is about 2 for a Gaussian
FEW_DRAWS = 10
REACH = 4  # deviations, beyond which a margin may be far from Gaussian, and holds little


@attrs.frozen(eq=False, slots=False)
class Margins:
    """Each kernel's means and deviations (M, any) in Z.

    Attributes:
        draws: (any, M, any), from which those were found.
        log_density: Gives the kernels' log-densities (n, M), if it takes rows with gaps.
    """

    encoding: Encoding
    draws: Array
    log_density: Callable[[Array], Array] | None

    @cached_property
    def means(self) -> Array:
        return np.asarray(self.draws.mean(axis=0))

    @cached_property
    def deviations(self) -> Array:
        return np.asarray(self.draws.std(axis=0) + 1e-300)

    @cached_property
    def _other_shapes(self) -> dict[int, Array]:
        """For each column whose margins are not Gaussian, the sorted draws (M, any) before rounding."""
        columns = list(self.encoding.discrete)
        scores = (self.draws[..., columns] - self.means[:, columns]) / self.deviations[:, columns]
        squares = scores**2
        skews, kurtoses = (squares * scores).mean(axis=0), (squares**2).mean(axis=0)
        jarque_bera = len(scores) / 6 * (skews**2 + (kurtoses - 3) ** 2 / 4).mean(axis=0)
        return {
            column: np.sort(
                self.means[:, column] + scores[..., place] * self._unrounded_deviations(column), 0
            ).T
            for place, column in enumerate(columns)
            if jarque_bera[place] > NOT_GAUSSIAN
        }

    def _unrounded_deviations(self, column: int) -> Array:
        finding, variances = self.encoding.discrete[column], self.deviations[:, column] ** 2
        widths = finding.mapped_widths(finding.unmapped(self.means[:, column]))
        return np.asarray(np.sqrt(np.maximum(variances - widths**2 / 12, variances / 6)))

    def unrounded(self, Z: Array, kernels: Array) -> Array:
        """Draws from the given kernels, without the variance that rounding them will add again."""
        Z = np.array(Z)
        for column in self.encoding.discrete:
            factors = self._unrounded_deviations(column) / self.deviations[:, column]
            means = self.means[kernels, column]
            Z[:, column] = means + (Z[:, column] - means) * factors[kernels]
        return Z

    def log_corrections(self, X: Array) -> Array:
        """(M, n): the log of each row's probability over its density times its widths."""
        total = np.zeros((len(self.means), len(X)))
        for column, finding in self.encoding.discrete.items():
            values, places = np.unique(finding.substituted(X[:, column]), return_inverse=True)
            total += self._corrections(column, finding, values).take(places, axis=1)
        return total

    def _corrections(self, column: int, finding: Finding, values: Array) -> Array:
        means, deviations = self.means[:, column, None], self.deviations[:, column, None]
        unrounded, ends = self._unrounded_deviations(column)[:, None], self.encoding.ends[:, column]
        centres, widths = finding.mapped(values), finding.mapped_widths(values)
        near = means.clip(centres - REACH * deviations, centres + REACH * deviations)
        log_densities = -(((centres - near) / deviations) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * deviations)
        corrections = _log_mass((_edges(finding, values, ends) - near) / unrounded) - log_densities
        # An interval that holds a point mass has no other rows, so the rest share its probability.
        spikes = np.array([value for value in finding.spikes if ends[0] < value < ends[1]])
        taken = np.exp(_log_mass((_edges(finding, spikes, ends) - means) / unrounded)).sum(
            axis=1, keepdims=True
        )
        if self.log_density is not None and column in self._other_shapes:
            # Where an interval is wide for a kernel, or has no end, the share of its draws there decides.
            edges, draws = _edges(finding, values, ends)[:, 0], self._other_shapes[column]
            counts = np.array([np.diff(ordered.searchsorted(edges), axis=0)[0] for ordered in draws])
            alone = np.where(np.arange(self.means.shape[1]) == column, centres[:, None], np.nan)
            by_draws = np.log(counts.clip(1) / draws.shape[1]) - self.log_density(alone).T
            trust = (counts / FEW_DRAWS).clip(max=1) * (4 * (edges[1] - edges[0]) / deviations - 1).clip(0, 1)
            corrections += np.nan_to_num(trust * (by_draws - corrections))
        corrections -= np.log(widths) + np.log1p(-taken.clip(max=0.9))
        return np.where((widths > 0) & ~np.isnan(values), corrections, 0)


def _edges(finding: Finding, values: Array, ends: Array) -> Array:
    """(2, 1, n), the ends in Z of the values' intervals. One at a column's end reaches to infinity."""
    half = finding.widths(values) / 2
    edges = np.array([values - half, values + half])
    if listed := np.array(finding.values).size:
        known = np.array(finding.values)
        midpoints = (known[1:] + known[:-1]) / 2
        places = midpoints.searchsorted(values)
        is_listed = finding.is_at(values, known[places])
        edges[0] = np.where(is_listed & (places > 0), midpoints[(places - 1).clip(0)], edges[0])
        edges[1] = np.where(
            is_listed & (places < listed - 1), midpoints[places.clip(max=listed - 2)], edges[1]
        )
    edges, step = finding.mapped(edges), finding.step * finding.is_discrete
    for side, sign in enumerate((-1, 1)):
        edges[side, finding.is_at(values, ends[side])] = sign * np.inf
        for value, heap in finding.heaps.items():
            if sign * (heap.centre - value) > 0:
                edges[side, values == heap.centre] = sign * np.inf
                edges[1 - side, values == heap.centre] = finding.mapped(np.array(value - sign * step / 2))
    return edges[:, None]


def _log_mass(edges: Array) -> Array:
    """The log of a standard normal's probability between two edges, accurate in either tail."""
    low, high = np.where(edges[0] > 0, -edges[::-1], edges)
    return np.asarray(log_ndtr(high) + np.log(-np.expm1(log_ndtr(low) - log_ndtr(high))))
