"""The mixture for clustering and density estimation."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, DensityMixin, TransformerMixin

from zmixfw.arrays import Array
from zmixfw.estimators.base import fitted_attribute
from zmixfw.estimators.generative import Generative
from zmixfw.inspection.moments import compact_covariances, kernel_moments
from zmixfw.kernels import Kernel
from zmixfw.part import check_number
from zmixfw.registry import resolve
from zmixfw.selection.clusters import criteria
from zmixfw.selection.clusters.choice import ClusteringSpace
from zmixfw.selection.request import Request


class Mixture(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, Generative):  # type: ignore[misc]
    """A mixture for clustering and densities, with the methods of scikit-learn's `GaussianMixture`.

    Args:
        n_kernels: M, a list of counts to choose from, or "auto" for any up to `max_kernels`. Default: what
            the start or the constraint implies, or else 1.
        max_kernels: The most that "auto" tries. Default: 50.
        criterion: What chooses: "bic", "icl", "aic", or "half-icl" (default), the mean of the first two.
        kernel: A family, as a name or a `Kernel`, or a list to choose from. Default: chosen among mclust's 14
            forms if the count is chosen, and otherwise "full".
        constraint: A scheme for the weights, such as "equal-weights" or "pruning". Default: "shared".
        n_init: The number of starts. The best after a short run goes on. Default: 5.

    The other options, and the attributes `model_`, `history_`, `n_iter_`, `converged_` and `n_kernels_`, are
    those of `MixtureClassifier`.

    Attributes:
        weights_, means_, covariances_: Shaped as `GaussianMixture`'s, for the modelled numeric columns.
            They are in your units, and count point masses in. What is not Gaussian is estimated from draws.
        choice_: What was chosen, if anything was. Print it for words.
        bic_table_: What it was chosen from: arrays "kernel", "n_kernels", "log_likelihood", "n_parameters"
            and one for each criterion, where lower is better; "chosen" and "converged". All were trained to
            the end.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0], [8], [16]], 100, axis=0)
        >>> Mixture(n_kernels="auto", random_state=0).fit(X).n_kernels_
        3
    """

    bic_table_ = fitted_attribute(
        lambda fitted: fitted.choice and fitted.choice.trials, 'It needs n_kernels="auto", or a list.'
    )
    weights_ = fitted_attribute("kernel_shares", "(M,), each cluster's share of the rows.")
    means_ = fitted_attribute(
        lambda fitted: (kernel_moments(fitted) or [None])[0],
        "It needs numeric columns, and a family that draws.",
    )
    covariances_ = fitted_attribute(compact_covariances, "It needs numeric columns, and a family that draws.")
    _n_features_out = fitted_attribute("model.n_kernels", "The width of `transform`.")

    def __init__(
        self,
        n_kernels: Any = None,
        *,
        max_kernels: int = 50,
        criterion: str = "half-icl",
        kernel: Any = None,
        constraint: Any = "shared",
        trainer: Any = None,
        init: Any = "auto",
        n_init: int = 5,
        frozen: Any = (),
        max_iter: int = 1000,
        tol: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        verbose: int | str = 0,
        missing_values: Any = None,
        preprocess: bool | str = "auto",
        backend: Any = None,
    ) -> None:
        self.n_kernels = n_kernels
        self.max_kernels = max_kernels
        self.criterion = criterion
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
        self.missing_values = missing_values
        self.preprocess = preprocess
        self.backend = backend

    def options(self, stream: bool = False) -> Request:
        check_number("max_kernels", self.max_kernels, 1, whole=True)
        if not isinstance(self.criterion, str) or self.criterion not in criteria.CRITERIA:
            raise ValueError(f"criterion must be one of {list(criteria.CRITERIA)}; got {self.criterion!r}.")
        space = self._space()
        if space is None:
            return self._checked_options(self.n_kernels, self.kernel, self.constraint, None, None)
        kernel = space.families[0] if space.families else self.kernel
        options = self._checked_options(None, kernel, self.constraint, None, space)
        is_settled = options.n_kernels or not isinstance(self.init, str)
        if is_settled and (len(space.families) > 1 or np.ndim(self.n_kernels) == 1):
            raise ValueError("init or constraint settles the model, so n_kernels and kernel cannot be lists.")
        return options

    def _space(self) -> ClusteringSpace | None:
        """What there is to choose among, if anything."""
        is_auto = isinstance(self.n_kernels, str) and self.n_kernels == "auto"
        lists_families = isinstance(self.kernel, list | tuple)
        if is_auto:
            counts = list(range(1, self.max_kernels + 1))
        elif np.ndim(self.n_kernels) == 1:
            counts = list(self.n_kernels)
        elif lists_families:
            counts = [1 if self.n_kernels is None else self.n_kernels]
        else:
            return None
        families = [resolve(Kernel, family) for family in self.kernel] if lists_families else []
        if not counts or (lists_families and not families):
            raise ValueError("A list of counts or of kernels to choose from cannot be empty.")
        for count in counts:
            check_number("Each of n_kernels", count, 1, whole=True)
        return ClusteringSpace(sorted(set(map(int, counts))), not is_auto, families, self.criterion)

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

    def transform(self, X: Any) -> Any:
        """The same as `predict_proba`, so that the clusters can be features in a pipeline."""
        return self.predict_proba(X)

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
