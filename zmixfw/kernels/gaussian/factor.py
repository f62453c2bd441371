"""Factor analysers: Gaussians whose covariance is low-rank plus diagonal."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from zmixfw.arrays import Array, Arrays, Index, take
from zmixfw.domains import Domains, Positive, Real
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.gaussian.draws import guesses_and_noise
from zmixfw.kernels.gaussian.moments import LOG_2PI
from zmixfw.kernels.gaussian.prior import ScaledKernel
from zmixfw.part import check_number
from zmixfw.survey import observed_mean


class _Posterior(NamedTuple):
    """One kernel's hidden factors given each row. Without gaps, all rows share one covariance (1, q, q)."""

    deviations: Array
    factors: Array
    covariances: Array
    log_density: Array


class FactorAnalyser(ScaledKernel):
    """Gaussians with covariance W W' + diag(noise): "means" (M, d), "loadings" (M, d, q) and "noise" (M, d).

    Takes missing cells. Time and memory are linear in d. The prior is on the noise; see `ScaledKernel`.

    Args:
        n_factors: q, or d − 1 if that is smaller. Default: 2.
        isotropic: One noise variance for each kernel, "noise" (M,): probabilistic PCA. Default: False.

    Example:
        >>> FactorAnalyser(n_factors=5, isotropic=True)
        FactorAnalyser(isotropic=True, n_factors=5)
    """

    n_factors: int = 2
    isotropic: bool = False

    @property
    def is_round(self) -> bool:
        return self.isotropic

    def validate(self) -> None:
        super().validate()
        check_number("n_factors", self.n_factors, 1, whole=True)

    def describe(self) -> str:
        return f"factor analysers with {self.n_factors} factors"

    def domains(self) -> Domains:
        loadings = Real(unit=np.reshape(self.unit, (-1, 1)))
        return {"means": Real(unit=self.unit), "loadings": loadings, "noise": Positive()}

    def init(self, X: Array, resp: Array) -> Arrays:
        means, d = observed_mean(X, resp), X.shape[1]
        varying = self.varying(np.arange(d))
        probe = np.zeros((d, min(self.n_factors, max(d - 1, 1))))
        q = min(probe.shape[1], max(len(varying) - 1, 1))
        probe[varying, :q] = np.random.default_rng(0).normal(size=(len(varying), q))
        loadings, noise = [], []
        for mean, weights in zip(means, resp.T, strict=True):
            rows = weights > 0
            cells = (
                np.nan_to_num(X[rows] - mean) / self.unit * np.sqrt(weights[rows] / weights.sum())[:, None]
            )
            axes = probe
            for _ in range(6):  # subspace iteration, which needs no d × d matrix
                axes = np.linalg.qr(cells.T @ (cells @ axes) + 1e-6 * axes)[0]
            loading = axes * np.sqrt(
                0.7 * ((cells @ axes) ** 2).sum(axis=0)
                + 0.01 * self.varying(cells**2).sum() / max(len(varying), 1)
                + 1e-12
            )
            loading[list(self.constant_columns)] = 0
            loading[:, q:] = 0
            loadings.append(loading * np.reshape(self.unit, (-1, 1)))
            spread = (cells**2).sum(axis=0) + weights @ np.isnan(X) / weights.sum()
            noise.append(np.maximum(spread - (loading**2).sum(axis=1), 0.1 * spread) * self.unit**2)
        counts = resp.sum(axis=0)[:, None]
        fallback = np.ones((len(means), d)) * self.unit**2
        fallback = fallback[:, 0] if self.isotropic else fallback
        shrunk = self.estimate_variances(fallback, self._rounded(counts * noise, counts), counts)
        return {"means": means, "loadings": np.array(loadings), "noise": shrunk}

    def _rounded(self, squares: Array, counts: Array) -> Array:
        return squares if self.rounding is None else squares + counts * self.rounding

    def noise(self, params: Arrays) -> Array:
        """Each kernel's variance of noise in each column, (M, d)."""
        return self.with_constants(params["noise"], params["means"].shape[1])

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        return self.has_collapsed(self.noise(params), rows - self.n_factors)

    def evaluator(self, params: Arrays) -> Evaluator:
        return _FactorPass(self, params)

    def log_density(self, params: Arrays, X: Array) -> Array:
        return np.column_stack([posterior.log_density for posterior in _posteriors(self, params, X)])

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return _statistics(self, _posteriors(self, params, X), X, resp.T)

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        # Each column is regressed on (factors, 1), over the rows in which it is observed.
        gram, cross, counts = stats["gram"], stats["cross"], stats["gram"][..., -1, -1]
        old = np.concatenate([params["loadings"], np.zeros_like(cross[..., :1])], axis=2)
        # A pull towards the old values settles a column that a kernel never sees, and cannot lower Q.
        pull = 1e-10 * (counts[..., None] + 1e-10)
        ridged = gram + pull[..., None] * np.eye(old.shape[2])
        slopes = np.linalg.solve(ridged, (cross + pull * old)[..., None])[..., 0]
        fitted = np.einsum("mdp,mdpq->mdq", slopes, gram)
        residuals = stats["squares"] + (slopes * (fitted - 2 * cross)).sum(axis=2)
        noise = self.estimate_variances(params["noise"], self._rounded(residuals, counts), counts)
        return {"means": params["means"] + slopes[..., -1], "loadings": slopes[..., :-1], "noise": noise}

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        shift = new["means"] - old["means"]
        cross = stats["cross"] - shift[..., None] * stats["gram"][..., -1]
        return {
            **stats,
            "cross": cross,
            "squares": stats["squares"] - shift * (stats["cross"] + cross)[..., -1],
        }

    def log_prior(self, params: Arrays) -> Array:
        return self.variance_prior(self.noise(params))

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        rows: Array = params["means"][kernels]
        rows = rows + np.sqrt(self.noise(params)[kernels]) * rng.standard_normal(rows.shape)
        for loadings in np.moveaxis(params["loadings"], 2, 0):
            rows += loadings[kernels] * rng.standard_normal((len(rows), 1))
        return rows

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        cells: Array = resp @ params["means"]
        for weights, loadings, posterior in zip(
            resp.T, params["loadings"], _posteriors(self, params, X), strict=True
        ):
            cells += weights[:, None] * posterior.factors @ loadings.T
        return cells

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return np.asarray(
            np.add(*guesses_and_noise(self, params, X, kernels, self.sample(params, kernels, rng)))
        )

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        n_kernels, q, d = self.varying(params["loadings"].mT).shape
        q = min(q, d)
        loadings = 0 if "loadings" in frozen else d * q - q * (q - 1) // 2  # rotations change nothing
        noise = 0 if "noise" in frozen else 1 if self.isotropic else d
        return int(n_kernels * (d * ("means" not in frozen) + min(loadings + noise, d * (d + 1) // 2)))

    def check_shapes(self, params: Arrays) -> None:
        means, loadings, noise = (params[name].shape for name in ("means", "loadings", "noise"))
        if len(means) != 2 or loadings[:-1] != means or noise != means[: 1 if self.isotropic else 2]:
            raise ValueError(
                f"These shapes do not fit together: means {means}, loadings {loadings}, noise {noise}."
            )


class _FactorPass(Evaluator):
    kernel: FactorAnalyser

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        posteriors = list(_posteriors(self.kernel, take(self.params, kernels), X))
        densities = np.array([posterior.log_density for posterior in posteriors])
        return densities, lambda resp: _statistics(self.kernel, iter(posteriors), X, resp)


def _observed(X: Array) -> Array:
    """1 for an observed cell: (n, d), or (1, d) if all are."""
    observed = ~np.isnan(X)
    return np.asarray(observed[:1] if observed.all() else observed, dtype=float)


def _posteriors(family: FactorAnalyser, params: Arrays, X: Array) -> Iterator[_Posterior]:
    observed, (d, q) = _observed(X), params["loadings"].shape[1:]
    extra = family.uneven_rounding(X) if (uneven := family.uneven_columns) else None
    for mean, loadings, noise in zip(params["means"], params["loadings"], family.noise(params), strict=True):
        deviations = np.where(observed, X - mean, 0)
        scaled = loadings / noise[:, None]
        products = (scaled[:, :, None] * loadings[:, None]).reshape(d, -1)
        precisions = np.eye(q) + (observed @ products).reshape(-1, q, q)
        covariances = np.linalg.inv(precisions)
        factors = np.einsum("...pq,...q->...p", covariances, deviations @ scaled)
        # A sum of squares, where Woodbury's form would be a difference.
        distances = (observed * (deviations - factors @ loadings.T) ** 2) @ (1 / noise) + (factors**2).sum(1)
        if (rounding := family.rounding) is not None:
            distances += observed @ (rounding / noise)
        if uneven:
            distances += 1 / noise[uneven] @ extra
        log_volumes = observed @ (np.log(noise) + LOG_2PI) + np.linalg.slogdet(precisions)[1]
        yield _Posterior(deviations, factors, covariances, -(distances + log_volumes) / 2)


def _statistics(family: FactorAnalyser, posteriors: Iterator[_Posterior], X: Array, resp: Array) -> Arrays:
    observed, sums = _observed(X), []
    for (deviations, factors, covariances, _), weights in zip(posteriors, resp, strict=True):
        terms = np.column_stack([factors, np.ones(len(X))])
        weighted = terms * weights[:, None]
        if len(observed) == len(X):
            products = weighted[:, :, None] * terms[:, None]
            products[:, :-1, :-1] += weights[:, None, None] * covariances
        else:
            products = (weighted.T @ terms)[None]
            products[:, :-1, :-1] += weights.sum() * covariances
        sums.append((np.tensordot(observed.T, products, 1), deviations.T @ weighted, weights @ deviations**2))
    gram, cross, squares = map(np.array, zip(*sums, strict=True))
    if uneven := family.uneven_columns:
        squares[:, uneven] += resp @ family.uneven_rounding(X).T
    return {"gram": gram, "cross": cross, "squares": squares}
