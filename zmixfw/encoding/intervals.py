"""A kernel's probability of the interval that a value stands for.

Where a kernel is several steps wide, that is about its density at the value times the width. For a flag, or
at a column's end, it is not. So each kernel's margin is taken as a rounded Gaussian, whose variance before
rounding follows from Sheppard's correction. Scores and draws both come from that.
"""

from collections.abc import Callable

import attrs
import numpy as np
from scipy.special import log_ndtr

from zmixfw.arrays import Array
from zmixfw.encoding.finding import Finding
from zmixfw.encoding.table import Encoding

REACH = 4  # deviations, beyond which a margin may be far from Gaussian, and holds little


@attrs.frozen(eq=False)
class Margins:
    """Each kernel's means and deviations (M, any) in Z.

    `log_density` gives the kernels' log-densities (n, M) for rows with gaps, if their tails are heavy. The
    margins' true densities then take the place of the Gaussians'.
    """

    encoding: Encoding
    means: Array
    deviations: Array
    log_density: Callable[[Array], Array] | None = None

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
            values, places = np.unique(finding.placed(X[:, column]), return_inverse=True)
            total += self._corrections(column, finding, values).take(places, axis=1)
        return total

    def _corrections(self, column: int, finding: Finding, values: Array) -> Array:
        means, deviations = self.means[:, column, None], self.deviations[:, column, None]
        unrounded, ends = self._unrounded_deviations(column)[:, None], self.encoding.ends[:, column]
        centres, widths = finding.mapped(values), finding.mapped_widths(values)
        near = means.clip(centres - REACH * deviations, centres + REACH * deviations)
        log_densities = -(((centres - near) / deviations) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * deviations)
        if self.log_density is not None:
            alone = np.where(np.arange(self.means.shape[1]) == column, centres[:, None], np.nan)
            nearness = (REACH - abs(centres - means) / deviations).clip(0, 1)
            nearness *= (2 * widths / deviations - 1).clip(0, 1)  # a wide kernel needs no correction
            log_densities += np.nan_to_num(nearness * (self.log_density(alone).T - log_densities))
        corrections = _log_mass((_edges(finding, values, ends) - near) / unrounded) - log_densities
        # An interval that holds a point mass has no other rows, so the rest share its probability.
        spikes = np.array([value for value in finding.spikes if ends[0] < value < ends[1]])
        taken = np.exp(_log_mass((_edges(finding, spikes, ends) - means) / unrounded)).sum(
            axis=1, keepdims=True
        )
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
