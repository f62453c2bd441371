"""Train one candidate clustering, for a few steps on a sample or to the end, and score it by a criterion."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch
from zmixfw.constraints.base import starting_r
from zmixfw.constraints.counting import count_free
from zmixfw.data.schema import Schema
from zmixfw.encoding import EncodedModel, EncodedSurvey
from zmixfw.engine import Point, Problem, run
from zmixfw.fitting import setup
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.training import Options, train
from zmixfw.init.starts import TRIAL_TOL, point_from
from zmixfw.kernels import Kernel
from zmixfw.selection.clusters.criteria import Figures
from zmixfw.selection.clusters.layouts import Family
from zmixfw.selection.hypotheses import without_needless_wild_cells
from zmixfw.survey import Survey

MANY_KERNELS = 50
MIN_CLUSTER_WEIGHT = 1e-3
NEGLIGIBLE_POSTERIOR = 1e-3  # a start leaves such rows out of a kernel, which saves time


class Candidate(NamedTuple):
    """A family and its start: responsibilities (M, s) for the sample's rows, or a point to go on from.

    It takes `steps` on the sample. If that is None, it is trained on all the rows until it converges.
    """

    family: Family
    start: Array | Point
    steps: int | None = 0


class Trial(NamedTuple):
    """Where a candidate ended.

    Attributes:
        posterior: (M, s), for the sample's rows.
        score: The criterion.
        is_sound: Whether no cluster is empty or has collapsed.
        fitted: The model, if it was trained to the end.
    """

    family: Family
    point: Point
    posterior: Array
    figures: Figures
    score: float
    is_sound: bool
    fitted: Fitted | None = None

    @property
    def n_kernels(self) -> int:
        return len(self.posterior)

    @property
    def rank(self) -> tuple[bool, float, int]:
        """Lower is better. Of two that differ only by rounding, the one with fewer parameters wins."""
        return not self.is_sound, round(self.score, 4), self.figures.n_parameters


class _Bound(NamedTuple):
    """A family's problem on the sample, and the Jacobian of its encoding there."""

    problem: Problem
    survey: EncodedSurvey
    log_jacobian: float


