"""The rows on which candidates are tried, and their folds."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from zmixfw.arrays import Array
from zmixfw.data.schema import Schema
from zmixfw.data.source import Partition, Source
from zmixfw.part import check_number
from zmixfw.survey import Survey

MAX_TUNING_ROWS = 20_000
CLASS_ROWS = 32  # kept from each class, however rare
MAX_CHANCES = 2**25
ENOUGH_HELD_OUT = 1200
MAX_FOLD_CELLS = 12_000_000  # each fold holds its own copy of the rows


class Part(NamedTuple):
    """Some of the tuning rows, by place, with weights that make up for any that were left out."""

    rows: Array
    weights: Array


class TuningRows(NamedTuple):
    """Numeric rows, their class numbers, and a training and a testing part for each fold."""

    X: Array
    labels: Array
    folds: list[tuple[Part, Part]]


def tuning_rows(source: Source, schema: Schema, whole: Survey, cv: Any, groups: Any, seed: int) -> TuningRows:
    """Splitters and `groups` see all the user's rows, in order. Only then are large folds thinned."""
    rng, is_count = np.random.default_rng(seed), cv is None or isinstance(cv, Integral)
    has_repeats = whole.counts.sum() > 1.5 * schema.weighed.n_rows  # weights that count rows of codes
    if is_count and groups is None and (schema.weighed.n_rows > MAX_TUNING_ROWS or has_repeats):
        folds = _folds_of_sample(whole, cv, rng)
        _check_size(folds, len(schema.classes))
        return TuningRows(whole.X, whole.labels, folds)
    labels, weights = _labels_and_weights(source, schema)
    if groups is not None and (groups := np.asarray(groups)).shape != labels.shape:
        raise ValueError(
            f"X has {len(labels)} rows, so groups must have shape {labels.shape}; got {groups.shape}."
        )
    counted = np.where(weights > 0, labels, -1)
    if is_count:
        pairs = list(_dealt(cv, counted, groups, rng))
        n_folds = len(pairs)
    else:
        splitter, X = check_cv(cv), source.whole_table(len(labels))
        y = schema.classes[labels] if (labels >= 0).all() else labels
        pairs, n_folds = splitter.split(X, y, groups), splitter.get_n_splits(X, y, groups)
    turns, folds = rng.random(len(labels)), []
    for train, test in ((np.arange(len(labels))[own] for own in pair) for pair in pairs):
        train, test = train[weights[train] > 0], test[counted[test] >= 0]
        if len(test) and (counted[train] >= 0).any():
            sizes = (
                MAX_TUNING_ROWS,
                MAX_TUNING_ROWS // min(n_folds, 20) if len(labels) > MAX_TUNING_ROWS else len(test),
            )
            training = _thinned(train, sizes[0], labels, weights, turns)
            folds.append((training, _thinned(test, sizes[1], labels, weights, turns)))
    if not folds:
        raise ValueError("No fold of cv has labelled rows both to train on and to test.")
    _check_size(folds, len(schema.classes))
    used = np.unique(np.concatenate([part.rows for fold in folds for part in fold]))
    X = source.pick(used, lambda part: schema.columns.encode(part.X))
    placed = [[part._replace(rows=used.searchsorted(part.rows)) for part in fold] for fold in folds]
    return TuningRows(X, labels[used], [(train, test) for train, test in placed])


def _check_size(folds: list[tuple[Part, Part]], n_classes: int) -> None:
    if (n_tested := sum(len(test.rows) for _, test in folds)) * n_classes > MAX_CHANCES:
        raise ValueError(
            f"There are {n_classes:,} classes and {n_tested:,} held-out rows. Tuning takes "
            f"at most {MAX_CHANCES:,} pairs. Use MixtureClassifier with a given n_kernels."
        )


def sample_rows(survey: Survey, seed: int) -> TuningRows:
    """As many folds of the survey's sample as it takes to hold enough rows out."""
    folds = _folds_of_sample(survey, None, np.random.default_rng(seed))
    wanted = min(-(-ENOUGH_HELD_OUT // len(folds[0][1].rows)), max(MAX_FOLD_CELLS // survey.X.size, 1))
    return TuningRows(survey.X, survey.labels, folds[:wanted])


def _folds_of_sample(survey: Survey, cv: Any, rng: np.random.Generator) -> list[tuple[Part, Part]]:
    """Copies of a row stay together, but rows that repeat by chance fall in any fold."""
    labels, counts = survey.labels, survey.counts.astype(int)
    pairs = list(_dealt(cv, labels, None, rng))
    tested = np.zeros((len(labels), len(pairs)))
    for fold, (_, test) in enumerate(pairs):
        tested[test, fold] = 1
    repeated = (counts > 1) & (labels >= 0)
    dealt = rng.multinomial(counts[repeated], np.full(len(pairs), 1 / len(pairs)))
    tested[repeated] = dealt / counts[repeated, None]

    def part(shares: Array) -> Part:
        rows = np.flatnonzero(shares)
        return Part(rows, survey.weights[rows] * shares[rows])

    return [(part(1 - shares), part(shares)) for shares in tested.T if shares.any()]


def _labels_and_weights(source: Source, schema: Schema) -> tuple[Array, Array]:
    def read(part: Partition) -> list[tuple[Array, Array]]:
        weights = schema.weights(part.weights)
        weights = np.ones(len(part.y)) if weights is None else weights
        return [(schema.labels(part.y, weights > 0), weights)]

    labels, weights = map(np.concatenate, zip(*source.reduce(read, list.__add__), strict=True))
    return labels, weights


def _dealt(
    cv: Any, labels: Array, groups: Array | None, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Deal rows or groups out in turn within each class. StratifiedKFold would refuse rare classes."""
    units = np.arange(len(labels)) if groups is None else np.unique(groups, return_inverse=True)[1]
    classes = np.full(units.max() + 1, -1)
    np.maximum.at(classes, units, labels)
    known = rng.permutation(np.flatnonzero(classes >= 0))
    if len(known) < 2:
        what = "labelled rows; got 1 sample" if groups is None else "groups with labelled rows"
        raise ValueError(f"Cross-validation needs at least 2 {what}.")
    count = (5 if (labels >= 0).sum() < 1500 else 3) if cv is None else cv
    check_number("cv", count, 2, whole=True)
    known = known[np.argsort(classes[known], kind="stable")]
    for fold in range(min(int(count), len(known))):
        is_tested = np.isin(units, known[fold :: int(count)])
        yield np.flatnonzero(~is_tested), np.flatnonzero(is_tested)


def _thinned(rows: Array, size: int, labels: Array, weights: Array, turns: Array) -> Part:
    """About `size` of the rows, and some of every class. Folds share `turns`, so they overlap."""
    if len(rows) <= size:
        return Part(rows, weights[rows])
    classes = labels[rows] + 1
    chances = np.maximum(size / len(rows), CLASS_ROWS / np.bincount(classes).clip(CLASS_ROWS))[classes]
    kept = turns[rows] < chances
    return Part(rows[kept], (weights[rows] / chances * (size / len(rows)))[kept])
