"""Intervals for a model's parameters, from refits to resampled rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import attrs
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.utils import check_random_state

from zmixfw.arrays import Array, Arrays, concatenate, take
from zmixfw.compute.rows import Batch, Rows
from zmixfw.compute.threads import hold_blas
from zmixfw.diagnostics.problems import problems_of
from zmixfw.encoding import Finding
from zmixfw.encoding.expectations import decoded_moments
from zmixfw.engine import Member, Objective, Point, Problem, run
from zmixfw.estimators.progress import progress_bar
from zmixfw.fitting.fitted import Fitted
from zmixfw.inspection.summary import rounded
from zmixfw.kernels import Kernel, Product
from zmixfw.part import check_number
from zmixfw.text import aligned
from zmixfw.trainers import Squarem

T = TypeVar("T")
LINES_SHOWN = 30


@attrs.frozen(eq=False)
class Intervals:
    """The result of `bootstrap`. Print it for a table, or index it by a name for the pair (low, high).

    Attributes:
        estimates: "weights" (M, K), and the family's parameters, named as in `model_.params`. Gaussians'
            means and spreads are in the columns' units, whatever scale the model works on. They are the
            model's own, after training to the end if it had stopped early, as a default classifier may.
        draws: The same from every refit, with one more axis in front.
        low, high: The ends of the intervals, shaped as the estimates are.
        labels, notes: For printing: the names along each parameter's axes, and what a reader should know.
    """

    level: float
    estimates: Arrays
    draws: Arrays
    low: Arrays
    high: Arrays
    labels: Mapping[str, Sequence[Any]]
    notes: Sequence[str]

    def __getitem__(self, name: str) -> tuple[Array, Array]:
        return self.low[name], self.high[name]

    def __str__(self) -> str:
        rows = [["parameter", "estimate", f"{self.level:.0%} interval from", "to"]]
        for name, values in self.estimates.items():
            labels = self.labels.get(name, ())
            for place in islice(np.ndindex(values.shape), LINES_SHOWN):
                words = [place[0], *(labels[i] if values.shape[1] == len(labels) else i for i in place[1:])]
                figures = [float(figures[place]) for figures in (values, *self[name])]
                texts = (rounded(figure, figures[2] - figures[1]) for figure in figures)
                rows.append([f"{name}[{', '.join(map(str, words))}]", *texts])
            rows += [[f"{name}[…]", "", "", ""]] * (values.size > LINES_SHOWN)
        return "\n".join([aligned(rows), *self.notes])


def bootstrap(
    estimator: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    n_resamples: int = 200,
    level: float = 0.95,
    random_state: Any = None,
    verbose: int = 0,
) -> Intervals:
    """Percentile intervals for the weights and parameters of a fitted estimator, given its training data.

    Each refit starts from the model, and runs to convergence with every row repeated a random number of
    times. Its kernels are then matched to the model's by the rows that they share. The family, the mask and
    the number of kernels stay fixed, so the intervals leave out any doubt about those.

    Example:
        >>> from zmixfw import Mixture
        >>> X = np.random.default_rng(0).normal(np.repeat([0, 9], 200))[:, None]
        >>> low, high = bootstrap(Mixture(2).fit(X), X, n_resamples=50, random_state=0)["means"]
        >>> ((low < [[0], [9]]) & (high > [[0], [9]])).ravel()
        array([ True,  True])
    """
    check_number("n_resamples", n_resamples, 2, whole=True)
    check_number("level", level, 0, 1, above=True)
    seeds = check_random_state(random_state).randint(2**31, size=n_resamples).tolist()
    with hold_blas():
        pairs = problems_of(estimator, X, y, sample_weight)
        refits = zip(*(_refits(problem, member, seeds, len(pairs)) for problem, member in pairs), strict=True)
        fitted, watched = estimator.fitted_, progress_bar("Refitting", verbose, refits, total=n_resamples + 1)
        estimates, *found = (_in_users_units(concatenate(parts), fitted) for parts in watched)
    draws = {name: np.array([refit[name] for refit in found]) for name in estimates}
    low, high = (
        {name: np.quantile(values, (1 + sign * level) / 2, axis=0) for name, values in draws.items()}
        for sign in (-1, 1)
    )
    notes = []
    if _mapped_columns(fitted) and not _are_gaussian(estimates, fitted):
        notes.append("Parameters are on the scale of the transformed columns.")
    if abs(estimates["weights"] - fitted.model.weights).max() > 0.01:
        notes.append("The model had stopped early. These figures are for it trained to the end.")
    return Intervals(level, estimates, draws, low, high, _labels(fitted), notes)


def _mapped_columns(fitted: Fitted) -> list[int]:
    return [column for column, finding in fitted.model.encoding.findings.items() if not finding.is_linear]


def _places(kernel: Kernel, columns: list[int], name: str) -> list[int]:
    """The places, among `columns`, along which the family's parameter of that name runs."""
    if not isinstance(kernel, Product):
        return columns if name in kernel.domains() else []
    found = (_places(family, [columns[c] for c in share], name) for family, share in kernel.parts)
    return list(chain(*found))


