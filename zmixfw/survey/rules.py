"""The rules that find steps, spikes and sentinels. docs/real-data.md states them in words.

All read a survey's sample, so they do not depend on the order of the rows, or on weights in place of repeats.
"""

from itertools import product
from typing import NamedTuple

import attrs
import numpy as np
from scipy.special import chdtrc

from zmixfw.arrays import Array
from zmixfw.survey.findings import Finding, blanked, is_code
from zmixfw.survey.summary import Survey
from zmixfw.survey.wild import MAX_WILD_SHARE, find_fences, find_strays

REPEATED = 1.999  # two rows, whatever rounding did to their weights
SPIKE_RATIO = 8  # how much commoner than its neighbours a spike is
MIN_SPIKE_ROWS = 8
MAX_SPIKES = 3  # more than this in a column is a habit of rounding
MAX_SPIKES_A_ROW = 3
COMMON = 0.25  # a value with this share of the cells may be what defines a cluster
FEW_LEVELS = 6


class _Tally(NamedTuple):
    """A column's sorted distinct values, with the weight and the number of distinct rows of each."""

    values: Array
    masses: Array
    rows: Array

    @classmethod
    def of(cls, cells: Array, weights: Array) -> "_Tally":
        seen = ~np.isnan(cells)
        values, places, rows = np.unique(cells[seen], return_inverse=True, return_counts=True)
        return cls(values, np.bincount(places, weights[seen], len(values)), rows)

    def only(self, kept: Array) -> "_Tally":
        return _Tally(*(own[kept] for own in self))


def examine(survey: Survey) -> dict[int, Finding]:
    """The findings, by place, for each numeric column that has any."""
    X, weights = survey.X, survey.weights
    numeric = (survey.n_levels == 0) & (survey.low < survey.high)
    tied = (np.diff(np.sort(X, axis=0), axis=0) == 0).any(axis=0) | (weights.max() > REPEATED)
    tallies = {c: _Tally.of(X[:, c], weights) for c in np.flatnonzero(numeric & tied).tolist()}
    # Copies of one whole row are a group or one heavy row, unless there is no other column to tell by.
    is_alone = (survey.low < survey.high).sum() == 1
    eligible = {
        c: (rows > 1) | (values == 0) | (is_alone & (masses > COMMON / 2 * masses.sum()))
        for c, (values, masses, rows) in tallies.items()
    }
    distant = {c: _distant_repeats(tally, eligible[c]) for c, tally in tallies.items()}
    near = {c: _spikes(tally, distant[c], eligible[c]) for c, tally in tallies.items()}
    steps = {c: _step(tally.only(~near[c] & ~distant[c])) for c, tally in tallies.items()}
    # Where most rows hold many spikes, as with pixels or word counts, they are the ends of a scale: their
    # place says much about the other columns. They stay as values, blurred enough to attract no kernel.
    is_sparse = sum(t.masses[near[c]].sum() / t.masses.sum() for c, t in tallies.items()) > MAX_SPIKES_A_ROW

    found = {}
    for column, (values, masses, _) in tallies.items():
        aside = distant[column] | (near[column] & (not is_sparse))
        shares = dict(zip(values[aside].tolist(), (masses[aside] / masses.sum()).tolist(), strict=True))
        sentinels = {
            value: shares.pop(value)
            for value in values[distant[column]].tolist()
            if _is_sentinel(value, shares[value], X[:, column], survey)
        }
        blur = _blur(tallies[column].only(~aside), near[column][~aside]) if is_sparse else 0.0
        found[column] = Finding(max(steps[column], blur), shares, sentinels)
    units = attrs.evolve(survey, findings=found).steps
    for column, fenced in find_fences(survey, blanked(X, found), numeric, units).items():
        found[column] = attrs.evolve(found.get(column, Finding()), **fenced._asdict())
    for column, value in find_strays(survey, np.where(numeric, blanked(X, found), np.nan), units):
        own, share = found.get(column, Finding()), weights[X[:, column] == value].sum() / weights.sum()
        found[column] = attrs.evolve(own, sentinels={**own.sentinels, value: float(share)})
    return {column: finding for column, finding in sorted(found.items()) if finding != Finding()}


