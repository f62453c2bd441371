"""The mixture for clustering and density estimation."""

from functools import partial
from typing import Any, Self

import attrs
import numpy as np
from sklearn.base import DensityMixin

from zmixfw.arrays import Array
from zmixfw.compute.rows import Batch
from zmixfw.data.schema import Schema
from zmixfw.estimators import criteria
from zmixfw.estimators.base import fitted_attribute
from zmixfw.estimators.criteria import Totals
from zmixfw.estimators.fitted import Fitted
from zmixfw.estimators.generative import Generative
from zmixfw.estimators.training import Options, train
from zmixfw.model import MixtureModel
from zmixfw.part import check_number
from zmixfw.survey import Survey

PATIENCE = 3


class Mixture(DensityMixin, Generative):  # type: ignore[misc]
    """An ordinary mixture, with the methods of scikit-learn's `GaussianMixture`.

    Args:
        n_kernels: M, or "auto" to count up from 1 until three counts in a row fail to lower the BIC.
            Default: that of the starting model, or else 1.
        max_kernels: The most that "auto" tries. Default: 50.
        constraint: A scheme for the weights, such as "equal-weights" or "pruning". Default: "shared".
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

    bic_table_ = fitted_attribute("bic_table", 'It needs n_kernels="auto".')

    def __init__(
        self,
        n_kernels: int | str | None = None,
        *,
        max_kernels: int = 50,
        kernel: Any = "full",
        constraint: Any = "shared",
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
        self.constraint = constraint
        self.trainer = trainer
        self.init = init
        self.n_init = n_init
        self.frozen = frozen
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def options(self, stream: bool = False) -> Options:
        check_number("max_kernels", self.max_kernels, 1, whole=True)
        is_auto = isinstance(self.n_kernels, str) and self.n_kernels == "auto"
        choose = partial(_train_by_bic, self.max_kernels) if is_auto else _train_one
        return self._checked_options(None if is_auto else self.n_kernels, self.constraint, None, choose)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch (n, d), by stepwise EM. A bad batch is refused and changes nothing."""
        return self._partial_fit(X, None, sample_weight, None)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return each row's likeliest kernel, (n,)."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> Any:
        """The likeliest kernel of each row, (n,)."""
        return self._predict(X, "likeliest_kernel")

    def predict_proba(self, X: Any) -> Any:
        """P(j | x), (n, M)."""
        return self._predict(X, "kernel_posterior", (self.model_.n_kernels,))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of log p(x) over the rows."""
        totals = criteria.totals(self._open(X, None, sample_weight), self.fitted_)
        return -totals.loss / totals.weight

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, Array]:
        """Draw rows (n, d) and their kernels (n,), in random order.

        `random_state` defaults to the estimator's. A model fitted on a data frame returns a data frame.
        """
        X, _, kernels = self._sample(n_samples, None, random_state)
        return X, kernels


def _train_one(options: Options, schema: Schema, survey: Survey) -> Fitted:
    return train(options.replace(n_kernels=options.kernel.fewest_kernels), schema, survey)


def _train_by_bic(max_kernels: int, options: Options, schema: Schema, survey: Survey) -> Fitted:
    table: list[tuple[int, float, int, float]] = []
    best = _train_one(options, schema, survey)
    for count in range(1, min(max_kernels, len(survey.X)) + 1):
        fitted = train(options.replace(n_kernels=count), schema, survey) if count > 1 else best
        totals = survey.rows.reduce(partial(_totals, fitted.model), Totals.merge)
        table.append((count, -totals.loss, fitted.n_parameters, totals.bic(fitted.n_parameters)))
        is_full = fitted.model.weights.min() * totals.weight > 0.5  # or else it is a smaller count again
        if is_full and table[-1][-1] < table[best.n_kernels - 1][-1]:
            best = fitted
        elif count - best.n_kernels >= PATIENCE:
            break
    names = "n_kernels", "log_likelihood", "n_parameters", "bic"
    return attrs.evolve(
        best, bic_table=dict(zip(names, map(np.array, zip(*table, strict=True)), strict=True))
    )


def _totals(model: MixtureModel, batch: Batch) -> Totals:
    return Totals.of(model, batch.X, None, batch.weights)
