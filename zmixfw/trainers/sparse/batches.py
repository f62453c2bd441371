"""The labelled rows in small random batches, from a share of them that fits in memory at a time."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from zmixfw.arrays import Array, is_labelled, slices
from zmixfw.kernels.splines import Splines
from zmixfw.mixing import likelihoods
from zmixfw.survey import Survey
from zmixfw.survey.sketch import share_of_rows

BATCH_ROWS = 256
HELD_CELLS = 2**21
MAX_READS = 64  # each reads all the rows, so with no limit the cost would grow as their square


class Minibatch(NamedTuple):
    """`terms` (n, L) and their transpose are sparse. `gaps` (n, d) marks missing cells, if there are any.

    `labels` (K, n) are 0 and 1, or soft.
    """

    terms: Any
    transposed: Any
    gaps: Array | None
    labels: Array
    weights: Array


def minibatches(
    survey: Survey, splines: Splines, n_steps: int, rng: np.random.Generator
) -> Iterator[Minibatch]:
    """So many batches. They depend neither on the order of the rows nor on how those are partitioned."""
    n_shares = math.ceil(survey.totals.sum() / survey.copies * len(survey.names) / HELD_CELLS)
    has_all_rows = survey.weights.sum() > 0.999 * survey.totals.sum()
    n_reads = 1 if has_all_rows or n_shares == 1 else min(2 * n_shares, MAX_READS)
    for read, steps in enumerate(slices(0, n_steps, math.ceil(n_steps / n_reads))):
        rows = survey if has_all_rows else share_of_rows(survey.rows, read % n_shares, n_shares)
        labels = rows.soft if rows.soft is not None and rows.soft.size else rows.labels
        batches = _batches(splines, rows.X, likelihoods(labels, len(survey.totals) - 1), rows.weights, rng)
        yield from islice(_shuffled_again_and_again(batches, rng), steps.stop - steps.start)


def _batches(
    splines: Splines, X: Array, labels: Array, weights: Array, rng: np.random.Generator
) -> list[Minibatch]:
    order = rng.permutation(np.flatnonzero(is_labelled(labels)))
    cuts = slices(0, len(order), BATCH_ROWS)
    weights = (weights * len(cuts) / (weights[order].sum() or 1)).astype(np.float32)
    columns, batches = [spline.column for spline in splines.columns], []
    for rows in (order[cut] for cut in cuts):
        terms = splines.terms(X[rows]).astype(np.float32)
        gaps = np.isnan(X[rows][:, columns])
        by_class = np.ascontiguousarray(labels[rows].T, dtype=np.float32)
        batches.append(Minibatch(terms, terms.T, gaps if gaps.any() else None, by_class, weights[rows]))
    return batches


def _shuffled_again_and_again(batches: list[Minibatch], rng: np.random.Generator) -> Iterator[Minibatch]:
    while batches:
        yield from (batches[place] for place in rng.permutation(len(batches)))
