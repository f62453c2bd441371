"""Variational Bayes for Gaussian mixtures (Attias, 2000).

A point stands for a whole posterior: its weights tell how many rows each kernel has, and so how sure it is.
"""

from typing import NamedTuple

import attrs
import numpy as np
from scipy.special import digamma, gammaln, multigammaln

from zmixfw import hookimpl
from zmixfw.arrays import Array
from zmixfw.engine import Objective, Point, Problem, State
from zmixfw.part import check_number
from zmixfw.trainers import Trainer


class Prior(NamedTuple):
    """Dirichlet weights; a mean worth one row; and a Wishart precision with d degrees of freedom."""

    concentration: float
    mean: Array
    covariance: Array

    @classmethod
    def of(cls, problem: Problem, concentration: float | None) -> "Prior":
        survey = problem.survey
        centred, variances = survey.centred()
        covariance = (centred.T * survey.weights) @ centred / max(survey.weights.sum() - 1, 1)
        covariance += np.diag(np.where(variances > 0, 1e-10 * variances, 1))
        mean = np.nanmean(survey.X - centred, axis=0)
        return cls(concentration or 1 / problem.n_kernels, mean, covariance)

    def posterior(self, problem: Problem, point: Point) -> tuple[Array, Array]:
        """The Dirichlet's parameters (M, K), and each kernel's rows (M,)."""
        totals, pseudo = problem.survey.totals, self.concentration * (point.weights > 0)
        alpha = point.weights * (totals[:-1] + totals[-1] * problem.class_prior + pseudo.sum(axis=0))
        return alpha, (alpha - pseudo).sum(axis=1).clip(0)


def _log_spread(dof: Array, d: int) -> Array:
    """E log |Λ| less log |E Λ|, for a Wishart Λ."""
    return np.asarray(digamma((dof[:, None] - np.arange(d)) / 2).sum(axis=1) - d * np.log(dof / 2))


@attrs.frozen(eq=False, kw_only=True)
class LowerBound(Objective):
    """The evidence lower bound."""

    concentration: float | None

    def weights(self, problem: Problem, point: Point) -> Array:
        alpha, rows = Prior.of(problem, self.concentration).posterior(problem, point)
        d, used = point.params["means"].shape[1], point.weights > 0
        doubt = (_log_spread(d + rows, d) - d / (1 + rows)) / 2
        logs = digamma(np.where(used, alpha, 1)) - digamma(alpha.sum(axis=0)) + doubt[:, None]
        return np.asarray(np.exp(logs.clip(-600)) * used)

    def expect(self, problem: Problem, point: Point) -> State:
        state, prior = super().expect(problem, point), Prior.of(problem, self.concentration)
        bound = (
            state.objective
            - problem.kernel.log_prior(point.params).sum()
            - _divergence(prior, problem, point)
        )
        return attrs.evolve(state, objective=float(bound))


def _divergence(prior: Prior, problem: Problem, point: Point) -> float:
    """Of the posterior from the prior."""
    (alpha, rows), total, a = prior.posterior(problem, point), 0.0, prior.concentration
    for own in (column[column > 0] for column in alpha.T):
        total += gammaln(own.sum()) - gammaln(own).sum() - gammaln(a * len(own)) + len(own) * gammaln(a)
        total += (own - a) @ (digamma(own) - digamma(own.sum()))
    d, precisions = len(prior.mean), np.linalg.inv(point.params["covariances"])
    offsets, dof, ratios = point.params["means"] - prior.mean, d + rows, precisions @ prior.covariance
    of_means = (
        d / (1 + rows) + d * np.log(1 + rows) - d + np.einsum("mp,mpq,mq->m", offsets, precisions, offsets)
    )
    of_precisions = (
        np.einsum("mpp->m", ratios)
        - d * (np.linalg.slogdet(ratios)[1] - d * np.log(dof) + dof)
        + rows * (_log_spread(dof, d) + d * np.log(dof / 2))
        + 2 * (multigammaln(d / 2, d) - multigammaln(dof / 2, d))
    )
    return float(total + (of_means + of_precisions).sum() / 2)


class Variational(Trainer):
    """Raises the evidence lower bound. `concentration` is that of the prior on the weights. Default: 1/M."""

    concentration: float | None = None

    def validate(self) -> None:
        if self.concentration is not None:
            check_number("concentration", self.concentration, 0, above=True)

    def check(self, problem: Problem) -> None:
        domains = problem.kernel.domains()
        if set(domains) != {"means", "covariances"} or not problem.kernel.is_separable:
            raise ValueError(
                "Variational needs full Gaussians alone. Give kernel=FullGaussian(prior_strength=0)."
            )
        if problem.constraint.defines("log_prior", "update"):
            raise ValueError(
                "Variational has its own prior on the weights, so the scheme must leave them free."
            )
        if problem.restrictions:
            raise ValueError(
                "Variational has its own prior on the kernels, so the scheme must leave them free."
            )

    def objective(self) -> Objective:
        return LowerBound(concentration=self.concentration)

    def step(self, problem: Problem, state: State) -> State:
        prior, old, stats = Prior.of(problem, self.concentration), state.point, state.statistics
        rows, first, pull = stats["count"][:, None], stats["first"], prior.mean - old.params["means"]
        shift = (first + pull) / (rows + 1) * ("means" in problem.free_domains)
        scatter = stats["second"] - _outer(shift, first) - _outer(first - rows * shift, shift)
        covariances = (prior.covariance + scatter + _outer(pull - shift, pull - shift)) / (
            rows + len(prior.mean)
        )[:, None]
        params = {"means": old.params["means"] + shift, "covariances": (covariances + covariances.mT) / 2}
        weights = problem.constraint.update(
            old.weights, state.counts + prior.concentration * (old.weights > 0)
        )
        new = Point(
            {name: params[name] if name in problem.free_domains else old.params[name] for name in params},
            old.weights if "weights" in problem.frozen else weights,
            problem.constraint.update_r(old.r, state.labelled_counts),
        )
        return problem.expect(new)


def _outer(left: Array, right: Array) -> Array:
    return np.asarray(left[:, :, None] * right[:, None])


@hookimpl
def zmixfw_trainers() -> dict[str, type[Trainer]]:
    return {"variational": Variational}
