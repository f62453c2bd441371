"""Student-t kernels, which give little weight to outliers."""

from collections.abc import Collection
from typing import ClassVar

import numpy as np
from scipy.special import digamma, gammaln

from zmixfw.arrays import Array, Arrays, Index
from zmixfw.domains import Domains, Positive
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.gaussian.draws import guesses_and_noise
from zmixfw.kernels.gaussian.families import FullGaussian, Gaussian
from zmixfw.kernels.gaussian.moments import GaussianPass
from zmixfw.part import check_number

STARTING_DOF = 8.0
DOF_RATE = 0.1  # the prior on ν is log ν − ν/10 − 1/ν: weak, but it keeps ν off 0 and infinity


class StudentT(FullGaussian):
    """Multivariate t kernels: "means" (M, d), scale matrices "scales" (M, d, d) and, if learned, "dof" (M,).

    Takes missing cells. Its limits and other options are those of `FullGaussian`.

    Args:
        dof: The degrees of freedom. Default: learned for each kernel, under a weak prior that peaks near 11.

    Example:
        >>> sorted(StudentT(dof=4).domains())
        ['means', 'scales']
    """

    dof: float | None = None
    spread: ClassVar[str] = "scales"

    def validate(self) -> None:
        super().validate()
        if self.dof is not None:
            check_number("dof", self.dof, 0, above=True)

    def describe(self) -> str:
        return "Student-t kernels"

    def domains(self) -> Domains:
        return {**super().domains(), **({"dof": Positive()} if self.dof is None else {})}

    def _dof(self, params: Arrays) -> Array:
        return params["dof"] if self.dof is None else np.full(len(params["means"]), float(self.dof))

    def _plain_evaluator(self, params: Arrays) -> Evaluator:
        return _StudentPass(self.start_pass(params), self._dof(params), self)

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        return Gaussian.solver(self, frozen)  # `solver_for` passes over one that is older than `update`

    def init(self, X: Array, resp: Array) -> Arrays:
        learned = {"dof": np.full(resp.shape[1], STARTING_DOF)} if self.dof is None else {}
        return {**super().init(X, resp), **learned}

    slopes = FullGaussian.slopes  # they hold under the update below too

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        learned = {"dof": _best_dof(params["dof"], stats["rows"], stats["tails"])} if self.dof is None else {}
        return {**super().update(params, stats), **learned}

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        means, dof = params["means"][kernels], self._dof(params)[kernels, None]
        rows: Array = means + (super().sample(params, kernels, rng) - means) * np.sqrt(
            dof / rng.chisquare(dof)
        )
        return rows

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        guesses, noise = guesses_and_noise(self, params, X, kernels, super().sample(params, kernels, rng))
        gaussian, dof, distances = self.start_pass(params), self._dof(params)[kernels], np.empty(len(X))
        for j in np.unique(kernels):
            log_density, log_peak, _ = gaussian.evaluate(X[kernels == j], np.array([j]))
            distances[kernels == j] = 2 * (log_peak - log_density)[0].clip(0)
        # The further the known cells lie from the centre, the wider the others may.
        stretch = (dof + distances) / rng.chisquare(dof + (~np.isnan(self.varying(X))).sum(axis=1))
        return np.asarray(guesses + noise * np.sqrt(stretch)[:, None])

    def check_shapes(self, params: Arrays) -> None:
        super().check_shapes(params)
        if self._dof(params).ndim != 1:
            raise ValueError(f"dof must have shape (M,); got {params['dof'].shape}.")


class _StudentPass(Evaluator):
    """A t kernel is a Gaussian whose precision is scaled for each row by a hidden u ~ Gamma(ν/2, ν/2)."""

    def __init__(self, gaussian: GaussianPass, dof: Array, family: StudentT) -> None:
        self.gaussian, self.dof, self.block_rows = gaussian, dof, gaussian.block_rows
        self.learned, self.varying = family.dof is None, family.varying

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        log_density, log_peak, moments = self.gaussian.evaluate(X, kernels)
        sizes, size_of = np.unique((~np.isnan(self.varying(X))).sum(axis=1), return_inverse=True)
        size_of = size_of if len(sizes) > 1 else size_of[:1]
        half, halves = self.dof[kernels, None] / 2, sizes / 2
        shapes = (half + halves).take(size_of, axis=1)
        excess = np.maximum(log_peak - log_density, 0) / half
        log_stretch = np.log1p(excess)
        constants = gammaln(half + halves) - gammaln(half) - halves * np.log(half)

        def summarise(resp: Array) -> Arrays:
            scaled = resp * (shapes / half)
            scaled /= 1 + excess
            sums = {**moments(scaled, resp), "rows": resp.sum(axis=1)}
            # Σ resp (u − log u − 1), where the part of log u that goes with a row's size is summed by size.
            by_size = resp @ np.eye(len(sizes))[size_of] if len(sizes) > 1 else sums["rows"][:, None]
            log_u = (by_size * (digamma(half + halves) - np.log(half))).sum(axis=1)
            log_u -= np.einsum("mn,mn->m", resp, log_stretch)
            return {**sums, "tails": scaled.sum(axis=1) - log_u - sums["rows"]}

        return np.ascontiguousarray(
            log_peak + constants.take(size_of, axis=1) - shapes * log_stretch
        ), summarise

    def finish(self, sums: Arrays) -> Arrays:
        return self.gaussian.finish(sums)

    def log_prior(self) -> Array:
        on_dof = np.log(self.dof) - DOF_RATE * self.dof - 1 / self.dof
        log_prior: Array = self.gaussian.log_prior() + self.learned * on_dof
        return log_prior


def _best_dof(dof: Array, rows: Array, tails: Array) -> Array:
    """Solve dQ/dν = 0. Its positive part times ν barely depends on ν, so substitution converges fast."""
    cost = tails / 2 + DOF_RATE
    for _ in range(100):
        slow = 1 + rows * dof / 2 * (np.log(dof / 2) - digamma(dof / 2))
        previous, dof = dof, (slow + np.sqrt(slow**2 + 4 * cost)) / (2 * cost)
        if not (abs(dof - previous) > 1e-10 * dof).any():
            break
    return dof
