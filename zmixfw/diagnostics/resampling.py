"""Intervals for a model's parameters, from refits to resampled rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.utils import check_random_state

from zmixfw.arrays import Array, Arrays, concatenate, take
from zmixfw.compute.resampled import Resampled
from zmixfw.compute.threads import hold_blas
from zmixfw.diagnostics.problems import problems_of
from zmixfw.encoding import EncodedModel
from zmixfw.engine import Member, Objective, Point, Problem, run
from zmixfw.estimators.progress import progress_bar
from zmixfw.fitting.fitted import Fitted
from zmixfw.inspection.moments import gaussian_moments
from zmixfw.inspection.summary import rounded
from zmixfw.kernels.gate import SLOPES
from zmixfw.part import check_number
from zmixfw.text import aligned
from zmixfw.trainers import Squarem

LINES_SHOWN = 30


@attrs.frozen(eq=False)
class Intervals:
    """The result of `bootstrap`. Print it, read its `table`, or index it by a name for (low, high).

    Attributes:
        estimates: "weights" (M, K), and the family's parameters, named as in `model_.params`. Gaussians'
            means and spreads are in the columns' units, whatever scale the model works on. They are the
            model's own, after training to the end if it had stopped early, as a default classifier may.
        draws: The same from every refit, with one more axis in front.
        low, high: The ends of the intervals, shaped as the estimates are.
        labels: For each parameter, the name of each of a kernel's entries, by column and level.
        notes: What a reader should know.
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

    @property
    def table(self) -> dict[str, Array]:
        """Columns for a data frame, with a row for each figure.

        They are "parameter", "kernel", "name", "estimate", "standard_error", "low" and "high".
        """
        pieces = [
            {
                "parameter": np.full(values.size, parameter),
                "kernel": np.arange(len(values)).repeat(len(self.labels[parameter])),
                "name": np.tile(self.labels[parameter], len(values)),
                "estimate": values.ravel(),
                "standard_error": self.draws[parameter].std(axis=0, ddof=1).ravel(),
                "low": self.low[parameter].ravel(),
                "high": self.high[parameter].ravel(),
            }
            for parameter, values in self.estimates.items()
        ]
        return dict(concatenate(pieces))

    def __str__(self) -> str:
        rows, table = [["parameter", "estimate", f"{self.level:.0%} interval from", "to"]], self.table
        for parameter in self.estimates:
            places = np.flatnonzero(table["parameter"] == parameter)
            for place in places[:LINES_SHOWN]:
                entry = ", ".join(filter(None, (str(table["kernel"][place]), table["name"][place])))
                figures = [float(table[column][place]) for column in ("estimate", "low", "high")]
                rows.append(
                    [f"{parameter}[{entry}]", *(rounded(x, figures[2] - figures[1]) for x in figures)]
                )
            rows += [[f"{parameter}[…]", "", "", ""]] * (len(places) > LINES_SHOWN)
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
        estimates, *found = (_as_reported(concatenate(parts), fitted.model) for parts in watched)
    draws = {name: np.array([refit[name] for refit in found]) for name in estimates}
    low, high = (
        {name: np.quantile(values, (1 + sign * level) / 2, axis=0) for name, values in draws.items()}
        for sign in (-1, 1)
    )
    notes = []
    gaussian = gaussian_moments(fitted.model, fitted.model.params)
    if _mapped_columns(fitted.model) - set(gaussian[0] if gaussian else ()):
        notes.append("Parameters are on the scale of the transformed columns.")
    if fitted.model.gate:
        notes.append("Slopes are of the log odds against kernel 0. The weights are those of an average row.")
    if abs(estimates["weights"] - fitted.model.weights).max() > 0.01:
        notes.append("The model had stopped early. These figures are for it trained to the end.")
    return Intervals(level, estimates, draws, low, high, _labels(fitted, estimates), notes)


def _as_reported(params: Arrays, model: EncodedModel) -> Arrays:
    """Gaussians in the user's units, and a gate's slopes against those of kernel 0."""
    reported = dict(params)
    if model.gate:
        reported[SLOPES] = params[SLOPES] - params[SLOPES][0]
    if _mapped_columns(model) and (moments := gaussian_moments(model, params)):
        _, reported["means"], covariances = moments
        reported |= (
            {"variances": covariances.diagonal(0, 1, 2)}
            if "variances" in params
            else {"covariances": covariances}
        )
    return reported


def _mapped_columns(model: EncodedModel) -> set[int]:
    return {column for column, finding in model.encoding.findings.items() if not finding.is_linear}


def _labels(fitted: Fitted, estimates: Arrays) -> dict[str, list[str]]:
    model, columns = fitted.model, fitted.schema.columns
    names = [str(name) for name in columns.names]
    levels = columns.shown_levels
    for column, place in model.encoding.spiked.items():
        names.append(names[column])
        levels[place] = [
            *(f"{value:g}" for value in model.encoding.findings[column].spikes),
            "any other value",
        ]
    classes = [str(label) for label in fitted.schema.classes.tolist()] if model.n_classes > 1 else [""]
    by_family = model.kernel.entry_names(estimates, names, [levels.get(c) for c in range(len(names))])
    return {"weights": classes, **by_family}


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
            problem.replace(rows=Resampled(problem.rows, seed), tol=1e-5), Squarem().step, start
        ).state.point
        overlaps = np.where(kinds[:, None] == kinds, original @ shares(point), -np.inf)
        order = linear_sum_assignment(overlaps + 1e-9 * np.eye(len(kinds)), maximize=True)[1]
        yield take({"weights": point.weights / n_members, **point.params}, order)
