"""Gaussian kernels with full, tied, diagonal and spherical covariances."""

from collections.abc import Collection
from functools import reduce
from typing import ClassVar

import numpy as np

from zmixfw.arrays import Array, Arrays, add, distinct, slices
from zmixfw.domains import Domains, Positive, PositiveDefinite, Real
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Evaluator
from zmixfw.kernels.gaussian.diagonal_pass import DiagonalPass
from zmixfw.kernels.gaussian.draws import guesses_and_noise
from zmixfw.kernels.gaussian.full_pass import FullPass
from zmixfw.kernels.gaussian.moments import GaussianPass, recentre
from zmixfw.kernels.gaussian.prior import COLLAPSED, ScaledKernel
from zmixfw.survey import Survey, observed_mean

MAX_FULL_FEATURES = 4096
MAX_FULL_VALUES = 2**27  # 1 GiB in one copy of all the covariances


class Gaussian(ScaledKernel):
    """What the Gaussian forms share.

    Statistics are the moments "count", "first" and "second" about each kernel's current mean. A family that
    reweighs rows gives their plain count as "rows".
    """

    spread: ClassVar[str]
    _frozen = frozenset[str]()

    def start_pass(self, params: Arrays) -> GaussianPass:
        raise NotImplementedError

    def _estimate_spread(self, old: Array, scatter: Array, counts: Array) -> Array:
        """The spread that maximises Q plus the prior, or the old one where that would be singular."""
        raise NotImplementedError

    def _own_evaluator(self, params: Arrays) -> Evaluator:
        """What the plain methods run on, even in a subclass with an `evaluator` that calls them."""
        return self.start_pass(params)

    def evaluator(self, params: Arrays) -> Evaluator:
        return self._own_evaluator(params)

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        solver = self.replace()
        solver._frozen = frozenset(frozen)
        return solver

    def init(self, X: Array, resp: Array) -> Arrays:
        means, gaps, typical = observed_mean(X, resp), np.isnan(X), self._typical_spread(X)
        scatter = np.empty((len(means), *[X.shape[1]] * (1 + self.has_matrix)))
        for j, weights in enumerate(resp.T):
            rows = np.flatnonzero(weights)
            cells = np.where(gaps[rows], 0, X[rows] - means[j]) * np.sqrt(weights[rows, None])
            scatter[j] = cells.T @ cells if self.has_matrix else np.einsum("nd,nd->d", cells, cells)
        variances = np.einsum("mdd->md", scatter) if self.has_matrix else scatter
        if gaps.any():  # a missing cell counts as a typical one
            variances += resp.T @ gaps * self.unit**2
        if self.rounding is not None:
            variances += resp.T @ ~gaps * self.rounding
        broad = np.repeat(typical[None], len(means), axis=0)
        return {"means": means, self.spread: self._estimate_spread(broad, scatter, resp.sum(axis=0))}

    def _typical_spread(self, X: Array) -> Array:
        return np.asarray(np.nanvar(X, axis=0) if self.prior_scale is None else self.prior_scale)

    def log_density(self, params: Arrays, X: Array) -> Array:
        evaluate = self._own_evaluator(params)
        blocks = slices(0, len(X), evaluate.block_rows)
        return np.hstack([evaluate(X[rows], slice(None))[0] for rows in blocks]).T

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        evaluate = self._own_evaluator(params)
        blocks = slices(0, len(X), evaluate.block_rows)
        return evaluate.finish(
            reduce(add, (evaluate(X[rows], slice(None))[1](resp[rows].T) for rows in blocks))
        )

    def log_prior(self, params: Arrays) -> Array:
        return self._own_evaluator(params).log_prior()

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        counts, means, spread = stats["count"], params["means"], params[self.spread]
        if "means" not in self._frozen:
            shift = stats["first"] / np.where(counts > 0, counts, 1)[:, None]
            means, stats = means + shift, recentre(stats, shift)
        if self.spread not in self._frozen:
            spread = self._estimate_spread(spread, stats["second"], stats.get("rows", counts))
        return {"means": means, self.spread: spread}

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        d = params["means"].shape[1] - len(self.constant_columns)
        own = {"means": d, self.spread: 1 if self.is_round else d * (d + 1) // 2 if self.has_matrix else d}
        return sum(
            own.get(name, domain.to_free(params[name][:1]).size)
            * (len(distinct(params[name])) if domain.tied else len(params[name]))
            for name, domain in self.domains().items()
            if name not in frozen
        )

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        return self.has_collapsed(self.start_pass(params).conditional_variances(), rows)

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        first, spread = stats["first"], params[self.spread]
        if self.has_matrix:
            return {"means": np.linalg.solve(spread, first[..., None])[..., 0] * self.unit}
        return {"means": first / self.with_constants(spread, first.shape[1]) * self.unit}

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        return recentre(stats, new["means"] - old["means"])

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        means = params["means"][kernels]
        rows: Array = means + self.start_pass(params).colour(rng.standard_normal(means.shape), kernels)
        return rows

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        return self.start_pass(params).expect_cells(X, resp.T)

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return np.asarray(
            np.add(*guesses_and_noise(self, params, X, kernels, self.sample(params, kernels, rng)))
        )

    def _spread_shape(self, d: int) -> tuple[int, ...]:
        return (d, d) if self.has_matrix else (d,)

    def check_shapes(self, params: Arrays) -> None:
        means, spread = params["means"], params[self.spread]
        if means.ndim != 2 or spread.shape[1:] != self._spread_shape(means.shape[1]):
            wanted = ", ".join(["M", *"d" * len(self._spread_shape(1))])
            raise ValueError(
                f"{type(self).__name__} needs means of shape (M, d) and {self.spread} of shape ({wanted}); "
                f"got {means.shape} and {spread.shape}."
            )


class FullGaussian(Gaussian):
    """Gaussians with a covariance matrix each: "means" (M, d) and "covariances" (M, d, d).

    Takes missing cells. Limits: d ≤ 4096 and M·d² ≤ 2²⁷. For the options, see `ScaledKernel`.

    Example:
        >>> FullGaussian(prior_strength=0)  # plain maximum likelihood
        FullGaussian(prior_strength=0)
    """

    spread: ClassVar[str] = "covariances"

    @property
    def has_matrix(self) -> bool:
        return True

    def domains(self) -> Domains:
        return {"means": Real(unit=self.unit), self.spread: PositiveDefinite(unit=self.unit)}

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        super().check_data(survey, n_kernels)
        d = len(survey.names)
        if d > MAX_FULL_FEATURES or n_kernels * d * d > MAX_FULL_VALUES:
            raise ValueError(
                f"{n_kernels} covariances of {d} × {d} would take {n_kernels * d * d / 2**27:.1f} GiB "
                f"for each copy; the limits are 1 GiB and {MAX_FULL_FEATURES} features. "
                "Use kernel='diagonal' or kernel='factor', which are linear in the number of features."
            )

    def start_pass(self, params: Arrays) -> GaussianPass:
        return FullPass(self, params["means"], params[self.spread])

    def _typical_spread(self, X: Array) -> Array:
        spread = super()._typical_spread(X)
        return spread if spread.ndim == 2 else np.diag(spread)

    def _estimate_spread(self, old: Array, scatter: Array, counts: Array) -> Array:
        new = self.shrink(scatter, counts[:, None, None])
        if constant := list(self.constant_columns):
            new[:, constant], new[:, :, constant] = 0, 0
            new[:, constant, constant] = self.unit[constant] ** 2
        sound = self._is_sound(new)
        return new if sound.all() else np.where(sound[:, None, None], new, old)

    def _is_sound(self, covariances: Array) -> Array:
        try:
            pivots = np.linalg.cholesky(covariances).diagonal(0, 1, 2) ** 2
        except np.linalg.LinAlgError:
            if len(covariances) == 1:
                return np.array([False])
            return np.hstack([self._is_sound(one[None]) for one in covariances])
        sound: Array = (
            pivots > COLLAPSED * np.maximum(covariances.diagonal(0, 1, 2), self._least_variance)
        ).all(1)
        return sound


class TiedGaussian(FullGaussian):
    """Gaussians with one covariance matrix, repeated in "covariances" (M, d, d), and "means" (M, d).

    The prior's pseudo-rows are counted once, not once for each kernel. For the options, see `ScaledKernel`.

    Example:
        >>> TiedGaussian(prior_strength=5)
        TiedGaussian(prior_strength=5)
    """

    def domains(self) -> Domains:
        return {**super().domains(), "covariances": PositiveDefinite(unit=self.unit, tied=True)}

    def start_pass(self, params: Arrays) -> GaussianPass:
        return FullPass(self, params["means"], params[self.spread], 1 / len(params["means"]))

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        return super().collapsed(params, np.full(len(rows), rows.sum()))

    def _estimate_spread(self, old: Array, scatter: Array, counts: Array) -> Array:
        pooled = super()._estimate_spread(old[:1], scatter.sum(axis=0)[None], counts.sum(keepdims=True))
        return np.repeat(pooled, len(old), axis=0)


class DiagonalGaussian(Gaussian):
    """Gaussians with independent columns: "means" (M, d) and "variances" (M, d).

    Takes missing cells. Time and memory are linear in d. For the options, see `ScaledKernel`.

    Example:
        >>> DiagonalGaussian(prior_strength=0)
        DiagonalGaussian(prior_strength=0)
    """

    spread: ClassVar[str] = "variances"

    def domains(self) -> Domains:
        return {"means": Real(unit=self.unit), "variances": Positive()}

    def start_pass(self, params: Arrays) -> GaussianPass:
        return DiagonalPass(self, params)

    def _estimate_spread(self, old: Array, scatter: Array, counts: Array) -> Array:
        return self.estimate_variances(old, scatter, counts[:, None])


class SphericalGaussian(DiagonalGaussian):
    """Gaussians that are round in the columns' own units: "means" (M, d) and "variances" (M,).

    Takes missing cells. For the options, see `ScaledKernel`.

    Example:
        >>> SphericalGaussian(prior_strength=0)
        SphericalGaussian(prior_strength=0)
    """

    @property
    def is_round(self) -> bool:
        return True

    def _spread_shape(self, d: int) -> tuple[int, ...]:
        return ()

    def _typical_spread(self, X: Array) -> Array:
        return np.asarray(super()._typical_spread(X).mean())
