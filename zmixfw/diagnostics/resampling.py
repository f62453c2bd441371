"""Intervals for a model's parameters, from refits to resampled rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import attrs
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.utils import check_random_state

from zmixfw.arrays import Array, Arrays, concatenate, take
from zmixfw.compute.rows import Batch, Rows
from zmixfw.compute.threads import hold_blas
from zmixfw.diagnostics.problems import problems_of
from zmixfw.engine import Member, Objective, Point, Problem, run
from zmixfw.estimators.fitted import Fitted
from zmixfw.estimators.progress import progress_bar
from zmixfw.estimators.summary import rounded
from zmixfw.kernels import Product
from zmixfw.part import check_number
from zmixfw.text import aligned
from zmixfw.trainers import Squarem

T = TypeVar("T")
LINES_SHOWN = 30


@attrs.frozen(eq=False)
class Intervals:
    """The result of `bootstrap`. Print it for a table, or index it by a name for the pair (low, high).

    Attributes:
        estimates: "weights" (M, K), and the family's parameters, named as in `model_.params`. They are the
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
                figures = [float(own[place]) for own in (values, *self[name])]
                texts = (rounded(own, figures[2] - figures[1]) for own in figures)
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
        estimates, *found = map(
            concatenate, progress_bar("Refitting", verbose, refits, total=n_resamples + 1)
        )
    draws = {name: np.array([own[name] for own in found]) for name in estimates}
    low, high = (
        {name: np.quantile(own, (1 + sign * level) / 2, axis=0) for name, own in draws.items()}
        for sign in (-1, 1)
    )
    fitted = estimator.fitted_
    notes = ["Parameters are on the scale of the transformed columns."] * fitted.model.kernel.changes_units
    if abs(estimates["weights"] - fitted.model.weights).max() > 0.01:
        notes.append("The model had stopped early. These figures are for it trained to the end.")
    return Intervals(level, estimates, draws, low, high, _labels(fitted), notes)


def _labels(fitted: Fitted) -> dict[str, list[Any]]:
    columns, classes = fitted.schema.columns, fitted.schema.classes.tolist()
    supports = zip(columns.names, fitted.model.kernel.supports(len(columns.names)), strict=True)
    numeric = [name for name, support in supports if support.values != "seen"]
    levels = [f"{columns.names[c]}={level}" for c in sorted(columns.levels) for level in columns.levels[c]]
    # The groups of a product that the user built may have the columns in any order.
    is_built = isinstance(
        kernel := getattr(fitted.model.kernel, "inner", fitted.model.kernel), Product
    ) and any(list(own) != sorted(own) for _, own in kernel.parts)
    named = {**dict.fromkeys(("means", "variances", "covariances"), numeric), "probabilities": levels}
    return {"weights": classes, **({} if is_built else named)}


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
class _Resampled:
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
    return function(Batch(batch.X, batch.labels, counts.astype(float)))
