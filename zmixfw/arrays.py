"""Named arrays whose first axis runs over kernels: the form of all parameters and statistics."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]
Index: TypeAlias = slice | Array


def count_kernels(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def take(arrays: Arrays, kernels: Index) -> Arrays:
    return {name: values[kernels] for name, values in arrays.items()}


def concatenate(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def add(left: Arrays, right: Arrays) -> Arrays:
    """Add by name. A name on one side only counts as zero on the other."""
    return {**left, **right, **{name: left[name] + right[name] for name in left if name in right}}


def per_kernel(factors: Array, like: Array) -> Array:
    """Shape one value for each kernel so that it broadcasts against `like`."""
    return factors.reshape(-1, *[1] * (like.ndim - 1))


def choose(mask: Array, chosen: Arrays, others: Arrays) -> Arrays:
    """Take each kernel from `chosen` where `mask` holds, and from `others` elsewhere."""
    return {name: np.where(per_kernel(mask, old), chosen[name], old) for name, old in others.items()}


def is_labelled(labels: Array) -> Array:
    """(n,), for class numbers (n,) with -1 for none, or for soft labels (n, K), which may be all equal."""
    return np.asarray(labels >= 0 if labels.ndim == 1 else labels.min(axis=1) < labels.max(axis=1))


def normalise(counts: Array, axis: int, empty: Array) -> Array:
    """Scale `counts` to sum to 1 along `axis`. A line with no counts is taken from `empty`."""
    totals = counts.sum(axis, keepdims=True)
    shares: Array = np.divide(counts, totals, out=np.array(empty, dtype=float), where=totals > 0)
    return shares


def log(values: Array) -> Array:
    """The logarithm, with log 0 = -inf and no warning."""
    with np.errstate(divide="ignore"):
        logs: Array = np.log(values)
    return logs


def slices(start: int, stop: int, size: int) -> list[slice]:
    """Cut a range into nearly equal slices of at most `size`."""
    count = -(-(stop - start) // size)
    cuts = [start + (stop - start) * i // max(count, 1) for i in range(count + 1)]
    return list(map(slice, cuts, cuts[1:]))


def distinct(values: Array) -> Array:
    """Each different entry along the first axis, once. `np.unique` takes seconds where entries are large."""
    return values[list({entry.tobytes(): place for place, entry in enumerate(values + 0.0)}.values())]


def ranges_of(X: Array) -> Array:
    """Each column's least and greatest cell, (2, d). NaN only where it has none."""
    return np.array([np.fmin.reduce(X), np.fmax.reduce(X)])


def typical_spread(values: Array) -> float:
    """About the interquartile range of sorted distinct values, if clusters and far values were closed up."""
    gaps = np.sort(np.diff(values))
    return float(gaps[(len(gaps) - 1) // 2] * len(values) / 2)
