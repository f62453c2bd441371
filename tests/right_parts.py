"""Right families on unusual supports, as their authors would write them, with rows for each."""

import numpy as np
from scipy import special

from zmixfw.constraints import KernelConstraint
from zmixfw.domains import Interval, Positive, Real, Simplex, Sphere
from zmixfw.kernels import Kernel, Support


class OnTheSphere(Kernel):
    """Von Mises–Fisher, with no closed form."""

    support = Support(norm=1)

    def domains(self):
        return {"directions": Sphere(), "kappa": Positive()}

    def init(self, X, resp):
        means = resp.T @ X / resp.sum(axis=0)[:, None]
        lengths = np.linalg.norm(means, axis=1)
        return {"directions": means / lengths[:, None], "kappa": lengths * X.shape[1] / (1 - lengths**2)}

    def log_density(self, params, X):
        kappa, half = params["kappa"], X.shape[1] / 2
        constants = (
            (half - 1) * np.log(kappa) - half * np.log(2 * np.pi) - np.log(special.ive(half - 1, kappa))
        )
        return (X @ params["directions"].T - 1) * kappa + constants


class OnTheSimplex(Kernel):
    """Dirichlet."""

    support = Support(low=0, open=True, total=1)

    def domains(self):
        return {"alpha": Positive()}

    def init(self, X, resp):
        return {"alpha": 20 * resp.T @ X / resp.sum(axis=0)[:, None]}

    def log_density(self, params, X):
        alpha = params["alpha"]
        return (
            np.log(X) @ (alpha - 1).T
            + special.gammaln(alpha.sum(axis=1))
            - special.gammaln(alpha).sum(axis=1)
        )


class Multinomial(Kernel):
    support = Support(low=0, values="whole", total="given")

    def domains(self):
        return {"chances": Simplex()}

    def init(self, X, resp):
        return self.update(None, self.statistics(None, X, resp))

    def log_density(self, params, X):
        orders = special.gammaln(X.sum(axis=1) + 1) - special.gammaln(X + 1).sum(axis=1)
        return X @ np.log(params["chances"]).T + orders[:, None]

    def log_prior(self, params):
        return 0.5 * np.log(params["chances"]).sum(axis=1)

    def statistics(self, params, X, resp):
        return {"counts": resp.T @ X}

    def update(self, params, stats):
        return {"chances": (stats["counts"] + 0.5) / (stats["counts"] + 0.5).sum(axis=1, keepdims=True)}


class Line(Kernel):
    """The last column given the others, which it does not declare."""

    def domains(self):
        return {"slopes": Real(), "variances": Positive()}

    def init(self, X, resp):
        return self.update(None, self.statistics(None, X, resp))

    def log_density(self, params, X):
        residuals = X[:, -1:] - params["slopes"][:, 0] - X[:, :-1] @ params["slopes"][:, 1:].T
        return -(residuals**2 / params["variances"] + np.log(2 * np.pi * params["variances"])) / 2

    def statistics(self, params, X, resp):
        terms = np.column_stack([np.ones(len(X)), X])
        return {"gram": np.einsum("nm,np,nq->mpq", resp, terms, terms)}

    def update(self, params, stats):
        gram = stats["gram"]
        slopes = (np.linalg.pinv(gram[:, :-1, :-1], 1e-30) @ gram[:, :-1, -1:])[..., 0]
        return {
            "slopes": slopes,
            "variances": (gram[:, -1, -1] - (slopes * gram[:, -1, :-1]).sum(1)) / gram[:, 0, 0],
        }


class Box(Kernel):
    """Uniform over the range of the rows, with its ends as parameters."""

    def domains(self):
        return {"low": Real(), "width": Positive()}

    def init(self, X, resp):
        ones = np.ones((resp.shape[1], 1))
        return {"low": ones * (X.min(axis=0) - 0.01), "width": ones * (np.ptp(X, axis=0) + 0.02)}

    def log_density(self, params, X):
        places = (X[:, None] - params["low"]) / params["width"]
        return np.where(
            ((places >= 0) & (places <= 1)).all(axis=2), -np.log(params["width"]).sum(axis=1), -np.inf
        )

    def statistics(self, params, X, resp):
        return {"rows": resp.sum(axis=0)}

    def update(self, params, stats):
        return params


def directions(rng, n):
    X = 3 * rng.normal(size=3) + rng.normal(size=(n, 3))
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def shares(rng, n):
    return rng.dirichlet(rng.uniform(2, 12, 3), n)


def counts(rng, n):
    return rng.multinomial(20, rng.dirichlet([4, 4, 4]), n)


class Coin(Kernel):
    support = Support(low=0, high=1, values="whole")

    def domains(self):
        return {"chances": Interval(low=0, high=1)}

    def init(self, X, resp):
        return {"chances": (resp.T @ X + 1) / (resp.sum(axis=0)[:, None] + 2)}

    def log_density(self, params, X):
        return X @ np.log(params["chances"]).T + (1 - X) @ np.log1p(-params["chances"]).T

    def sample(self, params, kernels, rng):
        return rng.binomial(1, params["chances"][kernels])


class Counts(Kernel):
    """Negative binomial. Its size has no finite optimum where the counts vary less than a Poisson's."""

    support = Support(low=0, values="whole")

    def domains(self):
        return {"means": Positive(), "sizes": Positive()}

    def init(self, X, resp):
        means = resp.T @ X / resp.sum(axis=0)[:, None] + 1e-3
        return {"means": means, "sizes": np.full(means.shape, 5.0)}

    def log_density(self, params, X):
        means, sizes, x = params["means"], params["sizes"], X[:, None]
        constants = -special.betaln(sizes, x + 1) - np.log(sizes + x)
        return (constants - sizes * np.log1p(means / sizes) - x * np.log1p(sizes / means)).sum(axis=2)


class Normal(Kernel):
    """Independent Gaussian columns, as a plugin would write them."""

    def domains(self):
        return {"means": Real(), "variances": Positive()}

    def init(self, X, resp):
        return Normal.update(self, None, Normal.statistics(self, None, X, resp))

    def log_density(self, params, X):
        variances = params["variances"]
        return (
            -((X[:, None] - params["means"]) ** 2 / variances + np.log(2 * np.pi * variances)).sum(axis=2) / 2
        )

    def statistics(self, params, X, resp):
        return {"rows": resp.sum(axis=0)[:, None], "sums": resp.T @ X, "squares": resp.T @ X**2}

    def update(self, params, stats):
        means = stats["sums"] / stats["rows"]
        return {"means": means, "variances": stats["squares"] / stats["rows"] - means**2}

    def sample(self, params, kernels, rng):
        return rng.normal(params["means"][kernels], np.sqrt(params["variances"][kernels]))


class SparseMeans(KernelConstraint):
    strength: float = 10.0

    parameters = ("means",)

    def penalty(self, values):
        return self.strength * abs(values).sum()

    def proximal(self, values, weights):
        return np.sign(values) * (abs(values) - self.strength / weights).clip(0)


class VarianceBound(KernelConstraint):
    least: float = 0.1

    parameters = ("variances",)

    def proximal(self, values, weights):
        return values.clip(self.least)