def _distant_repeats(tally: _Tally, eligible: Array) -> Array:
    """Repeated values at the ends that lie apart from all the others. A code needs less distance."""
    values, masses, _ = tally
    places, found = np.arange(len(values)), np.zeros(len(values), dtype=bool)
    ends = places[(places < 3) | (places >= len(values) - 3)]
    codes = np.array([is_code(value) for value in values[ends].tolist()], dtype=bool)
    reach, spread = (
        np.where(codes, 0.5, 3 if len(values) > FEW_LEVELS else 1.5),
        np.ptp(values) if len(values) else 0,
    )
    if len(values) < 3 or np.diff(values).max() < spread / 12:
        return found
    for below, above in sorted(product(range(4), repeat=2), key=sum, reverse=True):
        if len(values) - below - above >= max(below + above, 2):
            low, high = values[below], values[-1 - above]
            gaps = np.maximum(low - values[ends], values[ends] - high)
            if (gaps > reach * (high - low))[gaps > 0].all():
                found[ends] = (gaps > 0) & (masses[ends] > REPEATED) & (eligible[ends] | codes)
                break
    return found


def _spikes(tally: _Tally, distant: Array, eligible: Array) -> Array:
    """Values that are far commoner than their neighbours."""
    values, masses, rows = tally
    if len(values) < MIN_SPIKE_ROWS:
        return np.zeros(len(values), dtype=bool)
    padded, shares = np.pad(masses * ~distant, 2), masses / masses.sum()
    neighbours = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
    found = (masses > SPIKE_RATIO * neighbours * (1 - 1e-9)) & (shares > 0.005) & ~distant
    found &= eligible & ((rows >= MIN_SPIKE_ROWS) | (values == 0) | (shares > COMMON / 2))
    return np.asarray(found if found.sum() <= MAX_SPIKES else found & (shares > COMMON))


def _is_sentinel(value: float, share: float, cells: Array, survey: Survey) -> bool:
    """Whether a distant value only stands for "not known", and so says nothing about the class."""
    is_clustering = len(survey.totals) == 2
    if value == 0 or share > (MAX_WILD_SHARE / 2 if not is_code(value) else COMMON if is_clustering else 1):
        return False
    known = (survey.labels >= 0) & ~np.isnan(cells)
    totals, hits = (
        np.bincount(survey.labels[rows], survey.weights[rows], len(survey.totals))
        for rows in (known, known & (cells == value))
    )
    totals, hits = totals[totals > 0], hits[totals > 0]
    if len(totals) < 2 or not 0 < (rate := hits.sum() / totals.sum()) < 1:
        return True
    statistic = ((hits - rate * totals) ** 2 / (rate * (1 - rate) * totals + 0.5)).sum()
    return bool(chdtrc(len(totals) - 1, statistic) > 1e-3)


def _step(tally: _Tally) -> float:
    values, masses, _ = tally
    if len(values) < 2 or masses[masses > REPEATED].sum() < masses.sum() / 5:
        return 0.0
    gaps = np.diff(values)
    commonest = values[np.argsort(-masses.round(6), kind="stable")[:3]]
    usual = float(np.sort(gaps)[(len(gaps) - 1) // 2])
    # A few values off the lattice, such as a mean that filled the gaps, must not hide it.
    for step in np.unique([gaps.min(), usual, *abs(commonest - np.roll(commonest, 1))]):
        for origin in commonest[:2]:
            turns = (values - origin) / step
            on = abs(turns - turns.round()) < 0.01
            if step <= 8 * usual and on.mean() > 0.6 and masses[on].sum() > 0.7 * masses.sum():
                return float(step)
    # Uneven steps, as in logarithms of counts.
    if len(values) > max(tally.rows.sum() / 4, 20) or masses.sum() < 4 * len(values):
        return 0.0
    return float(np.quantile(gaps, 0.5, weights=masses[1:] + masses[:-1], method="inverted_cdf"))


def _blur(tally: _Tally, spikes: Array) -> float:
    """The width of the range about the largest spike in which a fair part of the other values lies."""
    values, masses, _ = tally
    if not spikes.any():
        return 0.0
    spike = (masses * spikes).argmax()
    part = min(masses[spike] / masses[~spikes].sum(), 1) / 2
    distances = abs(values[~spikes] - values[spike])
    return float(np.quantile(distances, part, weights=masses[~spikes], method="inverted_cdf"))
