"""What one numeric column holds, and how its cells are encoded and decoded."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.encoding import maps

WIDEST_GAP = 3  # times its neighbours. A wider one is empty space, and no part of an interval


class Heap(NamedTuple):
    """The interval that a heaped value stands for. Its centre lies beyond the value if that is censored."""

    centre: float
    width: float


@attrs.frozen(slots=False)
class Finding:
    """What was found in one numeric column. Print it for words.

    Attributes:
        step, origin: Its values are `origin` plus a multiple of `step`, unless that is 0.
        is_discrete: Whether its values repeat. Each then stands for the interval about it.
        values: Its repeated values, if they are few or unevenly spaced. Intervals then run between midpoints.
        is_categorical: Whether those values are levels, with no order.
        spikes: Point masses, with their shares of the cells. Each kernel has its own probability of each.
        heaps: Values that stand for an interval wider than the others', such as a detection limit.
        tolerance: How far a cell may lie from a spike, a heap or a level, and still be it.
        knots: The monotone map through which kernels see the column, or None.
        fences: A cell below the first or above the second may be wild, and the likelihood weighs that.
        wild: The share of the training cells that lie there.

    Example:
        >>> print(Finding(step=1.0, is_discrete=True, spikes={-9999.0: 0.02}))
        steps of 1; a point mass at -9999 in 2% of cells
    """

    step: float = 0.0
    origin: float = 0.0
    is_discrete: bool = False
    values: tuple[float, ...] = ()
    is_categorical: bool = False
    spikes: Mapping[float, float] = attrs.field(factory=dict)
    heaps: Mapping[float, Heap] = attrs.field(factory=dict)
    tolerance: float = 0.0
    knots: Any = attrs.field(default=None, eq=attrs.cmp_using(eq=np.array_equal), repr=False)
    fences: tuple[float, float] = (-math.inf, math.inf)
    wild: float = 0.0

    @property
    def is_notable(self) -> bool:
        """Whether there is more to say than that the column is rounded or mapped."""
        return bool(self.spikes or self.heaps or self.wild)

    @property
    def changes_cells(self) -> bool:
        return bool(self.spikes or self.heaps or self.is_categorical or self.knots is not None)

    @property
    def has_effect(self) -> bool:
        return bool(self.step or self.is_discrete or self.changes_cells)

    @property
    def is_linear(self) -> bool:
        """Whether the mean of its encoded cells is that of the cells themselves."""
        return self.knots is None and all(heap.centre == value for value, heap in self.heaps.items())

    def __str__(self) -> str:
        notes = []
        if self.is_categorical:
            notes.append(f"{len(self.values)} values, taken as categories")
        elif self.is_discrete:
            notes.append(
                f"{len(self.values)} repeated values" if self.values[2:] else f"steps of {self.step:.4g}"
            )
        notes += [f"a point mass at {value:.10g} in {_cells(share)}" for value, share in self.spikes.items()]
        for value, (centre, width) in self.heaps.items():
            interval = f"an interval {width:.2g} wide" if centre == value else "any value beyond it"
            notes.append(f"{value:.10g} stands for {interval}")
        if self.wild:
            sides = zip(("below", "above"), self.fences, strict=True)
            beyond = " or ".join(f"{side} {fence:.4g}" for side, fence in sides if math.isfinite(fence))
            notes.append(f"values {beyond}, in {_cells(self.wild)}, may be wild")
        return "; ".join(notes) or "nothing unusual"

    def is_at(self, cells: Array, value: Any) -> Array:
        return np.asarray(abs(cells - value) <= self.tolerance)

    def mapped(self, cells: Array) -> Array:
        return cells if self.knots is None else maps.mapped(self.knots, cells)

    def unmapped(self, cells: Array) -> Array:
        return cells if self.knots is None else maps.mapped(self.knots[::-1], cells)

    def outcomes(self, cells: Array) -> Array:
        """The number of each cell's spike, the number after those for any other value, and NaN for a gap."""
        outcomes = np.where(np.isnan(cells), np.nan, len(self.spikes))
        for number, value in enumerate(self.spikes):
            outcomes[self.is_at(cells, value)] = number
        return outcomes

    def substituted(self, cells: Array) -> Array:
        """The cells before the map: NaN for a spike, its interval's centre for a heap, and exact levels."""
        if self.is_categorical:
            return np.where(self.is_at(cells, nearest := self.nearest(cells)), nearest, cells)
        substituted = np.array(cells, dtype=float)
        for value, heap in self.heaps.items():
            substituted[self.is_at(cells, value)] = heap.centre
        for value in self.spikes:
            substituted[self.is_at(cells, value)] = np.nan
        return substituted

    def nearest(self, cells: Array) -> Array:
        """The nearest value that the column can hold."""
        if not self.values:
            return self.on_lattice(cells)
        values, reach = np.array(self.values), self._widths[[0, -1]] / 2
        nearest = values[((values[1:] + values[:-1]) / 2).searchsorted(cells)]
        is_among = (cells >= values[0] - reach[0]) & (cells <= values[-1] + reach[1])
        return np.where(is_among, nearest, self.on_lattice(cells))

    def on_lattice(self, cells: Array) -> Array:
        if not self.step:
            return cells
        multiples = self.step * ((cells - self.origin) / self.step).round()
        return np.asarray((self.origin + multiples).round(9 - int(np.log10(self.step))))  # 0.1 × 3 is not 0.3

    @cached_property
    def _widths(self) -> Array:
        return interval_widths(np.array(self.values))

    def widths(self, substituted: Array) -> Array:
        """The width of the interval that each substituted cell stands for, or 0."""
        if self.values:
            widths = np.interp(substituted, self.values, self._widths)
        else:
            widths = np.full(substituted.shape, self.step * self.is_discrete)
        for heap in self.heaps.values():
            widths[substituted == heap.centre] = heap.width
        return np.asarray(widths)

    def mapped_widths(self, substituted: Array) -> Array:
        half = self.widths(substituted) / 2
        return (
            2 * half
            if self.knots is None
            else self.mapped(substituted + half) - self.mapped(substituted - half)
        )

    def log_jacobian(self, substituted: Array) -> Array:
        """What turns a kernel's log-density at an encoded cell into that of the cell, and 0 for NaN.

        A listed or heaped value has a probability. Any other has a density in the column's units.
        """
        factors = np.ones(len(substituted)) if self.knots is None else maps.slopes(self.knots, substituted)
        if self.heaps or (self.is_discrete and not self.is_categorical):
            widths = self.mapped_widths(substituted)
            is_heap = np.isin(substituted, [heap.centre for heap in self.heaps.values()])
            units = np.where(is_heap | bool(self.values), 1, self.step or 1)
            factors = np.where(widths > 0, widths / units, factors)
        return np.where(np.isnan(substituted), 0, np.log(factors))

    def decoded(self, cells: Array, to_values: bool = True) -> Array:
        """Encoded draws in the column's units. Without `to_values`, they are not rounded."""
        cells = self.unmapped(cells)
        decoded = np.array(self.nearest(cells) if to_values else cells)
        for value in self.spikes if to_values else ():  # a point mass has a probability of its own
            decoded += np.where(decoded == value, np.sign(cells - value) * self.step, 0)
        for value, (centre, width) in self.heaps.items():
            if centre != value:
                decoded[(cells - value) * (centre - value) > 0] = value
            elif to_values:
                decoded[abs(cells - value) < width / 2] = value
        return decoded


def interval_widths(values: Array) -> Array:
    """For at least two sorted values, the distance from midpoint to midpoint."""
    gaps = np.diff(values)
    gaps[1:-1] = np.minimum(gaps[1:-1], WIDEST_GAP * np.maximum(gaps[:-2], gaps[2:]))
    return np.asarray((np.append(gaps[0], gaps) + np.append(gaps, gaps[-1])) / 2)


def _cells(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}% of cells"
