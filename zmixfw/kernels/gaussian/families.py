"""Gaussian kernels, whose covariances have any form."""

from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from zmixfw.arrays import Array, Arrays, add, distinct, per_kernel, slices
from zmixfw.domains import Domains, Positive, PositiveDefinite, Real
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Evaluator
from zmixfw.kernels.gaussian.diagonal_pass import DiagonalPass
from zmixfw.kernels.gaussian.draws import guesses_and_noise
from zmixfw.kernels.gaussian.forms import ALTERNATIONS, Form
from zmixfw.kernels.gaussian.full_pass import FullPass
from zmixfw.kernels.gaussian.moments import GaussianPass, recentre
from zmixfw.kernels.gaussian.prior import COLLAPSED, ScaledKernel
from zmixfw.kernels.surrogates import Quadratic, Spread, Surrogate
from zmixfw.survey import Survey, observed_mean

FAINT = 1e-3  # rows
MAX_FULL_FEATURES = 4096
MAX_FULL_VALUES = 2**27  # 1 GiB in one copy of all the covariances


class Gaussian(ScaledKernel):
    """What the Gaussian forms share. `spread` names the parameter that holds a covariance of the `form`.

    Statistics are the moments "count", "first" and "second" about each kernel's current mean. A family that
    reweighs rows gives their plain count as "rows".
    """

    spread: ClassVar[str]
    form: ClassVar[Form]
    _frozen = frozenset[str]()

    @property
    def has_matrix(self) -> bool:
        return self.form.orientation != "I"

    @property
    def is_round(self) -> bool:
        return self.form.shape == "I"

    def describe(self) -> str:
        return f"Gaussians with {self.form.describe()} ({''.join(self.form)})"

    def _usual_strength(self, d: int, survey: Survey) -> float:
        usual = super()._usual_strength(d, survey)
        if self.form != ("V", "V", "V") or len(survey.totals) > 2:
            return usual
        # A strong pull towards one shape would give clusters that differ only in their size.
        return min(usual, max(2 * d * d / float(survey.totals.sum()), 2))

    def _compact(self, stored: Array) -> Array:
        """The parameter as what the form needs: matrices (M, d, d), variances (M, d) or one each (M,)."""
        return stored

    def _stored(self, compact: Array, d: int) -> Array:
        return compact

    def start_pass(self, params: Arrays) -> GaussianPass:
        # Kernels with one covariance have one set of pseudo-rows between them.
        means, share = params["means"], 1 / len(params["means"]) if self.form.is_pooled else 1
        return (FullPass if self.has_matrix else DiagonalPass)(
            self, means, self._compact(params[self.spread]), share
        )

    def _estimate_spread(self, old: Array, scatter: Array, counts: Array, is_start: bool = False) -> Array:
        """The spread that raises Q plus the prior, or the old one where that would be singular."""
        if self.form.is_pooled:
            return self._free_spread(old[:1], scatter.sum(axis=0)[None], counts.sum(keepdims=True)).repeat(
                len(old), 0
            )
        if self.form.is_free:
            return self._free_spread(old, scatter, counts)
        return self._shared_spread(old, scatter, counts, is_start)

    def _free_spread(self, old: Array, scatter: Array, counts: Array) -> Array:
        if not self.has_matrix:
            return self.estimate_variances(old, scatter, counts[:, None])
        new = self.shrink(scatter, counts[:, None, None])
        if constant := list(self.constant_columns):
            new[:, constant], new[:, :, constant] = 0, 0
            new[:, constant, constant] = self.unit[constant] ** 2
        sound = self._is_sound(new)
        return new if sound.all() else np.where(sound[:, None, None], new, old)

    def _with_pseudo_rows(
        self, old: Array, scatter: Array, counts: Array, is_start: bool = False
    ) -> tuple[Array, Array]:
        if not self.pseudo_rows:
            # A pull towards the old spread settles what a kernel's rows leave open, and moves no optimum.
            return scatter + FAINT * old, counts + FAINT
        is_sized = is_start and self.form.volume == "V"
        sizes = self.best_sizes(scatter, counts[:, None]) if is_sized else self.sizes_for(old)
        return scatter + np.multiply.outer(
            self.pseudo_rows * sizes, self.prior_scale
        ), counts + self.pseudo_rows

    def _shared_spread(self, old: Array, scatter: Array, counts: Array, is_start: bool) -> Array:
        scatter, counts = self._with_pseudo_rows(old, scatter, counts, is_start)
        columns, new = self.varying(np.arange(old.shape[1])), np.array(old)
        places = (slice(None), columns[:, None], columns) if self.has_matrix else (slice(None), columns)
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            new[places] = self.form.fitted(
                scatter[places], counts, old[places], 2 * ALTERNATIONS if is_start else ALTERNATIONS
            )
        is_sound = self._is_sound(new) if self.has_matrix else new > COLLAPSED * self._least_variance
        return new if len(columns) and np.isfinite(new).all() and is_sound.all() else old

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

    def _plain_evaluator(self, params: Arrays) -> Evaluator:
        """What the plain methods run on, even in a subclass with an `evaluator` that calls them."""
        return self.start_pass(params)

    def evaluator(self, params: Arrays) -> Evaluator:
        return self._plain_evaluator(params)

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
        if uneven := self.uneven_columns:
            variances[:, uneven] += (self.uneven_rounding(X) @ resp).T
        broad = np.repeat(typical[None], len(means), axis=0)
        spread = self._estimate_spread(broad, scatter, resp.sum(axis=0), is_start=True)
        return {"means": means, self.spread: self._stored(spread, X.shape[1])}

    def _typical_spread(self, X: Array) -> Array:
        spread = np.asarray(np.nanvar(X, axis=0) if self.prior_scale is None else self.prior_scale)
        if self.is_round:
            return np.asarray(spread.mean())
        return np.diag(spread) if self.has_matrix and spread.ndim == 1 else spread

    def log_density(self, params: Arrays, X: Array) -> Array:
        evaluate = self._plain_evaluator(params)
        blocks = slices(0, len(X), evaluate.block_rows)
        return np.hstack([evaluate(X[rows], slice(None))[0] for rows in blocks]).T

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        evaluate = self._plain_evaluator(params)
        blocks = slices(0, len(X), evaluate.block_rows)
        return evaluate.finish(
            reduce(add, (evaluate(X[rows], slice(None))[1](resp[rows].T) for rows in blocks))
        )

    def log_prior(self, params: Arrays) -> Array:
        return self._plain_evaluator(params).log_prior()

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        counts, means, spread = stats["count"], params["means"], params[self.spread]
        if "means" not in self._frozen:
            shift = stats["first"] / np.where(counts > 0, counts, 1)[:, None]
            means, stats = means + shift, recentre(stats, shift)
        if self.spread not in self._frozen:
            compact = self._estimate_spread(self._compact(spread), stats["second"], stats.get("rows", counts))
            spread = self._stored(compact, means.shape[1])
        return {"means": means, self.spread: spread}

    def surrogate(self, params: Arrays, stats: Arrays, name: str) -> Surrogate | None:
        if name == self.spread:
            return self._spread_surrogate(params[name], stats)
        if name != "means":
            return None
        means, counts = params["means"], stats["count"] + FAINT
        target, spread = means + stats["first"] / counts[:, None], self._compact(params[self.spread])
        if self.has_matrix:
            return Quadratic.of(means, target, counts[:, None, None] * np.linalg.inv(spread))
        variances = self.with_constants(spread, means.shape[1])
        return Quadratic(start=means, target=target, weights=counts[:, None] / variances)

    def _spread_surrogate(self, spreads: Array, stats: Arrays) -> Surrogate | None:
        """It leaves out constant columns, and has one kernel if all have the same spread."""
        scatter, rows = stats["second"], stats.get("rows", stats["count"])
        d = scatter.shape[1]
        if not len(columns := self.varying(np.arange(d))):
            return None
        if self.form.is_pooled:
            scatter, rows = scatter.sum(axis=0, keepdims=True), rows.sum(keepdims=True)
        old = self._compact(spreads[: len(rows)])
        scatter, rows = self._with_pseudo_rows(
            old if self.has_matrix else self.with_constants(old, d), scatter, rows
        )
        target = scatter / per_kernel(rows, scatter)
        target = self._stored(target[:, columns].mean(axis=1) if self.is_round else target, d)
        places: Any = (slice(None), *np.ix_(*[columns] * (spreads.ndim - 1)))
        start = spreads[: len(rows)][places]
        if spreads.ndim < 3:
            rows = per_kernel(rows, start) * np.full(start.shape, len(columns) if self.is_round else 1)

        def stored(values: Array) -> Array:
            new = np.array(spreads)
            new[places] = values
            return new

        return Spread(start=start, target=target[places], weights=rows, stored=stored)

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        d = params["means"].shape[1] - len(self.constant_columns)
        # An average of mixtures holds one pooled covariance for each of them.
        n_kernels, copies = (
            len(params["means"]),
            len(distinct(params[self.spread])) if self.form.is_pooled else 1,
        )
        counts = {"means": n_kernels * d, self.spread: copies * self.form.n_parameters(n_kernels, d)}
        return sum(
            counts[name] if name in counts else domain.n_free(params[name])
            for name, domain in self.domains().items()
            if name not in frozen
        )

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        if self.form.is_pooled:
            rows = np.full(len(rows), rows.sum())
        variances = self.start_pass(params).conditional_variances()
        fewest = 2 * self.varying(variances).shape[1] + 2 if self.form[1:] == ("V", "V") else 3
        return self.has_collapsed(variances, rows, self.form.shape != "E" or self.form.is_pooled, fewest)

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        first, spread = stats["first"], self._compact(params[self.spread])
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
        return () if self.is_round else (d,)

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
    form: ClassVar[Form] = Form(*"VVV")

    def domains(self) -> Domains:
        spread = PositiveDefinite(unit=self.unit, tied=self.form.is_pooled)
        return {"means": Real(unit=self.unit), self.spread: spread}

    def _spread_shape(self, d: int) -> tuple[int, ...]:
        return d, d

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        super().check_data(survey, n_kernels)
        d = len(survey.names)
        if d > MAX_FULL_FEATURES or n_kernels * d * d > MAX_FULL_VALUES:
            raise ValueError(
                f"{n_kernels} covariances of {d} × {d} would take {n_kernels * d * d / 2**27:.1f} GiB "
                f"for each copy; the limits are 1 GiB and {MAX_FULL_FEATURES} features. "
                "Use kernel='diagonal' or kernel='factor', which are linear in the number of features."
            )


