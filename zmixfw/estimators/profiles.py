"""What each kernel's rows are like, in the user's columns, for any family."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from zmixfw.arrays import Array
from zmixfw.estimators.fitted import Fitted

DRAWS = 2000
DRAWN_CELLS = 2**23


class Profiles(NamedTuple):
    """For m kernels and d columns, with a last row for all the rows together.

    Attributes:
        centres: (m + 1, d), a number's mean, or the share of a level.
        spreads: (m + 1, d), a number's deviation. NaN for a level.
        levels: (m, d), the level that the kernel favours most, or None.
        overall: (m, d), the centre that all the rows have for the same thing.
        apart: (m, d), the gap between those two centres, in overall deviations.
    """

    centres: Array
    spreads: Array
    levels: Array
    overall: Array
    apart: Array


def largest_kernels(fitted: Fitted, count: int) -> Array:
    """The numbers of at most `count` kernels, in order, without the empty ones."""
    sizes = fitted.model.weights @ fitted.model.class_prior
    return np.sort(np.argsort(-sizes, kind="stable")[: min(count, int((sizes > 1e-9).sum()))])


def kernel_rows(fitted: Fitted, kernels: Array, X: Array | None, respectful: bool = True) -> list[Array]:
    """Rows from each kernel: its own draws, or else some of X. The kernel -1 stands for the whole model."""
    model, rng, drawer = fitted.model, np.random.default_rng(0), fitted.predictor.drawer
    size, shares = (
        max(min(DRAWS, DRAWN_CELLS // len(kernels) // len(fitted.seen.low)), 50),
        model.weights @ model.class_prior,
    )
    try:
        sources = (
            np.full(size, j) if j >= 0 else rng.choice(len(shares), size, p=shares / shares.sum())
            for j in kernels
        )
        draws = [model.kernel.sample(model.params, own, rng) for own in sources]
    except NotImplementedError:
        if X is None:
            raise
    else:
        return [drawer.plausible(own) for own in draws] if respectful else draws
    X = X[:: -(-len(X) // (4 * DRAWS))]
    chances = np.column_stack([model.kernel_posterior(X), np.ones(len(X))]) + 1e-12
    X = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
    return [rng.choice(X, size, p=chances[:, j] / chances[:, j].sum()) for j in kernels]


def profiles(fitted: Fitted, kernels: Array, X: Array | None = None) -> Profiles:
    """Raises `NotImplementedError` if the family has no sampler, and there are no rows X to go by."""
    rows, model, columns = kernel_rows(fitted, np.append(kernels, -1), X), fitted.model, fitted.schema.columns
    centres, spreads = (
        np.array([own.mean(axis=0) for own in rows]),
        np.array([own.std(axis=0) for own in rows]),
    )
    resp = np.vstack([np.eye(model.n_kernels)[kernels], model.weights @ model.class_prior])
    if model.kernel.allows_missing and not model.kernel.changes_units:
        with (
            suppress(NotImplementedError),
            np.errstate(all="ignore"),
        ):  # exact means, where the family has them
            exact = model.kernel.impute(model.params, np.full(centres.shape, np.nan), resp)
            centres = np.where(np.isfinite(exact), fitted.predictor.drawer.within_ends(exact), centres)
    overall, levels = np.tile(centres[-1], (len(kernels), 1)), np.full((len(kernels), len(spreads.T)), None)
    scales, own = np.tile(spreads[-1], (len(kernels), 1)), np.arange(len(kernels))
    for column, support in enumerate(model.kernel.supports(len(columns.names))):
        if support.values == "seen":
            values, shares = _level_shares(fitted, column, rows, resp)
            best = ((shares[:-1] - shares[-1]) / np.sqrt(shares[-1] + 0.05) + 1e-3 * shares[:-1]).argmax(
                axis=1
            )
            names: Any = columns.levels.get(column)
            levels[:, column] = [f"{code:g}" if names is None else names[int(code)] for code in values[best]]
            centres[:-1, column], overall[:, column], spreads[:, column] = (
                shares[own, best],
                shares[-1, best],
                np.nan,
            )
            scales[:, column] = np.sqrt(overall[:, column] * abs(1 - overall[:, column]))
    apart = np.divide(
        centres[:-1] - overall, scales, out=np.zeros(scales.shape), where=scales > 1e-9 * abs(overall)
    )
    return Profiles(centres[:-1], spreads[:-1], levels, overall, apart)


def _level_shares(fitted: Fitted, column: int, rows: list[Array], resp: Array) -> tuple[Array, Array]:
    """The levels (L,), and their shares (m + 1, L): exact, if the other cells can be integrated out."""
    values, model = np.unique([own[:, column] for own in rows]), fitted.model
    if not model.kernel.allows_missing:
        return values, np.array([(own[:, column, None] == values).mean(axis=0) for own in rows])
    alone = np.where(np.arange(rows[0].shape[1]) == column, values[:, None], np.nan)
    return values, resp @ np.exp(model.kernel.log_density(model.params, alone)).T
