"""Von Mises–Fisher kernels, for rows of length 1."""

import numpy as np
from scipy import special, stats

from zmixfw import hookimpl
from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Domains, Positive, Sphere
from zmixfw.kernels import Kernel, Support
from zmixfw.part import check_number
from zmixfw.survey import Survey


def log_bessel(order: float, x: Array) -> Array:
    """log I(x). Where that underflows, as with hundreds of columns, Debye's expansion takes over."""
    scaled = special.ive(order, x)
    if (scaled > 1e-280).all():
        return np.asarray(np.log(scaled) + x)
    root = np.hypot(order, x)
    first = (3 - 5 * (order / root) ** 2) / (24 * root)
    debye = root + order * np.log(x / (order + root)) - np.log(2 * np.pi * root) / 2 + np.log1p(first)
    return np.where(scaled > 1e-280, np.log(scaled.clip(1e-280)) + x, debye)


def best_concentrations(lengths: Array, d: int) -> Array:
    """The κ (M,) at which the mean row has the given length, by Newton's method from Banerjee's guess."""
    kappa = lengths * (d - lengths**2) / (1 - lengths**2)
    for _ in range(8):
        mean = np.exp(log_bessel(d / 2, kappa) - log_bessel(d / 2 - 1, kappa))
        slope = 1 - mean**2 - (d - 1) * mean / kappa
        # For a huge κ, the slope is lost in rounding, and the guess is right already.
        kappa = np.where(
            slope > 1e-9, np.maximum(kappa - (mean - lengths) / slope.clip(1e-9), kappa / 2), kappa
        )
    return kappa


class VonMisesFisher(Kernel):
    """Unit "directions" (M, d) and "concentrations" (M,). The prior is `prior_strength` rows of length 0."""

    prior_strength: float = 0.1
    support = Support(norm=1)

    def validate(self) -> None:
        check_number("prior_strength", self.prior_strength, 0)

    def domains(self) -> Domains:
        return {"directions": Sphere(), "concentrations": Positive()}

    def embed(self, survey: Survey) -> Array:
        return survey.X

    def init(self, X: Array, resp: Array) -> Arrays:
        return self.update({}, self.statistics({}, X, resp))

    def _log_constants(self, params: Arrays) -> Array:
        kappa, half = params["concentrations"], params["directions"].shape[1] / 2
        return np.asarray((half - 1) * np.log(kappa) - half * np.log(2 * np.pi) - log_bessel(half - 1, kappa))

    def log_density(self, params: Arrays, X: Array) -> Array:
        return np.asarray(X @ params["directions"].T * params["concentrations"] + self._log_constants(params))

    def log_prior(self, params: Arrays) -> Array:
        return self.prior_strength * self._log_constants(params)

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return {"rows": resp.sum(axis=0), "sums": resp.T @ X}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        norms = np.linalg.norm(stats["sums"], axis=1)
        lengths = (norms / (stats["rows"] + self.prior_strength)).clip(1e-12, 1 - 1e-8)
        return {
            "directions": stats["sums"] / norms[:, None],
            "concentrations": best_concentrations(lengths, stats["sums"].shape[1]),
        }

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        rows = np.empty((len(kernels), params["directions"].shape[1]))
        for j, count in zip(*np.unique(kernels, return_counts=True), strict=True):
            own = stats.vonmises_fisher(params["directions"][j], params["concentrations"][j])
            rows[kernels == j] = own.rvs(count, random_state=rng)
        return rows


@hookimpl
def zmixfw_kernels() -> dict[str, type[Kernel]]:
    return {"von-mises-fisher": VonMisesFisher}
