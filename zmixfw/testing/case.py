"""One generated example, and an objective for it that shares no code with the engine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import attrs
import numpy as np
from scipy.special import logsumexp, softmax

from zmixfw.arrays import Array, Arrays, log, normalise, take
from zmixfw.constraints import Constraint
from zmixfw.domains import Chart
from zmixfw.engine import Fit, Objective, Point, Problem, Run
from zmixfw.engine.state import Journal
from zmixfw.kernels import Kernel, Support
from zmixfw.kernels.ascent import Ascent
from zmixfw.kernels.gate import SLOPES
from zmixfw.kernels.shortcuts import solver_for
from zmixfw.model import MixtureModel
from zmixfw.part import Part
from zmixfw.testing.censoring import Censoring
from zmixfw.testing.integrals import Integral, integrate
from zmixfw.testing.strategies import LabelledData
from zmixfw.trainers import Squarem, Trainer

MAX_SLOPE = 1e-3  # for each row
MAX_GAIN = 1e-7


class CannotJudge(Exception):
    """The example, or the part, gives a property nothing to go by."""


def judge_if(holds: Any, reason: str) -> None:
    if not holds:
        raise CannotJudge(reason)


def require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def require_close(found: Arrays, expected: Arrays, what: str, tolerance: float = 1e-6) -> None:
    for name, values in expected.items():
        actual, size = np.asarray(found[name]), abs(values[np.isfinite(values)]).max(initial=1)
        same = actual.shape == values.shape and np.allclose(
            actual, values, tolerance, tolerance + 1e-3 * tolerance * size
        )
        require(same, f"{what}: {name!r} is {actual.ravel()[:4]}, not {values.ravel()[:4]}")


class Expectation(NamedTuple):
    """The objective at a point, the responsibilities (n, M), and the expected rows (M, K)."""

    objective: float
    resp: Array
    counts: Array
    labelled_counts: Array


@attrs.frozen(eq=False, slots=False)
class Case:
    """The part under test, with parts of the other two kinds, data and a start.

    `has_ordinary_restriction` says whether the family's `update` keeps a constraint on any ordinary example.
    """

    part: Part = attrs.field(repr=False)
    situation: str
    constraint: Constraint
    trainer: Trainer
    data: LabelledData
    start: MixtureModel
    classes: Array = attrs.field(repr=False)
    has_ordinary_restriction: bool = attrs.field(default=False, repr=False)

    @property
    def may_restrict(self) -> bool:
        """A bound that shows only at an extreme scale is a fault, and no constraint."""
        return self.part.kind == "kernel" and (self.situation != "large" or self.has_ordinary_restriction)

    @property
    def kernel(self) -> Kernel:
        return self.start.kernel

    @property
    def solver(self) -> Kernel:
        return solver_for(self.kernel, ())

    @cached_property
    def restricts(self) -> bool:
        """Whether the family's `update` is seen to keep a constraint on these rows."""
        return self.part.kind == "kernel" and self.problem().kernel_step.family_restricts

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.data.seed)

    @property
    def resp(self) -> Array:
        """(n, M): each kernel has most of one cluster."""
        n_kernels = self.start.n_kernels
        return np.asarray(
            0.85 * np.eye(n_kernels)[self.data.clusters]
            + 0.15 * self.rng.dirichlet(np.ones(n_kernels), len(self.data.X))
        )

    @property
    def chosen(self) -> int:
        """The kernel whose density is examined."""
        return (self.start.n_kernels - 1 - self.data.seed) % self.start.n_kernels

    def problem(self, weights: Array | None = None, **settings: Any) -> Problem:
        survey = self.data.survey(weights)
        if self.situation == "sampled":  # as in large data, the survey holds only some of the rows
            survey = attrs.evolve(survey.sample(slice(None, None, 2)), rows=survey.rows, totals=survey.totals)
        problem = Problem(
            rows=survey.rows,
            survey=survey,
            kernel=self.kernel,
            constraint=self.constraint,
            n_kernels=self.start.n_kernels,
            classes=self.classes,
            class_prior=self.start.class_prior,
            **{
                "journal": Journal(lambda *_: None),
                "init": self.start,
                "max_iter": 6,
                "tol": 0.0,
                **settings,
            },
        )
        return self.trainer.prepared(problem)

    def fit(self, weights: Array | None = None, **settings: Any) -> Fit:
        return self.trainer.fit(self.problem(weights, **settings))

    @cached_property
    def long_fit(self) -> Fit:
        return self.fit(max_iter=25)

    def runs(self, fit: Fit) -> list[tuple[Problem, Run]]:
        return [(run.problem or self.problem(), run) for run in fit.runs]

    def known_runs(self, fit: Fit) -> list[tuple[Problem, Run]]:
        """Those whose objective the kit can work out for itself."""
        runs = [
            (run_problem, run)
            for run_problem, run in self.runs(fit)
            if run_problem.raises_likelihood and type(run_problem.objective) is Objective
        ]
        judge_if(runs, "the trainer raises an objective of its own")
        return runs

    @cached_property
    def _optima(self) -> list[tuple[Problem, Point]]:
        # Extrapolation reaches the optimum sooner, but its safeguard could hide an update that falls.
        trainer = self.trainer if self.trainer is self.part else Squarem()
        runs = self.known_runs(
            trainer.fit(self.problem(max_iter=300 if trainer is self.part else 120, tol=1e-9))
        )
        return [
            (run_problem, run.state.point)
            for run_problem, run in runs
            if run.converged and run_problem.is_monotone
        ]

    def optima(self) -> list[tuple[Problem, Point]]:
        """Where each run of a fit converged."""
        judge_if(
            any(run_problem.is_monotone for run_problem, _ in self.known_runs(self.long_fit)),
            "the trainer is not monotone",
        )
        judge_if(
            self.solver.tags.update_is_safe or self.situation != "large", "a search may stall at this scale"
        )
        judge_if(self._optima, "no fit converged")
        return self._optima

    def expectation(self, problem: Problem, point: Point) -> Expectation:
        X, y, n_classes = self.data.X, self.data.y, len(self.classes)
        weights = np.tile(point.weights, (len(X), 1, 1))
        if gate := self.kernel.gate():
            weights = softmax(log(weights) + (gate.terms(X) @ point.params[SLOPES].T)[..., None], axis=1)
        by_label = point.r * (y[:, None, None] == np.arange(n_classes))
        joint = weights * np.where(y[:, None, None] < 0, self.start.class_prior, by_label)
        resp = self.kernel.log_density(point.params, X) + log(joint.sum(axis=2))
        if is_soft(problem):
            terms, resp = logsumexp(resp, axis=1), softmax(resp, axis=1)
        else:
            terms, resp = problem.objective.assign(log_joint := np.ascontiguousarray(resp.T)), log_joint.T
        priors = self.kernel.log_prior(point.params).sum() - problem.penalty(point.params)
        priors += problem.constraint.log_prior(point.weights, point.r)
        shares = resp[..., None] * normalise(joint, 2, np.zeros_like(joint))
        return Expectation(float(terms.sum() + priors), resp, shares.sum(axis=0), shares[y >= 0].sum(axis=0))

    def q(self, params: Arrays, resp: Array) -> Array:
        """Each kernel's term of Q, plus its log prior, (M,)."""
        densities = np.where(resp > 0, self.kernel.log_density(params, self.data.X), 0)
        return np.asarray((resp * densities).sum(axis=0) + self.kernel.log_prior(params))

    @contextmanager
    def sparing_the_search(self) -> Iterator[None]:
        """A family with no update is trained by the engine's search, and is not to blame if that stalls."""
        try:
            yield
        except AssertionError:
            is_searched = self.part.kind == "kernel" and isinstance(self.solver, Ascent)
            judge_if(not is_searched, "the numerical search stalls, as at a kink or at a parameter's limit")
            raise

    def density(self, j: int, params: Arrays | None = None) -> Callable[[Array], Array]:
        """The log-density of one kernel."""
        one = take(params or self.start.params, np.array([j]))
        return lambda X: self.kernel.log_density(one, X)[:, 0]

    def integral(self, j: int, supports: list[Support], given: Array | None = None) -> Integral:
        X = self.data.X
        given = np.where(np.isnan(X), np.nanmedian(X, axis=0), X) if given is None else given
        given = self.censoring.observed(given) if self.censoring else given
        return integrate(self.density(j), supports, X, X[self.data.clusters == j], given)

    @cached_property
    def censoring(self) -> Censoring | None:
        """The column of events: as the family declares it, or else one that its density bears out."""
        X, supports = self.data.X, self.kernel.supports(self.data.X.shape[1])
        for column in (column for column, support in enumerate(supports) if support.values == "event"):
            return Censoring(column, column - 1, 1)
        near, density = X[self.data.clusters == self.chosen], self.density(self.chosen)
        found = (
            each
            for each in Censoring.candidates(supports, X)
            if not each.mismatch(density, supports, X, near)
        )
        return next(found, None)

    @cached_property
    def measure(self) -> tuple[list[Support], Integral]:
        """The supports that the chosen kernel's density is for, and its integral over them.

        If it does not integrate to 1 as declared, the rows may show a narrower support on which it does.
        """
        declared, found = self.kernel.supports(self.data.X.shape[1]), []
        declared = self.censoring.given(declared) if self.censoring else declared
        for supports in (declared, *_narrower(declared, self.data.X)):
            with suppress(ValueError):  # a density may refuse points that are off its true support
                found.append((supports, self.integral(self.chosen, supports)))
                if found[-1][1].is_one:
                    return found[-1]
        for supports in filter(self.is_conditional, _with_covariates(declared)):
            if (integral := self.integral(self.chosen, supports)).is_one:
                return supports, integral
        found = found or [(declared, self.integral(self.chosen, declared))]
        return min(found, key=lambda pair: (not pair[1].is_reliable, abs(pair[1].log_total)))

    @property
    def atoms(self) -> Array:
        """(d,): real columns with repeated values. Numerical integrals cannot see a point mass or a step."""
        repeats = (np.diff(np.sort(self.data.X, axis=0), axis=0) == 0).any(axis=0)
        return np.asarray(
            repeats & [support.values == "real" and not support.binds_rows for support in self.measure[0]]
        )

    def is_conditional(self, supports: list[Support]) -> bool:
        """Whether the density depends on each of the columns that are given."""
        X, density = self.data.X, self.density(self.chosen)
        swapped = (
            np.where(np.arange(len(supports)) == column, X[::-1], X)
            for column, support in enumerate(supports)
            if support.values == "given"
        )
        return not any(np.allclose(density(X), density(rows)) for rows in swapped)

    def last_finite(self, inner: Array, outer: Array) -> tuple[Array, Array]:
        """Two close rows on the line between these, of which only the first has a finite density."""
        density, whole = (
            self.density(self.chosen),
            [support.values in ("whole", "seen") for support in self.measure[0]],
        )
        for _ in range(60):
            middle = np.where(whole, ((inner + outer) / 2).round(), (inner + outer) / 2)
            inner, outer = (middle, outer) if np.isfinite(density(middle[None])[0]) else (inner, middle)
        return inner, outer

    def far_rows(self, distance: float) -> Iterator[tuple[Array, Array]]:
        """Pairs of the chosen kernel's likeliest row, and that row with one unbounded cell moved far."""
        (supports, integral), X = self.measure, self.data.X
        row = integral.points[
            np.nan_to_num(self.density(self.chosen)(integral.points[:512]), nan=-np.inf).argmax()
        ]
        for column, support in enumerate(supports):
            for end in (support.low, support.high):
                if np.isinf(end) and support.values in ("real", "whole") and not support.binds_rows:
                    step = np.sign(end) * np.ceil(distance * np.nanstd(X[:, column]))
                    yield row, row + step * (np.arange(len(row)) == column)

    @cached_property
    def has_moving_edge(self) -> bool:
        """Whether a parameter says where the density is 0. Derivatives then tell nothing."""
        if self.part.kind != "kernel":
            return False
        chart, density = Chart(self.kernel.domains(), self.start.params), self.density(self.chosen)
        nudged = [self.density(self.chosen, chart.from_free(chart.origin + step)) for step in (1e-3, -1e-3)]
        edges = (
            self.last_finite(*pair) for pair in self.far_rows(30) if density(pair[1][None])[0] == -np.inf
        )
        return any(
            density(edge[0][None])[0] > -600 and np.isfinite(moved(np.array(edge))).sum() != 1
            for edge in edges
            for moved in nudged
        )


