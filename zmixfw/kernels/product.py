"""Kernels that give groups of columns their own families."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import Any, Self
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index
from zmixfw.kernels.base import Kernel, Resolved, Transform
from zmixfw.kernels.categorical import Categorical
from zmixfw.kernels.composite import Composite, Group, groups_of, join
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.factors import Factorisation
from zmixfw.kernels.gate import Gate
from zmixfw.kernels.shortcuts import evaluator_for, solver_for
from zmixfw.kernels.splines import LogLinear, Splines
from zmixfw.kernels.support import Support, grouped
from zmixfw.kernels.surrogates import Surrogate
from zmixfw.part import column_number
from zmixfw.survey import Survey

# Every step of training asks for a product's groups several times.
_GROUPS = WeakKeyDictionary["Product", tuple[Any, list[Group]]]()


class Product(Composite):
    """Within a kernel, groups of columns are independent, and each has its own family.

    Parameters keep their names. A name that two groups use gets the group's number, as in "means_0".

    Args:
        parts: Pairs of a family (a name or an instance) and its columns (names or numbers). Default: none.
        rest: The family of the numeric columns in no group. Default: "full". Text, category and boolean
            columns in no group are categorical.

    Example:
        >>> from zmixfw import Mixture
        >>> kernel = Product(parts=[("categorical", [0])], rest="diagonal")
        >>> sorted(Mixture(kernel=kernel).fit([[0, 1.5], [1, 2.5], [1, 2.0]]).model_.params)
        ['means', 'probabilities', 'variances']
    """

    def _groups(self) -> list[Group]:
        """The groups of a bound product, whose `parts` cover all columns by number."""
        if (known := _GROUPS.get(self)) is None or known[0] is not self.parts:
            groups = groups_of(
                self._families()[: len(self.parts)], [list(columns) for _, columns in self.parts]
            )
            _GROUPS[self] = known = self.parts, groups
        return known[1]

    def _columns_of(self, group: Group, n_columns: int) -> Sequence[int]:
        return list(group.share)

    def _columns(self, n_rows: int, function: Callable[[Group], Array]) -> Array:
        groups = self._groups()
        cells = np.empty((n_rows, 1 + max(max(group.share) for group in groups)))
        for group in groups:
            cells[:, group.share] = function(group)
        return cells

    def _assign(self, survey: Survey) -> Iterator[tuple[Kernel, Survey]]:
        """Each family with the survey of its columns, the columns in no group included."""
        names, families = list(survey.names), self._families()
        groups = [
            [column_number("The product", column, names) for column in columns] for _, columns in self.parts
        ]
        uses = np.bincount([place for group in groups for place in group], minlength=len(names))
        modelled = (
            [
                place
                for family, group in zip(families, groups, strict=False)
                for place, support in zip(group, family.supports(len(group)), strict=True)
                if support.values != "given"
            ]
            if uses.max() > 1
            else []
        )
        for place in (place for place in modelled if uses[place] > 1):
            raise ValueError(f"Column {names[place]!r} is in more than one group of the product.")
        numeric, text = (
            np.flatnonzero((uses == 0) & (is_text == (survey.n_levels > 0))) for is_text in (0, 1)
        )
        if self.rest is None and len(numeric):
            raise ValueError(f"Column {names[numeric[0]]!r} is in no group of the product, and rest is None.")
        assigned: list[tuple[Kernel, Any]] = [
            *zip(families, [*groups, numeric], strict=False),
            (Categorical(), text),
        ]
        for family, places in assigned:
            if len(places):
                selected = survey.select(np.array(places))
                _check_categories(family, selected)
                yield family, selected

    def beside(self, family: Kernel, columns: list[int], survey: Survey) -> Self:
        """With `family` for the given columns. Another keeps one of them only if it is conditional on it."""
        parts = []
        for other, selected in self._assign(survey):
            pairs = zip(_places(selected, survey), other.supports(len(selected.names)), strict=True)
            if kept := [
                place for place, support in pairs if place not in columns or support.values == "given"
            ]:
                parts.append((other, kept))
        return self.replace(parts=[(family, columns), *parts], rest=None)

    def validate(self) -> None:
        is_listed = isinstance(self.parts, list | tuple)
        if not is_listed or not all(_is_pair(part) for part in self.parts):
            raise ValueError(f"parts must list pairs such as ('full', ['x', 'y']); got {self.parts!r}.")
        for family in self._families():
            family.validate()

    allows_categories = True

    def roles(self, n_kernels: int) -> Array:
        roles = np.array([family.roles(n_kernels) for family in self._families()]).T
        numbers = np.unique(roles, axis=0, return_inverse=True)[1].ravel()
        return np.where((roles < 0).any(axis=1), -1 - numbers, numbers)

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        for family, selected in self._assign(survey):
            family.check_data(selected, n_kernels)

    def check_values(self, X: Array, names: Sequence[Any]) -> None:
        for group in self._groups():
            group.family.check_values(X[:, group.share], [names[place] for place in group.share])

    def supports(self, n_features: int) -> list[Support]:
        families = self._families()
        supports = families[-1].supports(n_features)
        for family, (_, columns) in zip(families, self.parts, strict=False):
            for support, places in grouped(family.supports(len(columns))):
                copy = attrs.evolve(support)  # a total binds one group's columns only
                for place in places:
                    supports[columns[place]] = copy
        return supports

    def resolved(self, survey: Survey) -> Resolved:
        parts, transforms = [], dict[int, Transform]()
        for family, selected in self._assign(survey):
            found = family.resolved(selected)
            parts.append((found.kernel, _places(selected, survey)))
            transforms |= found.transforms
        return Resolved(self.replace(parts=parts, rest=None), transforms)

    def screens(self, survey: Survey) -> Array:
        screened = [selected.columns[family.screens(selected)] for family, selected in self._assign(survey)]
        return np.isin(survey.columns, np.concatenate(screened))

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        return np.asarray(
            np.any([g.family.collapsed(g.params(params), rows) for g in self._groups()], axis=0)
        )

    def embed(self, survey: Survey) -> Array:
        return np.hstack([family.embed(selected) for family, selected in self._assign(survey)])

    def bind(self, survey: Survey, groups: Array) -> Self:
        parts = [
            (family.bind(selected, groups), _places(selected, survey))
            for family, selected in self._assign(survey)
        ]
        return self.replace(parts=parts, rest=None)

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        return self._with(lambda g: solver_for(g.family, g.frozen(frozen)))

    def evaluator(self, params: Arrays) -> Evaluator:
        return _ProductPass(self._groups(), params)

    def init(self, X: Array, resp: Array) -> Arrays:
        return self._params(lambda g: g.family.init(X[:, g.share], resp))

    def log_density(self, params: Arrays, X: Array) -> Array:
        return np.asarray(sum(g.family.log_density(g.params(params), X[:, g.share]) for g in self._groups()))

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        groups = self._groups()
        return join(groups, [g.family.statistics(g.params(params), X[:, g.share], resp) for g in groups])

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        return self._params(lambda g: g.family.update(g.params(params), g.stats(stats)))

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        return self._params(lambda g: g.family.slopes(g.params(params), g.stats(stats)))

    def surrogate(self, params: Arrays, stats: Arrays, name: str) -> Surrogate | None:
        group, local_name = self._holder(name)
        return group.family.surrogate(group.params(params), group.stats(stats), local_name)

    def gate(self) -> Gate | None:
        gates = ((group.family.gate(), np.array(group.share)) for group in self._groups())
        return next((attrs.evolve(gate, columns=share[gate.columns]) for gate, share in gates if gate), None)

    def log_linear(self) -> LogLinear | None:
        groups = self._groups()
        forms = [form for group in groups if (form := group.family.log_linear())]
        if len(forms) < len(groups):
            return None
        pairs = list(zip(groups, forms, strict=True))
        columns = [
            spline._replace(column=group.share[spline.column])
            for group, form in pairs
            for spline in form.splines.columns
        ]

        def params(logs: Array) -> Arrays:
            ends = np.cumsum([form.splines.sizes.sum() for form in forms])
            return {
                group.names[name]: values
                for (group, form), part in zip(pairs, np.hsplit(logs, ends[:-1]), strict=True)
                for name, values in form.params(part).items()
            }

        return LogLinear(Splines(columns), params)

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        groups = self._groups()
        return join(groups, [g.family.carry(g.stats(stats), g.params(old), g.params(new)) for g in groups])

    def log_prior(self, params: Arrays) -> Array:
        return np.asarray(sum(g.family.log_prior(g.params(params)) for g in self._groups()))

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        return self._columns(len(kernels), lambda g: g.family.sample(g.params(params), kernels, rng))

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        def fill(group: Group) -> Array:
            cells = X[:, group.share]
            return group.family.impute(group.params(params), cells, resp) if np.isnan(cells).any() else cells

        return self._columns(len(X), fill)

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        def draw(group: Group) -> Array:
            cells = X[:, group.share]
            return (
                group.family.draw_missing(group.params(params), cells, kernels, rng)
                if np.isnan(cells).any()
                else cells
            )

        return self._columns(len(X), draw)

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        return sum(g.family.n_parameters(g.params(params), g.frozen(frozen)) for g in self._groups())


class _ProductPass(Evaluator):
    def __init__(self, groups: list[Group], params: Arrays) -> None:
        self.groups, self.columns = groups, [_as_index(group.share) for group in groups]
        self.passes = [evaluator_for(group.family, group.params(params)) for group in groups]
        self.block_rows = min(evaluator.block_rows for evaluator in self.passes)

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        results = [
            evaluate(X[:, columns], kernels)
            for evaluate, columns in zip(self.passes, self.columns, strict=True)
        ]
        total = np.asarray(sum(densities for densities, _ in results))
        return total, lambda resp: join(self.groups, [summarise(resp) for _, summarise in results])

    @property
    def single_error(self) -> float | None:
        errors = [evaluator.single_error for evaluator in self.passes]
        return None if None in errors else sum(filter(None, errors))

    def factorisation(self) -> Factorisation | None:
        parts = [
            part for evaluator in self.passes if (part := evaluator.factorisation()) and part.fences is None
        ]
        if len(parts) < len(self.passes):
            return None
        factors = [
            factor._replace(columns=np.array(group.share)[factor.columns])
            for group, part in zip(self.groups, parts, strict=True)
            for factor in part.factors
        ]

        def joined(sums: Sequence[Arrays], counts: Array) -> Arrays:
            rest = iter(sums)
            return join(
                self.groups, [part.joined(list(islice(rest, len(part.factors))), counts) for part in parts]
            )

        return Factorisation(factors, sum(part.constants for part in parts), None, joined)

    def finish(self, sums: Arrays) -> Arrays:
        return join(
            self.groups,
            [evaluator.finish(g.stats(sums)) for evaluator, g in zip(self.passes, self.groups, strict=True)],
        )

    def log_prior(self) -> Array:
        return np.asarray(sum(evaluator.log_prior() for evaluator in self.passes))


def _check_categories(family: Kernel, survey: Survey) -> None:
    """A family that models no categories can still be conditional on two levels, as on a number."""
    for place in () if family.tags.allows_categories else np.flatnonzero(survey.n_levels).tolist():
        if survey.n_levels[place] > 2 or family.supports(len(survey.names))[place].values != "given":
            raise ValueError(
                f"Column {survey.names[place]!r} holds categories, which {type(family).__name__} cannot take."
            )


def _places(selected: Survey, survey: Survey) -> list[int]:
    place = {column: place for place, column in enumerate(survey.columns.tolist())}
    return [place[column] for column in selected.columns.tolist()]


def _as_index(columns: list[int]) -> Index:
    """A slice where that will do, since it copies nothing."""
    is_run = columns == list(range(columns[0], columns[-1] + 1))
    return slice(columns[0], columns[-1] + 1) if is_run else np.array(columns)


def _is_pair(part: Any) -> bool:
    return isinstance(part, list | tuple) and len(part) == 2 and np.ndim(part[1]) == 1 and len(part[1]) > 0
