"""The methods of an estimator that is one mixture: fitting, densities, imputation and criteria."""

from typing import Any, Self

import attrs
import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from zmixfw.arrays import Array
from zmixfw.backends import Backend
from zmixfw.compute.threads import hold_blas
from zmixfw.constraints import Constraint
from zmixfw.data.frames import as_frame, is_frame
from zmixfw.data.opening import open_source
from zmixfw.data.schema import Schema
from zmixfw.data.source import Partition
from zmixfw.estimators import streams, warm_starts
from zmixfw.estimators.base import Estimator, fitted_attribute
from zmixfw.estimators.progress import Callback, Watch, part_names
from zmixfw.fitting import setup
from zmixfw.fitting.fitted import Fitted
from zmixfw.fitting.preparation import check_preprocess
from zmixfw.inspection.summary import Summary, summarise
from zmixfw.kernels import Kernel
from zmixfw.part import check_number
from zmixfw.registry import resolve
from zmixfw.selection.clusters import criteria
from zmixfw.selection.request import Request, SearchSpace
from zmixfw.trainers import Trainer

USUAL_TOL = 1e-6
LIVE_ROWS = 0.01


class Generative(Estimator):
    """A subclass gives its options through `options`, and may have the option `unlabeled`."""

    fitted_: Fitted
    kernel: Any
    trainer: Any
    init: Any
    n_init: int
    frozen: Any
    max_iter: int
    tol: float | None
    warm_start: bool
    random_state: Any
    verbose: int | str
    missing_values: Any
    preprocess: Any

    model_ = fitted_attribute("model", "The `MixtureModel`.")
    history_ = fitted_attribute(
        "history", "For each run, the objective at its start and after each iteration."
    )
    n_iter_ = fitted_attribute("n_iter", "The iterations of all those runs.")
    converged_ = fitted_attribute("converged", "Whether training converged.")
    choice_ = fitted_attribute("choice", "It is set where the estimator chose its own size or family.")
    n_kernels_ = fitted_attribute("n_kernels", "The M that was asked for, implied or chosen.")
    n_live_kernels_ = fitted_attribute(
        lambda fitted: int(np.count_nonzero(fitted.kernel_shares * fitted.seen.totals.sum() > LIVE_ROWS)),
        "The kernels that hold any rows.",
    )
    n_parameters_ = fitted_attribute(
        "n_parameters", "The free parameters, without masked, frozen and empty ones."
    )

    def options(self, stream: bool = False) -> Request:
        """The options, checked, as the value that training takes."""
        raise NotImplementedError

    def _checked_options(
        self,
        n_kernels: Any,
        kernel: Any,
        constraint: Any,
        class_prior: Any,
        space: SearchSpace | None,
    ) -> Request:
        check_number("n_init", self.n_init, 1, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("tol", tol := USUAL_TOL if self.tol is None else self.tol, 0)
        setup.check_init(self.init)
        check_preprocess(self.preprocess)
        constraint = resolve(Constraint, constraint)
        if n_kernels is None:
            n_kernels = constraint.implied_n_kernels() or getattr(self.init, "n_kernels", None)
        else:
            check_number("n_kernels", n_kernels, 1, whole=True)
        return Request(
            kernel=resolve(Kernel, "auto" if kernel is None else kernel),
            constraint=constraint,
            trainer=resolve(Trainer, "auto" if self.trainer is None else self.trainer),
            n_kernels=n_kernels and int(n_kernels),
            space=space,
            class_prior=class_prior,
            init=self.init,
            n_init=self.n_init,
            frozen=self.frozen,
            max_iter=self.max_iter,
            tol=tol,
            is_tol_given=self.tol is not None,
            seed=int(check_random_state(self.random_state).randint(2**31)),
            preprocess=self.preprocess,
            backend=resolve(Backend, "cpu" if self.backend is None else self.backend),
        )

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        soft_labels: Any = None,
        callback: Callback = None,
    ) -> Self:
        """Train on X. If this raises, the estimator stays as it was.

        Args:
            X: (n, d), an array, data frame, memory map or Dask collection. NaN is a missing cell.
            y: (n,), the labels. `Mixture` ignores them.
            sample_weight: (n,). A weight of 2 is the same as the row given twice. Weights that are not
                all whole numbers are shares, and are scaled to a mean of 1. Default: 1.
            soft_labels: (n, K), for a classifier, in place of y. Entry k is how likely the row's label would
                be if its class were k: 0 and 1 for a set of possible classes, and all ones for no label.
                The classes are a data frame's column names, or those of y, or else 0 to K − 1.
            callback: Called with a `Progress` after each iteration. It may return True to stop.
        """
        last = self.fitted_ if self.warm_start and self.__sklearn_is_fitted__() else None
        choice, y = None, self._targets(y, soft_labels)
        with hold_blas():
            source, options = self._open_labelled(X, y, sample_weight, afresh=not last), self.options()
            schema = Schema.discover(
                source, self.unlabeled, last and last.schema.classes, self.missing_values
            )
            if last:
                schema = attrs.evolve(
                    schema, columns=attrs.evolve(last.schema.columns, missing=schema.columns.missing)
                )
            survey = schema.survey(source.rows(schema.batches))
            if last and warm_starts.suits(last, options, survey):
                choice = None if options.n_kernels else last.choice
                options = warm_starts.continuing(last, options, survey, choice)
            options = _seeded(options, X, sample_weight, schema)
            fitted = self._watch(callback).train(options, schema, survey, [])
        self.fitted_ = attrs.evolve(fitted, choice=choice) if choice else fitted
        self._warn_of_unused_marker()
        return self

    def resume(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        soft_labels: Any = None,
        callback: Callback = None,
    ) -> Self:
        """Finish a stopped or checkpointed fit on the same data. The result is that of an unbroken fit."""
        source, options, schema = (
            self._open_labelled(X, self._targets(y, soft_labels), sample_weight),
            self.options(),
            self.fitted_.schema,
        )
        if (at := self.fitted_.checkpoint) is None:
            raise ValueError("This fit ran to its end, so there is nothing to resume. See warm_start.")
        if at.parts != part_names(options):
            raise ValueError(f"The checkpoint was made with other parts: {at.parts}. Fit afresh.")
        options = options.replace(
            seed=at.seed, init=options.init if at.init is None else at.init, n_kernels=at.n_kernels
        )
        with hold_blas():
            options = _seeded(options, X, sample_weight, schema)
            survey = schema.survey(source.rows(schema.batches))
            self.fitted_ = self._watch(callback).train(options, schema, survey, at.marks)
        return self

    def _watch(self, callback: Callback) -> Watch:
        return Watch(type(self).__name__, self.verbose, callback, self.holding)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        last = self.fitted_ if self.__sklearn_is_fitted__() else None
        with hold_blas():
            source, options = (
                self._open_labelled(X, y, sample_weight, afresh=not last),
                self.options(stream=True),
            )
            classes = last.schema.classes if last and classes is None else classes
            found = Schema.discover(source, self.unlabeled, classes, self.missing_values, count=True)
            if last:  # labels to start from are for the first batch alone
                options = (
                    options.replace(init="auto", n_kernels=last.n_kernels)
                    if setup.is_labels(self.init)
                    else options
                )
                self.fitted_ = streams.go_on(options, last, source, found)
            else:
                self.fitted_ = streams.begin(_seeded(options, X, sample_weight, found), source, found)
        return self

    def score_samples(self, X: Any) -> Any:
        """log p(x) for each row, (n,). Missing cells are integrated out."""
        return self._predict(X, "log_density")

    def impute(self, X: Any, y: Any = None) -> Any:
        """X with each missing cell replaced by its conditional expectation, or its likeliest level.

        A classifier uses the labels `y` (n,) where they are known. A data frame comes back as a data frame.
        A cell that was given is never changed, unless `missing_values` names its value.
        """
        if not hasattr(X, "__dask_graph__") and (frame := as_frame(X)) is not None and not len(frame):
            return frame.clone().to_native()  # as a Dask partition may be
        source, schema, predictor = self._open(X, y), self.fitted_.schema, self.fitted_.predictor
        read = self._reader()

        def fill(part: Partition) -> Array:
            return predictor.impute(read(part.X), None if part.y is None else schema.labels(part.y))

        filled = source.map(fill, np.empty((0, len(schema.columns.names))))
        if is_frame(source.template) and isinstance(filled, np.ndarray):
            return schema.columns.fill(source.template, filled)
        if schema.columns.levels:
            raise ValueError(
                "For a Dask data frame with categories, call X.map_partitions(estimator.impute)."
            )
        return filled

    def draw_missing(
        self, X: Any, y: Any = None, *, n_draws: int = 20, random_state: Any = None
    ) -> list[Any]:
        """Copies of X (n, d), each with its missing cells drawn given the rest of their rows.

        Their spread shows how much a cell is in doubt, for multiple imputation or for an interval on any
        column. A classifier uses the labels `y` (n,) where they are known. `random_state` defaults to the
        estimator's.

        Example:
            >>> from zmixfw import Mixture
            >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
            >>> draws = Mixture(random_state=0).fit(X).draw_missing([[1.0, np.nan]], n_draws=500)
            >>> np.quantile(draws, [0.1, 0.9], axis=0)[:, 0, 1].round().astype(int)  # an 80% interval
            array([0, 2])
        """
        check_number("n_draws", n_draws, 1, whole=True)
        source, rows, labels = self._rows(X, y)
        rng = check_random_state(self.random_state if random_state is None else random_state)
        tables = list(self.fitted_.predictor.draw_missing(rows, labels, n_draws, rng))
        return (
            [self.columns_.fill(source.template, table) for table in tables]
            if is_frame(source.template)
            else tables
        )

    def summary(self, X: Any = None) -> Summary:
        """What was chosen, and each kernel's size, classes and profile. Print it, or show it in a notebook.

        The columns that set a kernel apart come first. A classifier also says which columns it relies on,
        judged on the rows X (n, d) or else on its draws. Only a family with no sampler needs X.

        Example:
            >>> from zmixfw import Mixture
            >>> Mixture(2).fit([[0.1], [0.2], [5.1], [5.2]]).summary().splitlines()[0]
            'A mixture of 2 clusters, fitted to 4 rows and 1 column.'
        """
        check_is_fitted(self)
        class_posterior = self.fitted_.predictor.class_posterior if is_classifier(self) else None
        return summarise(self.fitted_, None if X is None else self._rows(X)[1], class_posterior)

    def _sample(self, n_samples: int, label: int | None, random_state: Any) -> tuple[Any, Array, Array]:
        model, columns = self.model_, self.columns_
        check_number("n_samples", n_samples, 1, whole=True)
        X, classes, kernels = model.sample(
            n_samples, label, self.random_state if random_state is None else random_state
        )
        return columns.decode(X) if columns.from_frame else X, classes, kernels

    def bic(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better. A classifier given `y` scores p(x, k)."""
        return criteria.totals(self._open(X, y, sample_weight), self.fitted_).bic(self.n_parameters_)

    def aic(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better. A classifier given `y` scores p(x, k)."""
        return 2 * (
            criteria.totals(self._open(X, y, sample_weight), self.fitted_).loss + self.fitted_.n_parameters
        )

    def icl(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The integrated completed likelihood: BIC less 2 Σ log max_j P(j | row). Lower is better."""
        return criteria.totals(self._open(X, y, sample_weight), self.fitted_, entropy=True).bic(
            self.n_parameters_
        )


def _seeded(options: Request, X: Any, weights: Any, schema: Schema) -> Request:
    """With labels to start from turned into a sample of rows. They imply the number of kernels."""
    if not setup.is_labels(options.init):
        return options
    try:
        seeds = setup.Seeds.of(open_source(X, options.init, weights), schema.columns)
    except ValueError as error:
        raise ValueError(f"init must give each row a label, as y would. {error}") from None
    return options.replace(init=seeds, n_kernels=options.n_kernels or seeds.resp.shape[1])
