"""A family from any one-column distribution of `scipy.stats`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.optimize import minimize

from zmixfw.arrays import Array, Arrays, take
from zmixfw.domains import Chart, Domain, Domains, Interval, Positive, Real
from zmixfw.kernels.ascent import STEP
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.support import Support
from zmixfw.part import check_number
from zmixfw.survey import Survey

QUANTILES = (np.arange(32) + 0.5) / 32  # a start is fitted to these, in place of its rows
STARTING_STEPS = 40


class Distribution(Kernel):
    """Independent columns, each with a distribution of `scipy.stats`. Its parameters are (M, d) each.

    They have SciPy's names. It is trained by numerical ascent, and takes missing cells.

    Args:
        distribution: Such as `scipy.stats.gamma` or "poisson". Default: "norm".
        fixed: Parameters that are not trained, as a dict. It must hold whole-number ones, such as the
            binomial's "n". So that no end of the support moves, "loc" is 0 if there is an end, and "scale"
            is 1 if there are two, unless you fix them otherwise.
        prior_strength: The precision of a Gaussian prior about `centres`, in free coordinates. Default: 0.1.
        centres, units: Set in `fit`. The parameters that suit all the rows, and each column's spread.

    Example:
        >>> from zmixfw import Mixture
        >>> waits = np.random.default_rng(0).gamma(20, [1] * 500 + [10] * 500)[:, None]
        >>> Mixture(2, kernel=Distribution(stats.gamma), random_state=0).fit(waits).predict([[20], [200]])
        array([0, 1])
    """

    allows_missing = True

    def __init__(
        self,
        distribution: Any = "norm",
        *,
        fixed: Mapping[str, float] | None = None,
        prior_strength: float = 0.1,
        centres: Any = None,
        units: Any = 1.0,
    ) -> None:
        self.distribution = distribution
        self.fixed = fixed
        self.prior_strength = prior_strength
        self.centres = centres
        self.units = units

    @property
    def _law(self) -> Any:
        is_named = isinstance(self.distribution, str)
        return getattr(stats, self.distribution, None) if is_named else self.distribution

    @property
    def _is_discrete(self) -> bool:
        return isinstance(self._law, stats.rv_discrete)

    @property
    def _shapes(self) -> dict[str, Any]:
        """What SciPy knows of each shape parameter. A user's own subclass may have told it nothing."""
        if hasattr(self._law, "_shape_info"):
            return {shape.name: shape for shape in self._law._shape_info()}
        return dict.fromkeys((self._law.shapes or "").replace(",", " ").split())

    @property
    def _fixed(self) -> dict[str, float]:
        n_ends = int(np.isfinite([self._law.a, self._law.b]).sum())
        usual = {"loc": 0.0} if n_ends or self._is_discrete else {}
        usual |= {"scale": 1.0} if n_ends == 2 and not self._is_discrete else {}
        return {**usual, **(self.fixed or {})}

    def validate(self) -> None:
        if not isinstance(self._law, stats.rv_continuous | stats.rv_discrete):
            raise ValueError(
                "distribution must be a one-column distribution of scipy.stats, such as stats.gamma, or its "
                f"name. Put the values of its parameters in `fixed`. Got {self.distribution!r}."
            )
        check_number("prior_strength", self.prior_strength, 0)
        known = [*self._shapes, "loc", *["scale"] * (not self._is_discrete)]
        if unknown := set(self.fixed or ()) - set(known):
            raise ValueError(f"{self._law.name} has the parameters {known}, and no {min(unknown)!r}.")
        for name, shape in self._shapes.items():
            if shape and shape.integrality and name not in self._fixed:
                raise ValueError(
                    f"{name!r} is a whole number, so it must be given, as in fixed={{{name!r}: 10}}."
                )
        if not self.domains():
            raise ValueError(f"{self._law.name} has no parameter left to train that keeps its ends in place.")

    def in_words(self) -> str:
        return f"Distribution({self._law.name})"

    def domains(self) -> Domains:
        domains = {name: _domain(shape) for name, shape in self._shapes.items()}
        domains |= {"loc": Real(unit=self.units)} | ({} if self._is_discrete else {"scale": Positive()})
        return {name: domain for name, domain in domains.items() if name not in self._fixed}

    def _plain_values(self, n_features: int) -> Arrays:
        """Parameters (1, d) from well inside their domains."""
        free = np.full((1, n_features), 0.5)
        return {name: domain.from_free(free, free.shape) for name, domain in self.domains().items()}

    def supports(self, n_features: int) -> list[Support]:
        low, high = np.ravel(
            self._law.support(**self.replace(units=1)._plain_values(1), **self._fixed)
        ).tolist()
        if self._is_discrete:
            return [Support(low, high, "whole")] * n_features
        return [Support(low, high, open=bool(np.isfinite([low, high]).any()))] * n_features

    def _log_densities(self, params: Arrays, cells: Array) -> Array:
        """Of each cell (n, 1 or M, d) under each kernel, and 0 for a missing one."""
        function = self._law.logpmf if self._is_discrete else self._law.logpdf
        return np.where(np.isnan(cells), 0, function(cells, **params, **self._fixed))

    def log_density(self, params: Arrays, X: Array) -> Array:
        return np.asarray(self._log_densities(params, X[:, None]).sum(axis=2))

    def log_density_gradient(self, params: Arrays, X: Array) -> Arrays:
        gradient = {}
        for name, up, down in self._nudged(params):
            rise = self._log_densities(up, X[:, None]) - self._log_densities(down, X[:, None])
            gradient[name] = rise / (up[name] - down[name])
        return gradient

    def _nudged(self, params: Arrays) -> list[tuple[str, Arrays, Arrays]]:
        """Each parameter, a step up and a step down. The columns are independent, so all move at once."""
        charts = {name: Chart({name: domain}, params) for name, domain in self.domains().items()}
        return [
            (name, chart.from_free(chart.origin + STEP), chart.from_free(chart.origin - STEP))
            for name, chart in charts.items()
        ]

    def _log_priors(self, params: Arrays) -> Array:
        """(M, d), for each column."""
        offsets = (
            domain.to_free(params[name]) - domain.to_free((self.centres or params)[name])
            for name, domain in self.domains().items()
        )
        return np.asarray(-self.prior_strength / 2 * sum(offset**2 for offset in offsets))

    def log_prior(self, params: Arrays) -> Array:
        return np.asarray(self._log_priors(params).sum(axis=1))

    def bind(self, survey: Survey, groups: Array) -> Self:
        units = np.sqrt(survey.centred()[1])
        bound = self.replace(centres=None, units=np.where(units > 0, units, 1))
        cells = _quantiles(survey.X, survey.weights[:, None])
        guesses = {"loc": np.median(cells, axis=0), "scale": bound.units[None]}
        start = {name: guesses.get(name, values) for name, values in bound._plain_values(len(units)).items()}
        return bound.replace(centres=bound._fitted(start, cells, survey.weights.sum(keepdims=True), 200))

    def init(self, X: Array, resp: Array) -> Arrays:
        start = take(self.centres, np.zeros(resp.shape[1], dtype=int))
        return self._fitted(start, _quantiles(X, resp), resp.sum(axis=0) + 1, STARTING_STEPS)

    def _fitted(self, start: Arrays, cells: Array, rows: Array, n_steps: int) -> Arrays:
        """By L-BFGS, for quantiles (any, M, d) that stand for so many `rows` (M,)."""
        chart = Chart(self.domains(), start)

        def losses(params: Arrays) -> Array:
            means = np.fmax(self._log_densities(params, cells), -1e6).mean(axis=0)
            return np.asarray(-means - self._log_priors(params) / rows[:, None])

        def loss_and_gradient(free: Array) -> tuple[float, Array]:
            params = chart.from_free(free.reshape(chart.origin.shape))
            slopes = [(losses(up) - losses(down)) / (2 * STEP) for _, up, down in self._nudged(params)]
            return losses(params).sum(), np.hstack(slopes).ravel()

        bounds = chart.origin.reshape(-1, 1) + np.array([-20, 20])
        with np.errstate(all="ignore"):
            options = {"maxiter": n_steps}
            best = minimize(loss_and_gradient, chart.origin.ravel(), jac=True, bounds=bounds, options=options)
        return chart.reach(best.x.reshape(chart.origin.shape)) or start

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        n_per_column = len(params)
        return np.asarray((rows < n_per_column + 1) & (not self._is_discrete))

    def _of(self, method: str, params: Arrays) -> Callable[..., Array]:
        return partial(getattr(self._law, method), **params, **self._fixed)

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        shape = len(kernels), next(iter(params.values())).shape[1]
        return self._of("rvs", take(params, kernels))(size=shape, random_state=rng).astype(float)

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        means = self._of("mean", params)()
        return np.asarray(resp @ (means if np.isfinite(means).all() else self._of("median", params)()))

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return self.sample(params, kernels, rng)


def _domain(shape: Any) -> Domain:
    low, high = shape.domain if shape else (0, np.inf)
    low = round(low, 9)  # SciPy moves an open end inwards by the least amount
    if np.isinf(low):
        return Real()
    return Positive() if (low, high) == (0, np.inf) else Interval(low=low, high=round(high, 9))


def _quantiles(X: Array, resp: Array) -> Array:
    """(any, M, d), of each column's observed cells under each kernel's weights."""
    quantiles = np.full((len(QUANTILES), resp.shape[1], X.shape[1]), np.nan)
    for column, cells in enumerate(X.T):
        order = cells.argsort()[: np.count_nonzero(cells == cells)]
        for j, below in enumerate(resp[order].cumsum(axis=0).T if len(order) else ()):
            quantiles[:, j, column] = cells[order[below.searchsorted(QUANTILES * below[-1])]]
    return quantiles
