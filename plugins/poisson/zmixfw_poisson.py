"""Poisson kernels for counts."""

import numpy as np
from scipy.special import gammaln

from zmixfw import hookimpl
from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Domains, Positive
from zmixfw.kernels import Kernel, Support


class Poisson(Kernel):
    """Independent Poisson columns, "rates" (M, d). The prior adds `prior_strength` rows of ones."""

    prior_strength: float = 0.1
    support = Support(low=0, values="whole")

    def domains(self) -> Domains:
        return {"rates": Positive()}

    def init(self, X: Array, resp: Array) -> Arrays:
        return self.update({}, self.statistics({}, X, resp))

    def log_density(self, params: Arrays, X: Array) -> Array:
        rates = params["rates"]
        return np.asarray(X @ np.log(rates).T - rates.sum(axis=1) - gammaln(X + 1).sum(axis=1, keepdims=True))

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return {"rows": resp.sum(axis=0)[:, None], "events": resp.T @ X}

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        rates = (stats["events"] + self.prior_strength) / (stats["rows"] + self.prior_strength)
        return {"rates": np.maximum(rates, 1e-300)}

    def log_prior(self, params: Arrays) -> Array:
        return np.asarray(self.prior_strength * (np.log(params["rates"]) - params["rates"]).sum(axis=1))

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(params["rates"][kernels]), dtype=float)


@hookimpl
def zmixfw_kernels() -> dict[str, type[Kernel]]:
    return {"poisson": Poisson}