def _columns_of(fitted: Fitted, name: str) -> list[int]:
    encoding = fitted.model.encoding
    return _places(fitted.kernel, list(range(encoding.n_columns + len(encoding.spiked))), name)


def _are_gaussian(params: Arrays, fitted: Fitted) -> bool:
    has_spread = "covariances" in params or ("variances" in params and params["variances"].ndim == 2)
    return (
        "means" in params and has_spread and set(_mapped_columns(fitted)) <= set(_columns_of(fitted, "means"))
    )


def _in_users_units(params: Arrays, fitted: Fitted) -> Arrays:
    if not _mapped_columns(fitted) or not _are_gaussian(params, fitted):
        return params
    findings = [fitted.model.encoding.findings.get(c, Finding()) for c in _columns_of(fitted, "means")]
    if "variances" in params:
        means, covariances = decoded_moments(
            findings, params["means"], params["variances"][:, None] * np.eye(len(findings))
        )
        return {**params, "means": means, "variances": covariances.diagonal(0, 1, 2)}
    means, covariances = decoded_moments(findings, params["means"], params["covariances"])
    return {**params, "means": means, "covariances": covariances}


def _labels(fitted: Fitted) -> dict[str, list[Any]]:
    columns, names = fitted.schema.columns, fitted.schema.columns.names
    numeric = [names[column] for column in _columns_of(fitted, "means")]
    levels = [
        f"{names[c]}={level}"
        for c in _columns_of(fitted, "probabilities")
        for level in columns.levels.get(c, ())
    ]
    named = dict.fromkeys(("means", "variances", "covariances"), numeric)
    return {"weights": fitted.schema.classes.tolist(), "probabilities": levels, **named}


def _refits(problem: Problem, member: Member, seeds: list[int], n_members: int) -> Iterator[Arrays]:
    """The values on the rows as they are, and then on each resample."""
    problem = problem.replace(objective=Objective((member.objective or Objective()).assign), max_iter=200)
    survey, kinds = problem.survey, problem.kinds(problem.n_kernels)

    def shares(point: Point) -> Array:
        return problem.model(point).kernel_posterior(survey.X, survey.labels)

    start = run(problem, Squarem().step, member.state.point).state.point
    original = shares(start).T * survey.weights
    yield {"weights": start.weights / n_members, **start.params}
    for seed in seeds:
        point = run(
            problem.replace(rows=_Resampled(problem.rows, seed), tol=1e-5), Squarem().step, start
        ).state.point
        overlaps = np.where(kinds[:, None] == kinds, original @ shares(point), -np.inf)
        order = linear_sum_assignment(overlaps + 1e-9 * np.eye(len(kinds)), maximize=True)[1]
        yield take({"weights": point.weights / n_members, **point.params}, order)


@attrs.frozen(eq=False)
class _Resampled(Rows):
    """Each row's count is a Poisson draw, which needs no view of the other batches."""

    rows: Rows
    seed: int

    def reduce(self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        return self.rows.reduce(partial(_on_resampled, self.seed, function), merge)

    def joined(self) -> Rows:
        return _Resampled(self.rows.joined(), self.seed)


def _on_resampled(seed: int, function: Callable[[Batch], T], batch: Batch) -> T:
    counts = np.random.default_rng([seed, batch.key]).poisson(
        1 if batch.weights is None else batch.weights, len(batch.X)
    )
    return function(Batch(batch.X, batch.labels, counts.astype(float), batch.soft))
