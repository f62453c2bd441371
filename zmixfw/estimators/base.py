"""What every estimator shares: names of parts, safe fitting, and reading rows to predict."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from zmixfw.arrays import Array
from zmixfw.data.columns import Columns
from zmixfw.data.frames import is_frame
from zmixfw.data.schema import Schema
from zmixfw.data.source import Encode, Partition, Source, open_source
from zmixfw.registry import KINDS, RUN_TIME, get_registry, register
from zmixfw.rows import Rows
from zmixfw.sketch import Sketch, sketch
from zmixfw.survey import Survey
from zmixfw.threads import hold_blas


class Estimator(BaseEstimator):  # type: ignore[misc]
    _schema: Schema

    def set_params(self, **params: Any) -> Self:
        """Set options. A nested one, such as `constraint__lam`, also works on a part given by name."""
        for kind in {key.partition("__")[0] for key in params if "__" in key}.intersection(KINDS):
            if isinstance(name := params.get(kind, getattr(self, kind, None)), str):
                params[kind] = get_registry().find(kind, name).cls()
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
        return hasattr(self, "_schema")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(ValueError):  # a bad option is reported by fit
            tags.input_tags.allow_nan = self._allows_missing()
        return tags

    @property
    def columns_(self) -> Columns:
        """The training columns: their `names`, and the `levels` of the categorical ones by column number."""
        check_is_fitted(self)
        return self._schema.columns

    def _labels(self, y: Any) -> Any:
        """The labels to use: y for a classifier, and None for a clusterer."""
        raise NotImplementedError

    def _allows_missing(self) -> bool:
        raise NotImplementedError

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """A copy to work on. It replaces this estimator's state only if nothing goes wrong."""
        draft = copy.copy(self)
        with hold_blas():
            yield draft
        self.__dict__.clear()
        self.__dict__.update(vars(draft))

    def _open(self, X: Any, y: Any = None, sample_weight: Any = None, *, reset: bool = False) -> Source:
        if not reset:
            check_is_fitted(self)
        source = open_source(X, y, sample_weight)
        template = source.template
        validate_data(
            self, template.to_native() if is_frame(template) else template, skip_check_array=True, reset=reset
        )
        if not reset:
            self._schema.columns.check(source.template)
        return source

    def _survey(self, source: Source, encode: Encode | None = None) -> Survey:
        rows = source.rows(encode or self._schema.batches)
        return self._survey_of(sketch(rows, len(self._schema.classes)).looked_over(rows), rows)

    def _survey_of(self, found: Sketch, rows: Rows) -> Survey:
        return found.survey(rows, self._schema.columns.names, self._schema.columns.n_levels)

    def _map(self, X: Any, function: Callable[[Array], Array]) -> Any:
        """Apply a function of numeric rows to X, a partition at a time."""
        source, schema = self._open(X), self._schema

        def on_partition(part: Partition) -> Array:
            return function(schema.matrix(part.X))

        return source.map(on_partition, lambda: function(np.zeros((1, len(schema.columns.names)))))