class TiedGaussian(FullGaussian):
    """Gaussians with one covariance matrix, repeated in "covariances" (M, d, d), and "means" (M, d).

    The prior's pseudo-rows are counted once, not once for each kernel. For the options, see `ScaledKernel`.

    Example:
        >>> TiedGaussian(prior_strength=5)
        TiedGaussian(prior_strength=5)
    """

    form: ClassVar[Form] = Form(*"EEE")


class DiagonalGaussian(Gaussian):
    """Gaussians with independent columns: "means" (M, d) and "variances" (M, d).

    Takes missing cells. Time and memory are linear in d. For the options, see `ScaledKernel`.

    Example:
        >>> DiagonalGaussian(prior_strength=0)
        DiagonalGaussian(prior_strength=0)
    """

    spread: ClassVar[str] = "variances"
    form: ClassVar[Form] = Form(*"VVI")

    def domains(self) -> Domains:
        return {"means": Real(unit=self.unit), "variances": Positive()}


class SphericalGaussian(DiagonalGaussian):
    """Gaussians that are round in the columns' own units: "means" (M, d) and "variances" (M,).

    Takes missing cells. For the options, see `ScaledKernel`.

    Example:
        >>> SphericalGaussian(prior_strength=0)
        SphericalGaussian(prior_strength=0)
    """

    form: ClassVar[Form] = Form(*"VII")
