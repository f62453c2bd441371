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

MIN_ROWS = 10  # fewer cannot be held out
MAX_TUNING_ROWS = 20_000
CLASS_ROWS = 32  # kept from each class, however rare
MAX_PROBABILITIES = 2**25
ENOUGH_HELD_OUT = 1200
MAX_FOLD_CELLS = 12_000_000  # each fold holds its own copy of the rows


class Subset(NamedTuple):
    """Some of the tuning rows, by place, with weights that make up for any that were left out."""

    rows: Array
    weights: Array


class Fold(NamedTuple):
    train: Subset
    test: Subset


class Split(NamedTuple):
    """Numeric rows, their class numbers and soft labels, and the folds of those rows."""

    X: Array
    labels: Array
    soft: Array | None
    folds: list[Fold]


def split_rows(source: Source, schema: Schema, whole: Survey, cv: Any, groups: Any, seed: int) -> Split:
    """Splitters and `groups` see all the user's rows, in order. Only then are large folds thinned."""
    rng, is_count = np.random.default_rng(seed), cv is None or isinstance(cv, Integral)
    has_repeats = whole.counts.sum() > 1.5 * schema.weighed.n_rows  # weights that count rows of codes
    if is_count and groups is None and (schema.weighed.n_rows > MAX_TUNING_ROWS or has_repeats):
        folds = _folds_of_sample(whole, cv, rng)
        _check_size(folds, len(schema.classes))
        return Split(whole.X, whole.labels, whole.soft, folds)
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
    priorities, folds = rng.random(len(labels)), []
    for train, test in ((np.arange(len(labels))[rows] for rows in pair) for pair in pairs):
        train, test = train[weights[train] > 0], test[counted[test] >= 0]
        if len(test) and (counted[train] >= 0).any():
            n_tested = MAX_TUNING_ROWS // min(n_folds, 20) if len(labels) > MAX_TUNING_ROWS else len(test)
            training = _thinned(train, MAX_TUNING_ROWS, labels, weights, priorities)
            folds.append(Fold(training, _thinned(test, n_tested, labels, weights, priorities)))
    if not folds:
        raise ValueError("No fold of cv has labelled rows both to train on and to test.")
    _check_size(folds, len(schema.classes))
    used = np.unique(np.concatenate([subset.rows for fold in folds for subset in fold]))
    X = source.pick(used, lambda part: schema.columns.encode(part.X))
    placed = [[subset._replace(rows=used.searchsorted(subset.rows)) for subset in fold] for fold in folds]
    soft = None if whole.soft is None else source.pick(used, lambda part: part.y.values)
    return Split(X, labels[used], soft, list(map(Fold._make, placed)))


def _check_size(folds: list[Fold], n_classes: int) -> None:
    if (n_tested := sum(len(test.rows) for _, test in folds)) * n_classes > MAX_PROBABILITIES:
        raise ValueError(
            f"There are {n_classes:,} classes and {n_tested:,} held-out rows. Tuning takes "
            f"at most {MAX_PROBABILITIES:,} pairs. Use MixtureClassifier with a given n_kernels."
        )


def split_sample(survey: Survey, seed: int) -> Split:
    """As many folds of the survey's sample as it takes to hold enough rows out."""
    folds = _folds_of_sample(survey, None, np.random.default_rng(seed))
    wanted = min(-(-ENOUGH_HELD_OUT // len(folds[0].test.rows)), max(MAX_FOLD_CELLS // survey.X.size, 1))
    return Split(survey.X, survey.labels, survey.soft, folds[:wanted])


def _folds_of_sample(survey: Survey, cv: Any, rng: np.random.Generator) -> list[Fold]:
    """Copies of a row stay together, but rows that repeat by chance fall in any fold."""
    labels, counts = survey.labels, survey.counts.astype(int)
    pairs = list(_dealt(cv, labels, None, rng))
    tested = np.zeros((len(labels), len(pairs)))
    for fold, (_, test) in enumerate(pairs):
        tested[test, fold] = 1
    repeated = (counts > 1) & (labels >= 0)
    dealt = rng.multinomial(counts[repeated], np.full(len(pairs), 1 / len(pairs)))
    tested[repeated] = dealt / counts[repeated, None]

    def subset(shares: Array) -> Subset:
        rows = np.flatnonzero(shares)
        return Subset(rows, survey.weights[rows] * shares[rows])

    return [Fold(subset(1 - shares), subset(shares)) for shares in tested.T if shares.any()]


def _labels_and_weights(source: Source, schema: Schema) -> tuple[Array, Array]:
    def read(part: Partition) -> list[tuple[Array, Array]]:
        weights = schema.weights(part.weights)
        weights = np.ones(len(part.X)) if weights is None else weights
        return [(schema.targets(part, weights)[0], weights)]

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


def _thinned(rows: Array, size: int, labels: Array, weights: Array, priorities: Array) -> Subset:
    """About `size` of the rows, and some of every class. Folds share `priorities`, so they overlap."""
    if len(rows) <= size:
        return Subset(rows, weights[rows])
    classes = labels[rows] + 1
    rates = np.maximum(size / len(rows), CLASS_ROWS / np.bincount(classes).clip(CLASS_ROWS))[classes]
    kept = priorities[rows] < rates
    return Subset(rows[kept], (weights[rows] / rates * (size / len(rows)))[kept])
