"""The mixture for clustering and density estimation."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin

from zmixfw.arrays import Array
from zmixfw.constraints import Constraint, Shared
from zmixfw.data.schema import Schema
from zmixfw.data.source import Source
from zmixfw.engine import Fit, Problem
from zmixfw.estimators.criteria import Totals, n_parameters
from zmixfw.estimators.online import OnlineEstimator
from zmixfw.estimators.records import Attempt
from zmixfw.estimators.single import Callback
from zmixfw.model import MixtureModel
from zmixfw.part import check_number
from zmixfw.survey import Survey

PATIENCE = 3


class Mixture(DensityMixin, OnlineEstimator):  # type: ignore[misc]
    """An ordinary mixture, with the methods of scikit-learn's `GaussianMixture`.

    Args:
        n_kernels: M, or "auto" to count up from 1 until three counts in a row fail to lower the BIC.
            Default: that of the starting model, or else 1.
        max_kernels: The most that "auto" tries. Default: 50.
        n_init: The number of starts. The best after a short run goes on. Default: 4.

    The other options, and the attributes `model_`, `history_`, `n_iter_`, `converged_` and `n_kernels_`, are
    those of `MixtureClassifier`.

    Attributes:
        bic_table_: Under "auto": arrays "n_kernels", "log_likelihood", "n_parameters" and "bic", with an
            entry for each count tried.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0], [8], [16]], 100, axis=0)
        >>> Mixture(n_kernels="auto", random_state=0).fit(X).n_kernels_
        3
    """

    def __init__(
        self,
        n_kernels: int | str | None = None,
        *,
        max_kernels: int = 50,
        kernel: Any = "full",
        trainer: Any = "squarem",
        init: Any = "auto",
        n_init: int = 4,
        frozen: Any = (),
        max_iter: int = 1000,
        tol: float = 1e-6,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_kernels = n_kernels
        self.max_kernels = max_kernels
        self.kernel = kernel
        self.trainer = trainer
        self.init = init
        self.n_init = n_init
        self.frozen = frozen
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def _labels(self, y: Any) -> Any:
        return None

    def _discover(self, source: Source, classes: Any = None) -> Schema:
        return Schema.discover(source)

    def _constraint(self) -> Constraint:
        return Shared()

    def _class_prior(self, totals: Array) -> Array:
        return np.ones(1)

    def _given_n_kernels(self) -> int | None:
        check_number("max_kernels", self.max_kernels, 1, whole=True)
        if self.n_kernels is None or (isinstance(self.n_kernels, str) and self.n_kernels == "auto"):
            return None
        check_number("n_kernels", self.n_kernels, 1, whole=True)
        return int(self.n_kernels)

    def _fit_survey(self, survey: Survey, attempt: Attempt, callback: Callback = None) -> None:
        self.__dict__.pop("bic_table_", None)
        super()._fit_survey(survey, attempt, callback)

    def _train_any_size(
        self, survey: Survey, train: Callable[[int], tuple[Problem, Fit]]
    ) -> tuple[Problem, Fit]:
        if self.n_kernels is None:
            return train(1)
        table: list[tuple[int, float, int, float]] = []
        best_count = 1
        for count in range(1, min(self.max_kernels, len(survey.X)) + 1):
            problem, fit = train(count)
            model = fit.model(problem)
            totals = _totals(model, survey)
            size = n_parameters(model, problem.frozen, survey.totals)
            table.append((count, -totals.loss, size, totals.bic(size)))
            # With an empty kernel, this is a smaller count again, whatever rounding says.
            if count == 1 or (
                table[-1][-1] < table[best_count - 1][-1] and model.weights.min() * totals.weight > 0.5
            ):
                best, best_count = (problem, fit), count
            elif count - best_count >= PATIENCE:
                break
        names = "n_kernels", "log_likelihood", "n_parameters", "bic"
        self.bic_table_ = dict(zip(names, map(np.array, zip(*table, strict=True)), strict=True))
        return best

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch (n, d), by stepwise EM. A bad batch is refused and changes nothing."""
        return self._partial_fit(X, None, sample_weight, None)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's likeliest kernel, (n,)."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> Any:
        """The likeliest kernel of each row, (n,)."""
        return self._map(X, self._posterior(MixtureModel.likeliest_kernel))

    def predict_proba(self, X: Any) -> Any:
        """P(j | x), (n, M)."""
        return self._map(X, self._posterior(MixtureModel.kernel_posterior))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of log p(x) over the rows."""
        totals = self._totals(X, None, sample_weight)
        return -totals.loss / totals.weight

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, Array]:
        """Draw rows (n, d) and their kernels (n,), in random order.

        `random_state` defaults to the estimator's. A model fitted on a data frame returns a data frame.
        """
        X, _, kernels = self._sample(n_samples, None, random_state)
        return X, kernels


def _totals(model: MixtureModel, survey: Survey) -> Totals:
    return survey.rows.reduce(lambda batch: Totals.of(model, batch.X, None, batch.weights), Totals.merge)
