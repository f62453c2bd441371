"""How many clusters: criteria for each count, and a bootstrap test against the count before."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from zmixfw.arrays import Array
from zmixfw.compute.rows import MemoryRows, cut
from zmixfw.compute.threads import hold_blas
from zmixfw.data.opening import rows_in_memory
from zmixfw.data.schema import check_weights
from zmixfw.estimators.mixture import Mixture
from zmixfw.estimators.progress import progress_bar
from zmixfw.fitting.fitted import Fitted
from zmixfw.part import check_number
from zmixfw.selection.request import Request, select


def compare_counts(
    estimator: Mixture,
    X: Any,
    counts: Sequence[int],
    sample_weight: Any = None,
    *,
    n_resamples: int = 99,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: int | str = "slow",
) -> dict[str, Array]:
    """Fit a `Mixture` with each number of clusters, and test each against the one before.

    The test is McLachlan's parametric bootstrap: it draws tables from the smaller model, with the gaps and
    the covariates of X, and fits both counts to each.

    Args:
        estimator: Gives the family and the other options. It is left as it is.
        X: (n, d), in memory.
        counts: The numbers of clusters, rising.
        sample_weight: (n,), whole numbers of rows. Default: 1.
        n_resamples: The tables for each test. The least p-value is 1 / (n_resamples + 1). 0 skips the tests.
        n_jobs: Processes, as in scikit-learn. The result does not depend on them. Default: 1.
        random_state: Default: the estimator's.
        verbose: As in `MixtureClassifier`. Default: a progress bar after two seconds.

    Returns:
        Columns for a data frame: "n_kernels", "log_likelihood", "n_parameters", "aic", "bic", "icl",
        "entropy" (1 if every row's cluster is certain), "smallest_share", "converged", "statistic" (twice the
        gain in log-likelihood), "p_value" and the fitted "estimator". The first row's test is NaN.

    Example:
        >>> X = np.random.default_rng(0).normal(np.repeat([0, 6], 50))[:, None]
        >>> compare_counts(Mixture(kernel="tied", random_state=0), X, [1, 2], n_resamples=9)["p_value"]
        array([nan, 0.1])
    """
    if not isinstance(estimator, Mixture):
        raise TypeError(f"compare_counts needs a Mixture, not a {type(estimator).__name__}.")
    if np.ndim(counts) != 1 or not len(counts) or (np.diff(counts) <= 0).any():
        raise ValueError(f"counts must be a rising list, such as [1, 2, 3]; got {counts!r}.")
    if isinstance(estimator.kernel, list | tuple):
        raise ValueError("The counts must be compared in one family, so kernel cannot be a list.")
    check_number("n_resamples", n_resamples, 0, whole=True)
    if (weights := check_weights(sample_weight)) is not None and (weights % 1).any():
        raise ValueError("The test draws rows, so sample_weight must hold whole numbers.")
    rng = check_random_state(estimator.random_state if random_state is None else random_state)
    seeded = clone(estimator).set_params(random_state=rng.randint(2**31))
    fits = [clone(seeded).set_params(n_kernels=count).fit(X, sample_weight=weights) for count in counts]
    rows = rows_in_memory(fits[0].fitted_.schema, X)
    rows = rows if weights is None else rows.repeat(weights.astype(int), axis=0)
    lines = [_figures(fit, X, weights, rows) for fit in fits]
    table = {name: np.array([line[name] for line in lines]) for name in lines[0]}
    statistics = 2 * np.diff(table["log_likelihood"])

    tasks = [
        delayed(_statistic)(smaller.fitted_, [smaller.options(), larger.options()], rows, seed)
        for smaller, larger in pairwise(fits)
        for seed in rng.randint(2**31, size=n_resamples).tolist()
    ]
    results = Parallel(n_jobs, return_as="generator")(tasks)
    drawn = np.reshape(
        list(progress_bar("Resampling", verbose, results, total=len(tasks))), (len(fits) - 1, n_resamples)
    )
    p_values = (1 + (drawn >= statistics[:, None]).sum(axis=1)) / (1 + n_resamples)
    return {
        **table,
        "statistic": np.append(np.nan, statistics),
        "p_value": np.append(np.nan, p_values * (1 if n_resamples else np.nan)),
        "estimator": np.fromiter(fits, dtype=object),
    }


def _figures(fit: Mixture, X: Any, weights: Array | None, rows: Array) -> dict[str, Any]:
    posterior, count = fit.model_.kernel_posterior(rows), fit.n_kernels_
    return {
        "n_kernels": count,
        "log_likelihood": fit.score(X, sample_weight=weights) * len(rows),
        "n_parameters": fit.n_parameters_,
        **{name: getattr(fit, name)(X, sample_weight=weights) for name in ("aic", "bic", "icl")},
        "entropy": 1 - entr(posterior).sum() / (len(rows) * np.log(max(count, 2))),
        "smallest_share": posterior.mean(axis=0).min(),
        "converged": fit.converged_,
    }


def _statistic(null: Fitted, requests: list[Request], rows: Array, seed: int) -> float:
    """For one table that is drawn from the `null` model."""
    model, log_likelihoods = null.model, []
    with hold_blas():
        if any(is_given := [support.values == "given" for support in model.supports]):
            drawn = model.draw_missing(np.where(is_given, rows, np.nan), random_state=seed)
        else:
            drawn = model.sample(len(rows), random_state=seed)[0]
        drawn[np.isnan(rows)] = np.nan
        survey = null.schema.survey(MemoryRows(cut(drawn, np.zeros(len(rows), dtype=int), None)))
        for request in requests:
            fitted = select(request.replace(seed=seed), null.schema, survey)
            log_likelihoods.append(fitted.model.log_density(drawn).sum())
    return float(2 * (log_likelihoods[1] - log_likelihoods[0]))
