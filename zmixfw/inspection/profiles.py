"""What a kernel's or a class's rows are like, in the user's columns, for any family."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array
from zmixfw.fitting.fitted import Fitted

DRAWS = 2000
DRAWN_CELLS = 2**21


class Profiles(NamedTuple):
    """For m groups and d columns.

    Attributes:
        centres: (m, d), a number's mean, or the share of a level.
        spreads: (m, d), a number's deviation. NaN for a level.
        levels: (m, d), the level that the group favours most, or None.
        overall: (m, d), the centre that all the rows have for the same thing.
        apart: (m, d), the gap between those two centres, in overall deviations.
    """

    centres: Array
    spreads: Array
    levels: Array
    overall: Array
    apart: Array


class Groups(NamedTuple):
    """Some kernels, or some classes, of a model.

    Attributes:
        numbers, sizes: (m,), each one's number in the model, and its share of the rows.
        mixes: (m, M), its weights on the kernels.
        classes: (m, K), each class's share of it.
    """

    numbers: Array
    sizes: Array
    mixes: Array
    classes: Array

    @classmethod
    def of_kernels(cls, fitted: Fitted, most: int) -> "Groups":
        model, sizes = fitted.model, fitted.kernel_shares
        kept = _largest(sizes, most)
        return cls(kept, sizes[kept], _indicators(kept, model.n_kernels), model.class_given_kernel[kept])

    @classmethod
    def of_classes(cls, fitted: Fitted, most: int) -> "Groups":
        model = fitted.model
        kept = _largest(model.class_prior, most)
        return cls(kept, model.class_prior[kept], model.weights.T[kept], _indicators(kept, model.n_classes))


def _largest(sizes: Array, most: int) -> Array:
    return np.sort(np.argsort(-sizes, kind="stable")[: min(most, int((sizes > 1e-9).sum()))])


def _indicators(numbers: Array, width: int) -> Array:
    return np.asarray(numbers[:, None] == np.arange(width), dtype=float)


def rows_from(fitted: Fitted, mixes: Array, X: Array | None) -> list[Array]:
    """Rows for each mix (M,) of kernels: draws or, if the family has no sampler, some of X."""
    model, rng = fitted.model.without_wild_cells, np.random.default_rng(0)
    size = max(min(DRAWS, DRAWN_CELLS // len(mixes) // len(fitted.seen.low)), 50)
    kernels = np.hstack([rng.choice(len(mix), size, p=mix / mix.sum()) for mix in mixes])
    try:
        draws = model.kernel.sample(model.params, kernels, rng)
        return np.split(model.decoded(draws, kernels), len(mixes))
    except NotImplementedError:
        if X is None:
            raise
    X = X[:: -(-len(X) // (4 * DRAWS))]
    probabilities = mixes / fitted.kernel_shares.clip(1e-300) @ model.kernel_posterior(X).T + 1e-12
    X = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
    return [rng.choice(X, size, p=shares / shares.sum()) for shares in probabilities]


def profiles(fitted: Fitted, mixes: Array, X: Array | None = None) -> Profiles:
    """Raises `NotImplementedError` if the family has no sampler, and there are no rows X to go by."""
    model, columns = fitted.model, fitted.schema.columns
    resp = np.vstack([mixes, fitted.kernel_shares])
    rows = rows_from(fitted, resp, X)
    centres = np.array([sample.mean(axis=0) for sample in rows])
    spreads = np.array([(sample - sample[0]).std(axis=0) for sample in rows])
    if model.kernel.tags.allows_missing:
        # Exact means, where the family has them.
        with suppress(NotImplementedError), np.errstate(all="ignore"):
            exact = model.expected_cells(np.full(centres.shape, np.nan), resp)
            centres = np.where(np.isfinite(exact), exact, centres)
    group_numbers, levels = np.arange(len(mixes)), np.full(centres[:-1].shape, None)
    overall, scales = np.tile(centres[-1], (len(mixes), 1)), np.tile(spreads[-1], (len(mixes), 1))
    shown_levels = columns.shown_levels
    for column, support in enumerate(model.supports):
        if support.values == "seen":
            values, shares = _level_shares(fitted, column, rows, resp)
            favour = (shares[:-1] - shares[-1]) / np.sqrt(shares[-1] + 0.05) + 1e-3 * shares[:-1]
            best = favour.argmax(axis=1)
            names = shown_levels.get(column)
            levels[:, column] = [f"{code:g}" if names is None else names[int(code)] for code in values[best]]
            centres[:-1, column], overall[:, column] = shares[group_numbers, best], shares[-1, best]
            spreads[:, column] = np.nan
            scales[:, column] = np.sqrt(overall[:, column] * abs(1 - overall[:, column]))
    apart = np.divide(
        centres[:-1] - overall, scales, out=np.zeros(scales.shape), where=scales > 1e-9 * abs(overall)
    )
    return Profiles(centres[:-1], spreads[:-1], levels, overall, apart)


def _level_shares(fitted: Fitted, column: int, rows: list[Array], resp: Array) -> tuple[Array, Array]:
    """The levels (L,), and their shares (m + 1, L): exact, if the other cells can be integrated out."""
    values, model = np.unique([sample[:, column] for sample in rows]), fitted.model
    if not model.kernel.tags.allows_missing:
        return values, np.array([(sample[:, column, None] == values).mean(axis=0) for sample in rows])
    alone = np.where(np.arange(rows[0].shape[1]) == column, values[:, None], np.nan)
    return values, resp @ np.exp(model.kernel.log_density(model.params, model.encoding.encode(alone))).T