def is_soft(problem: Problem) -> bool:
    """Whether its `assign` gives the ordinary posterior."""
    return bool(np.isclose(problem.objective.assign(np.log([[1.0], [2.0], [3.0], [4.0]])), np.log(10)).all())


def _narrower(declared: list[Support], X: Array) -> Iterator[list[Support]]:
    box, X = declared[0], X[~np.isnan(X).any(axis=1)]
    if len(set(declared)) > 1 or box.binds_rows or box.values in ("seen", "given") or not len(X):
        return
    totals, is_whole = X.sum(axis=1), not (X % 1).any()
    box = attrs.evolve(
        box, low=max(box.low, 0) if X.min() >= 0 else box.low, values="whole" if is_whole else "real"
    )
    if is_whole:
        yield from ([support] * len(declared) for support in (box, attrs.evolve(box, total="given")))
    elif np.allclose(totals, totals[0]):
        yield [attrs.evolve(box, total=float(totals[0]), open=True)] * len(declared)
    elif np.allclose(np.linalg.norm(X, axis=1), 1):
        yield [Support(norm=1)] * len(declared)


def _with_covariates(declared: list[Support]) -> Iterator[list[Support]]:
    given = [Support(values="given")] * (len(declared) - 1)
    if given and not any(support.binds_rows or support.values == "given" for support in declared):
        yield from ([*given, declared[-1]], [declared[0], *given])