@attrs.frozen(eq=False)
class Scorer:
    options: Options
    schema: Schema
    survey: Survey
    criterion: Callable[[Figures], float]
    _bound: dict[Family, _Bound] = attrs.field(factory=dict, init=False)
    _problems: dict[tuple[Family, int], Problem] = attrs.field(factory=dict, init=False)
    _verdicts: dict[tuple[Family, int], bool] = attrs.field(factory=dict, init=False)

    def __call__(self, candidate: Candidate) -> Trial:
        family, start, steps = candidate
        problem = self.problem(family, len(start.r if isinstance(start, Point) else start))
        point = start if isinstance(start, Point) else _point_at(problem, start)
        if steps is None:
            return self._finished(family, problem, point)
        if steps:
            short = problem.replace(max_iter=min(steps, self.options.max_iter))
            point = run(short, self.options.trainer.step, point).state.point
        return self._scored(family, problem, point)

    def problem(self, family: Family, n_kernels: int) -> Problem:
        """The problem on the survey's sample."""
        if family not in self._bound:
            self._bound[family] = self._bind(family.kernel)
        if (family, n_kernels) not in self._problems:
            self._problems[family, n_kernels] = self._bound[family].problem.replace(n_kernels=n_kernels)
        return self._problems[family, n_kernels]

    def allows(self, family: Family, n_kernels: int) -> bool:
        """Whether the family takes so many kernels. It takes any count between two that it takes."""
        if not family.kernel.tags.fewest_kernels <= n_kernels:
            return False
        if not self.options.replace(kernel=family.kernel).suits(self.schema, self.survey):
            return False
        for count in (max(n_kernels, MANY_KERNELS), n_kernels):
            if (family, count) not in self._verdicts:
                self._verdicts[family, count] = _passes_check(self.problem(family, count))
            if self._verdicts[family, count]:
                return True
        return False

    def start_for_all_rows(self, family: Family, problem: Problem, point: Point) -> EncodedModel:
        return EncodedModel.of(problem.model(point), self._bound[family].survey.encoding)

    def _bind(self, family: Kernel) -> _Bound:
        options = self.options
        kernel, encoded = options.replace(kernel=family).prepared(self.schema, self.survey)
        kernel = setup.bind(kernel, encoded, kernel.tags.fewest_kernels)
        if "sample" not in encoded.memo:  # families with one encoding share the copy
            encoded.memo["sample"] = encoded.sample()
        sample = encoded.memo["sample"]
        problem = Problem(
            rows=sample.rows,
            survey=sample,
            kernel=kernel,
            constraint=options.constraint,
            n_kernels=1,
            classes=self.schema.classes,
            class_prior=np.ones(1),
            frozen=setup.frozen_names(options.frozen, kernel),
            tol=max(TRIAL_TOL, options.tol),
            seed=options.seed,
        )
        log_jacobian = float(sample.weights @ encoded.encoding.log_jacobian(self.survey.X))
        return _Bound(options.trainer.prepared(problem), encoded, log_jacobian)

    def _scored(self, family: Family, problem: Problem, point: Point) -> Trial:
        """The trial of a point, on the sample. Rounded cells get the lower bound that training raises."""
        sample = problem.survey
        posterior, log_densities = problem.posterior(point)
        n_parameters = count_free(
            problem.kernel, problem.constraint, point.params, point.weights, problem.frozen
        )
        figures = Figures(
            log_likelihood=float(sample.weights @ log_densities) + self._bound[family].log_jacobian,
            n_parameters=n_parameters,
            entropy=float(-sample.weights @ np.log(posterior.max(axis=0))),
            n_rows=float(sample.weights.sum()),
            n_columns=len(self.survey.names),
        )
        score = self.criterion(figures)
        if not np.isfinite(score):
            return Trial(family, point, posterior, figures, np.inf, is_sound=False)
        return Trial(family, point, posterior, figures, score, _is_sound(problem, point, posterior))

    def _finished(self, family: Family, problem: Problem, point: Point) -> Trial:
        """Train on all the rows. Unless the user gave `tol`, half a nat is near enough to compare fits."""
        options = self.options
        tol = np.clip(0.5 / self.survey.totals.sum(), options.tol, max(TRIAL_TOL, options.tol))
        options = options.replace(
            kernel=family.kernel,
            n_kernels=problem.n_kernels,
            init=self.start_for_all_rows(family, problem, point),
            is_init_searched=True,
            tol=options.tol if options.is_tol_given else tol,
            journal=None,
        )
        return self.trial_of(family, train(options, self.schema, self.survey))

    def trial_of(self, family: Family, fitted: Fitted) -> Trial:
        """The trial of a model of all the rows, with the figures that its own `bic` and `icl` give."""
        point = fitted.members[0].state.point
        on_sample = self._scored(family, self.problem(family, len(point.r)), point)
        fitted = without_needless_wild_cells(fitted, self.survey, family.kernel)
        log_likelihood, entropy = self.survey.rows.reduce(partial(_sums, fitted.model), add).tolist()
        figures = Figures(
            log_likelihood=log_likelihood,
            n_parameters=fitted.n_parameters,
            entropy=entropy,
            n_rows=float(self.survey.totals.sum()),
            n_columns=len(self.survey.names),
        )
        score = self.criterion(figures)
        if not np.isfinite(score):
            return on_sample._replace(score=np.inf, is_sound=False, fitted=fitted)
        return on_sample._replace(figures=figures, score=score, fitted=fitted)


def _passes_check(problem: Problem) -> bool:
    try:
        problem.kernel.check_data(problem.survey, problem.n_kernels)
    except ValueError:
        return False
    return True


def _point_at(problem: Problem, resp: Array) -> Point:
    weighted = np.where(resp > NEGLIGIBLE_POSTERIOR, resp, 0) * problem.survey.weights
    return point_from(problem, weighted.T, starting_r(problem.constraint, len(resp), problem.classes))


def _is_sound(problem: Problem, point: Point, posterior: Array) -> bool:
    """Whether each cluster is some row's likeliest, and has not collapsed. A background may be empty."""
    n_kernels = len(posterior)
    members = np.bincount(posterior.argmax(axis=0), problem.survey.weights, n_kernels)
    is_empty = members < MIN_CLUSTER_WEIGHT
    has_collapsed = problem.kernel.collapsed(point.params, posterior @ problem.survey.counts)
    is_cluster = problem.kernel.roles(n_kernels) >= 0
    return n_kernels == 1 or not (is_cluster & (is_empty | has_collapsed)).any()


def _sums(model: EncodedModel, batch: Batch) -> Array:
    """The batch's log-likelihood and entropy."""
    entropies = -np.log(model.kernel_posterior(batch.X).max(axis=1))
    terms = np.array([model.log_density(batch.X), entropies])
    return np.asarray(terms.sum(axis=1) if batch.weights is None else terms @ batch.weights)
