"""The adapter between scikit-learn's conventions and an immutable fitted value."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from zmixfw.arrays import Array
from zmixfw.backends import Backend
from zmixfw.data.frames import is_frame
from zmixfw.data.opening import in_memory, open_source
from zmixfw.data.schema import is_marker
from zmixfw.data.soft_labels import SoftLabels
from zmixfw.data.source import Partition, Source, as_column
from zmixfw.encoding import Finding
from zmixfw.estimators.renamed import check_option_names
from zmixfw.fitting.fitted import Fitted
from zmixfw.inspection.typicality import typicality
from zmixfw.kernels import Kernel
from zmixfw.registry import KINDS, RUN_TIME, get_registry, register, resolve

HANDFUL = 16
USUAL_PARTS = {"kernel": "auto", "constraint": "adaptive", "trainer": "auto", "backend": "cpu"}


def fitted_attribute(read: str | Callable[[Any], Any], doc: str) -> Any:
    """A read-only attribute, from a dotted path into the fitted value or a function of it. None is absent."""

    def get(estimator: "Estimator") -> Any:
        if not estimator.__sklearn_is_fitted__():
            check_is_fitted(estimator)
        if (value := (attrgetter(read) if isinstance(read, str) else read)(estimator.fitted_)) is None:
            raise AttributeError(f"This fit has no such attribute. {doc}")
        return value

    return property(get, doc=doc)


def _feature_names(fitted: Any) -> Array | None:
    names = fitted.schema.columns.names
    return np.array(names, dtype=object) if all(isinstance(name, str) for name in names) else None


def _with_options(kind: str, part: Any, options: dict[str, Any]) -> Any:
    """A part with these options, from None, a name or an instance. In a list, each one gets them."""
    if isinstance(part, list | tuple):
        return [_with_options(kind, member, options) for member in part]
    part = USUAL_PARTS[kind] if part is None else part
    part = get_registry().find(kind, part).cls() if isinstance(part, str) else part
    return part.set_params(**options)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Holds options and, once trained, one value in `fitted_`. Every other fitted attribute reads that."""

    fitted_: Any
    backend: Any = None
    unlabeled: Any = None

    columns_ = fitted_attribute(
        "schema.columns", "The columns' `names`, and the `levels` of categorical ones."
    )
    n_features_in_ = fitted_attribute(
        lambda fitted: len(fitted.schema.columns.names), "The number of columns."
    )
    feature_names_in_ = fitted_attribute(_feature_names, "The columns' names, if they are all text.")

    def __new__(cls, *_: Any, **options: Any) -> Self:
        check_option_names(cls.__name__, options, TypeError)
        return cast(Self, super().__new__(cls))

    @property
    def findings_(self) -> dict[Any, Finding]:
        """By column name, the steps, point masses, limits and wild cells that the model allows for."""
        names = self.columns_.names
        return {names[column]: finding for column, finding in self.fitted_.findings.items()}

    def typicality(self, X: Any) -> Any:
        """For each row, (n,): the chance that a row from the model, with the same gaps, is less likely.

        It is uniform on rows like the training ones, so `typicality(X) < 0.01` flags 1% of those, and any
        outliers or rows of an unknown class. A row with a new level gets 0, unless its column has a pool of
        rare levels. It is estimated from draws.

        Example:
            >>> from zmixfw import Mixture
            >>> fitted = Mixture().fit(np.random.default_rng(0).normal(size=(1000, 1)))
            >>> fitted.typicality([[0.0], [1.6], [9.0]]).round(1)
            array([1. , 0.1, 0. ])
        """
        source, fitted = self._open(X), self._main_mixture()
        schema, predictor = fitted.schema, fitted.predictor
        knots = fitted.choice.typicality_knots if fitted.choice else None
        return source.map(
            lambda part: typicality(predictor, knots, schema.matrix(part.X, unseen=-1)), np.empty(0)
        )

    def _main_mixture(self) -> Fitted:
        """The mixture that describes the rows."""
        fitted: Fitted = self.fitted_
        return fitted

    def holding(self, fitted: Any) -> Self:
        """A copy of this estimator that holds the given fitted value."""
        estimator = copy.copy(self)
        estimator.fitted_ = fitted
        return estimator

    def set_params(self, **params: Any) -> Self:
        """Set options. A nested one, such as `constraint__lam`, also works on a part given by name."""
        check_option_names(type(self).__name__, params, ValueError)
        for kind in KINDS:
            prefix = f"{kind}__"
            nested = {key.removeprefix(prefix): params[key] for key in params if key.startswith(prefix)}
            if nested and hasattr(self, kind):
                params = {key: value for key, value in params.items() if not key.startswith(prefix)}
                params[kind] = _with_options(kind, params.get(kind, getattr(self, kind)), nested)
        super().set_params(**params)
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A name registered at run time is unknown in worker processes, so its class travels along.
        registered = [
            (entry.name, entry.cls)
            for entry in get_registry().entries
            if entry.provider == RUN_TIME and getattr(self, entry.kind, None) == entry.name
        ]
        return {**super().__getstate__(), "_registered": registered}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        for name, cls in state.pop("_registered"):
            if not any(entry[:2] == (cls.kind, name) for entry in get_registry().entries):
                register(name, cls)
        super().__setstate__(state)

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(ValueError):  # a bad option is reported by fit
            kernel = getattr(self, "kernel", None) or "full"
            families = kernel if isinstance(kernel, list | tuple) else [kernel]
            tags.input_tags.allow_nan = all(resolve(Kernel, each).tags.allows_missing for each in families)
        return tags

    def _open(self, X: Any, y: Any = None, sample_weight: Any = None, *, afresh: bool = False) -> Source:
        """The user's rows. Unless training starts afresh, they must have the fitted columns."""
        if not afresh:
            check_is_fitted(self)
        if self.backend is not None:
            X, y, sample_weight = map(resolve(Backend, self.backend).read, (X, y, sample_weight))
        source = open_source(X, y if y is not None and is_classifier(self) else None, sample_weight)
        if not afresh:
            template = source.template
            # scikit-learn refuses names of several types, which the check below compares.
            if not is_frame(template) or len({isinstance(name, str) for name in template.columns}) == 1:
                native = template.to_native() if is_frame(template) else template
                validate_data(self, native, skip_check_array=True, reset=False)
            self.columns_.check(template)
        return source

    def _open_labelled(self, X: Any, y: Any, sample_weight: Any, *, afresh: bool = False) -> Source:
        if y is None and is_classifier(self):
            name = type(self).__name__
            raise ValueError(
                f"{name} requires y to be passed, but the target y is None. Use Mixture to cluster."
            )
        return self._open(X, y, sample_weight, afresh=afresh)

    def _targets(self, y: Any, soft_labels: Any) -> Any:
        """What training takes for y. Beside soft labels, y only names the classes."""
        if soft_labels is None:
            return y
        if not is_classifier(self):
            raise ValueError("soft_labels need a classifier. To start a clustering from labels, use init.")
        if y is None or hasattr(y, "__dask_graph__"):
            return SoftLabels.of(soft_labels, None)
        labels = as_column("y", y).ravel()
        return SoftLabels.of(soft_labels, np.unique(labels[~is_marker(labels, self.unlabeled)]))

    def _warn_of_unused_marker(self) -> None:
        """Some meta-estimators recode y, and so turn the marker into a class."""
        if (
            self.unlabeled is not None
            and not is_marker(np.array([np.nan]), self.unlabeled)[0]
            and not self.fitted_.seen.totals[-1]
        ):
            message = (
                f"No row has the label {self.unlabeled!r}, which unlabeled names. If y was recoded, as by "
                "VotingClassifier or BaggingClassifier, the unlabelled rows now form a class of their own."
            )
            warnings.warn(message, stacklevel=3)

    def _predictor(self) -> Any:
        predictor = self.fitted_.predictor
        return predictor if self.backend is None else predictor.on(resolve(Backend, self.backend))

    def _reader(self) -> Callable[[Any], Array]:
        """A function that turns new rows into numbers, and warns of far cells. It may go to a worker."""
        schema, seen = self.fitted_.schema, self.fitted_.seen
        return lambda X: seen.warn_if_far(schema.matrix(X), schema.columns.names)

    def _rows(self, X: Any, y: Any = None) -> tuple[Source, Array, Array | None]:
        """The source, with all its rows as numbers, and their class numbers if y is given."""
        source, schema = self._open(X, y), self.fitted_.schema
        whole = in_memory(source)
        labels = None if whole.y is None else schema.labels(whole.y)
        return source, np.asarray(self._reader()(whole.X), dtype=float), labels

    def _is_handful(self, X: Any) -> bool:
        """Whether X is a few rows that need none of the usual checks, which would take most of the time."""
        if type(X) is not np.ndarray or X.dtype != float or X.ndim != 2 or not 0 < len(X) <= HANDFUL:
            return False
        columns = self.columns_
        is_plain = not columns.from_frame and not columns.missing
        return is_plain and X.shape[1] == len(columns.names) and bool(np.isfinite(X).all())

    def _predict(self, X: Any, method: str, widths: tuple[int, ...] = (), labels: Array | None = None) -> Any:
        """Apply a method of the fitted value's predictor to each partition of X, and look up `labels`.

        `widths` is the shape of its answer for one row.
        """
        if self._is_handful(X):
            found = getattr(self.fitted_.predictor, method)(
                self.fitted_.seen.warn_if_far(X, self.columns_.names)
            )
            return found if labels is None else labels[found]
        source, read, function = self._open(X), self._reader(), getattr(self._predictor(), method)

        def on_partition(part: Partition) -> Array:
            found: Array = function(read(part.X))
            return found if labels is None else labels[found]

        kind = labels.dtype if labels is not None else int if method.startswith("likeliest") else float
        return source.map(on_partition, np.empty((0, *widths), kind))
