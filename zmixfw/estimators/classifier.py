"""The classifier."""

from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array
from zmixfw.estimators.base import fitted_attribute
from zmixfw.estimators.generative import Generative
from zmixfw.estimators.labelled import Labelled
from zmixfw.selection.classes.choice import ClassifierSpace
from zmixfw.selection.request import Request


class MixtureClassifier(Labelled, Generative):
    """Classifies by Bayes' rule, with class densities that draw on one pool of kernels.

    Unless `n_kernels` is given or implied, held-out rows choose the size and whatever else is left open, and
    calibrate the probabilities. With `n_kernels`, it is the published method: no search, no temperature.

    Args:
        n_kernels: M, for all classes together. Default: what the constraint or the starting model implies,
            or else chosen.
        kernel: The family, as a name or a `Kernel`. Default: chosen, or "full" with `n_kernels`. Text,
            category and boolean columns of a data frame are modelled as categorical beside it.
        constraint: The sharing scheme, as a name or a `Constraint`. Default: chosen, or else "adaptive".
        trainer: A name or a `Trainer`. Default: "auto", or if the size is chosen, only as many steps as
            help on held-out rows.
        class_prior: P(k), as a list in the order of `classes_`, a dict, or "balanced" for equal ones.
            Default: the classes' shares.
        unlabeled: The label that marks a row of unknown class, such as -1 or NaN. Default: none.
        init: "kmeans", "class-kmeans", "random", "peak", "hierarchical", "sphered", "flat", or "auto"
            (default) for a mix. Or a `MixtureModel`, or labels (n,), whose sorted values are the kernels.
        n_init: The number of starts. The best after a short run goes on. Default: 8.
        frozen: Parameters that keep their starting values, such as ("means", "weights"). Default: none.
        max_iter: The most iterations in one run. Default: 1000.
        tol: A run stops when the estimated remaining gain for each row is below this. 0 runs `max_iter`
            iterations. Default: 1e-6, and a large fit also stops once its gains are too small to matter.
        warm_start: Start each `fit` from the last model. Default: False.
        random_state: The seed of the starts, and of `sample`. Default: none.
        verbose: Show a progress bar: at once for 1, or for "slow" after two seconds. Default: 0.
        missing_values: What stands for a missing cell besides NaN: a value such as -9999, a list, or a dict
            of those by column. Default: nothing.
        preprocess: Whether to allow for rounding, point masses and wild cells. If False, the kernels see the
            numbers as they are. Default: "auto", which is on unless the family's `prior_strength` is 0.
        backend: What runs the passes over the rows, as a name or a `Backend`. It is not saved.
            Default: "cpu".

    Attributes:
        model_: The `MixtureModel`.
        classes_: (K,), the sorted labels.
        z_: (M, K), 1 where a class may use a kernel. For adaptive r, this is Z*.
        r_: (M, K), the r of training. For adaptive r, this is what its first phase learned.
        history_: For each run behind the model, the objective at its start and after each iteration.
        n_iter_: The iterations of all those runs.
        converged_: Whether training converged. A search often stops it sooner, on purpose.
        choice_: What was chosen, with its `temperature` and all the `trials`. Print it for words.
        findings_: By column name, the steps, point masses, limits and wild cells that are allowed for.
        n_kernels_: The M that was asked for or implied. Some trainers return more kernels.
        n_live_kernels_: The model's kernels that hold any rows. A scheme such as `Pruning` empties some.

    Example:
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> MixtureClassifier(random_state=0).fit(X, y).predict(X[[0, 50, 100]])
        array([0, 1, 2])
    """

    z_ = fitted_attribute("model.z", "(M, K), 1 where a class may use a kernel.")
    r_ = fitted_attribute(
        lambda fitted: np.vstack([member.r for member in fitted.members]), "(M, K), the r of training."
    )

    def __init__(
        self,
        n_kernels: int | None = None,
        *,
        kernel: Any = None,
        constraint: Any = None,
        trainer: Any = None,
        class_prior: Any = None,
        unlabeled: Any = None,
        init: Any = "auto",
        n_init: int = 8,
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
        self.kernel = kernel
        self.constraint = constraint
        self.trainer = trainer
        self.class_prior = class_prior
        self.unlabeled = unlabeled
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
        space = ClassifierSpace(
            is_scheme_open=self.constraint is None,
            is_trainer_open=self.trainer is None,
            may_refine=not stream,
        )
        constraint = "adaptive" if self.constraint is None else self.constraint
        return self._checked_options(self.n_kernels, self.kernel, constraint, self.class_prior, space)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch (n, d), by stepwise EM. A bad batch is refused and changes nothing.

        The first call needs `classes`, all the labels that the stream will hold. A batch may lack some.
        """
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._partial_fit(X, y, sample_weight, classes)

    def sample(self, n_samples: int = 1, label: Any = None, random_state: Any = None) -> tuple[Any, Array]:
        """Draw rows (n, d) and their labels (n,), from the class `label` alone if it is given.

        `random_state` defaults to the estimator's. A model fitted on a data frame returns a data frame.
        """
        known = self.classes_.tolist()
        if label is not None and label not in known:
            raise ValueError(f"The label {label!r} is not among {known}.")
        X, classes, _ = self._sample(n_samples, None if label is None else known.index(label), random_state)
        return X, self.classes_[classes]
