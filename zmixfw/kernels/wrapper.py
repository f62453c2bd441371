"""The base of a family that shows another family changed rows."""

from collections.abc import Collection, Sequence
from typing import Any, Self

from zmixfw.arrays import Array, Arrays
from zmixfw.domains import Domains
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.shortcuts import solver_for
from zmixfw.kernels.support import Support
from zmixfw.registry import resolve
from zmixfw.survey import Survey


class Wrapper(Kernel):
    """Hands every question on to `family`. `_shown` gives the rows that it sees, and `_inner` the survey."""

    family: Any = "full"

    @property
    def inner(self) -> Kernel:
        return self.family if isinstance(self.family, Kernel) else resolve(Kernel, self.family)

    def _shown(self, X: Array) -> Array:
        raise NotImplementedError

    def _inner(self, survey: Survey) -> Survey:
        raise NotImplementedError

    def _own(self, arrays: Arrays) -> Arrays:
        """The family's part of the parameters or statistics."""
        return arrays

    def validate(self) -> None:
        resolve(Kernel, self.family)

    @property
    def allows_missing(self) -> bool:
        return self.inner.allows_missing

    @property
    def allows_categories(self) -> bool:
        return self.inner.allows_categories

    @property
    def update_is_safe(self) -> bool:
        return self.inner.update_is_safe

    @property
    def is_background(self) -> bool:
        return self.inner.is_background

    @property
    def fewest_kernels(self) -> int:
        return self.inner.fewest_kernels

    @property
    def changes_units(self) -> bool:
        return self.inner.changes_units

    def in_words(self) -> str:
        return self.inner.in_words()

    def roles(self, n_kernels: int) -> Array:
        return self.inner.roles(n_kernels)

    def domains(self) -> Domains:
        return self.inner.domains()

    def supports(self, n_features: int) -> list[Support]:
        return self.inner.supports(n_features)

    def check_values(self, X: Array, names: Sequence[Any]) -> None:
        if not self.allows_missing or any(own != Support() for own in self.supports(X.shape[1])):
            self.inner.check_values(self._shown(X), names)

    def check_shapes(self, params: Arrays) -> None:
        self.inner.check_shapes(self._own(params))

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        self.inner.check_data(self._inner(survey), n_kernels)

    def embed(self, survey: Survey) -> Array:
        return self.inner.embed(self._inner(survey))

    def bind(self, survey: Survey, groups: Array) -> Self:
        return self.replace(family=self.inner.bind(self._inner(survey), groups))

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        return self.replace(
            family=solver_for(self.inner, [name for name in frozen if name in self.inner.domains()])
        )

    def init(self, X: Array, resp: Array) -> Arrays:
        return self.inner.init(self._shown(X), resp)

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        return self.inner.statistics(self._own(params), self._shown(X), resp)

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return self.inner.update(self._own(params), self._own(stats))

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        return self.inner.slopes(self._own(params), self._own(stats))

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        return {**stats, **self.inner.carry(self._own(stats), self._own(old), self._own(new))}

    def log_prior(self, params: Arrays) -> Array:
        return self.inner.log_prior(self._own(params))

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        return self.inner.collapsed(self._own(params), rows)

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        return self.inner.n_parameters(self._own(params), frozen)
