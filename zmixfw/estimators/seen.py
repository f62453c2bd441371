"""What a fitted model remembers of its training rows."""

from collections.abc import Mapping
from functools import cached_property
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from zmixfw.arrays import Array, ranges_of
from zmixfw.kernels import Kernel
from zmixfw.survey import Finding, Survey
from zmixfw.survey.findings import blanked, without_absurd_cells
from zmixfw.survey.limits import Limits

_limits = WeakKeyDictionary[Survey, Limits]()  # a search fits dozens of models to each survey


@attrs.frozen(eq=False, slots=False)
class Seen:
    """What training saw of the rows.

    Attributes:
        totals: (K + 1,), the weight of each class, then that of the unlabelled rows.
        low, high: (d,), each column's range.
        plain_range: (2, d), the same without cells that were set aside. NaN where the family screens nothing.
        findings: By place, what was allowed for in each column.
        limits: What draws and filled cells must respect.
    """

    totals: Array
    low: Array
    high: Array
    plain_range: Array
    findings: Mapping[int, Finding]
    limits: Limits

    @classmethod
    def of(cls, survey: Survey, family: Kernel) -> "Seen":
        screened = family.screens(survey)
        findings = {column: finding for column, finding in survey.findings.items() if screened[column]}
        plain = blanked(np.vstack([survey.low, survey.high, survey.X]), findings)
        limits = _limits.get(survey) or _limits.setdefault(survey, Limits.of(survey))
        return cls(survey.totals, survey.low, survey.high, _range(plain, screened), findings, limits)

    def widened(self, batch: Survey, ordinary: Array) -> "Seen":
        """After one more batch, whose survey has the ranges of all rows. `ordinary` are its plain rows."""
        plain = blanked(ordinary, self.findings)
        plain_range = _range(np.vstack([self.plain_range, plain]), ~np.isnan(self.plain_range[0]))
        limits = self.limits.widened(np.vstack([np.full(len(self.low), np.nan), plain]))
        return Seen(self.totals + batch.totals, batch.low, batch.high, plain_range, self.findings, limits)

    @cached_property
    def _ordinary(self) -> Array:
        """The range (2, d) within which a cell is taken as it is."""
        low, high = np.where(np.isnan(self.plain_range), [[-np.inf], [np.inf]], self.plain_range)
        span = np.where(high > low, high - low, 0)
        return np.where(self.low == self.high, self.low, [low - span, high + span])

    def telling(self, X: Array) -> Array:
        """New rows without what should decide nothing: absurd cells, and columns that were constant."""
        if not ((self._ordinary[0] > X) | (self._ordinary[1] < X) | (X != X)).any():
            return X
        X = np.where(constant, self.low, X) if (constant := self.low == self.high).any() else X
        spiky = {column: finding for column, finding in self.findings.items() if finding.spikes}
        plain = blanked(X, spiky) if spiky else X
        sensible = without_absurd_cells(plain, self.plain_range)
        return X if sensible is plain else np.where(np.isnan(sensible) & ~np.isnan(plain), np.nan, X)


def _range(X: Array, wanted: Array) -> Array:
    return np.where(wanted, ranges_of(X), np.nan)
