"""Kernels of several families in one mixture."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Self

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, Index, count_kernels, normalise, take
from zmixfw.domains import Domains, Fixed
from zmixfw.kernels.base import Kernel, Resolved
from zmixfw.kernels.composite import Composite, Group, groups_of
from zmixfw.kernels.evaluator import Evaluator, Summarise
from zmixfw.kernels.shortcuts import evaluator_for, solver_for
from zmixfw.kernels.support import Support
from zmixfw.kernels.surrogates import Surrogate
from zmixfw.part import check_number
from zmixfw.survey import Survey

FAMILIES = "families"


class Pool(Composite):
    """Some kernels have one family, and some another. They are numbered in the order of `parts`, then `rest`.

    "families" (M,) gives each kernel's family by that order. Every other parameter keeps its name, or gets
    its family's number if two use it, as in "means_0". Each has M entries, of which only those of its own
    family's kernels mean anything.

    Args:
        parts: Pairs of a family (a name or an instance) and its number of kernels. Default: none.
        rest: The family of the remaining kernels, or None. Default: "full".

    Example:
        >>> from zmixfw import Mixture
        >>> rng = np.random.default_rng(0)
        >>> X = np.vstack([rng.normal(size=(200, 2)), rng.uniform(-30, 30, size=(20, 2))])
        >>> Mixture(2, kernel=Pool(parts=[("uniform", 1)]), random_state=0).fit(X).predict([[25, 9], [0, 0]])
        array([0, 1])
    """

    def _groups(self) -> list[Group]:
        return groups_of(self._families(), [*(count for _, count in self.parts), None], [FAMILIES])

    def _members(self, params: Arrays) -> Iterator[tuple[Group, Array, Arrays]]:
        """Each family that has any of these kernels, with their places and their parameters."""
        for number, group in enumerate(self._groups()):
            if len(members := np.flatnonzero(params[FAMILIES] == number)):
                yield group, members, take(group.params(params), members)

    def _numbers(self, n_kernels: int) -> Array:
        ends = np.cumsum([count for _, count in self.parts])
        return np.asarray(
            ends.searchsorted(np.arange(n_kernels), "right").clip(max=len(self._families()) - 1)
        )

    def validate(self) -> None:
        is_listed = isinstance(self.parts, list | tuple) and (self.parts or self.rest is not None)
        if not is_listed or not all(isinstance(part, list | tuple) and len(part) == 2 for part in self.parts):
            raise ValueError(f"parts must list pairs such as ('uniform', 1); got {self.parts!r}.")
        for _, count in self.parts:
            check_number("Each family's number of kernels", count, 1, whole=True)
        for family in self._families():
            family.validate()
            if any(family.roles(family.tags.fewest_kernels + 1)):
                raise ValueError("A Pool cannot hold another Pool. List all the families in one.")

    @property
    def fewest_kernels(self) -> int:
        return max(sum(int(count) for _, count in self.parts), 1)

    def roles(self, n_kernels: int) -> Array:
        numbers = self._numbers(n_kernels)
        return np.where(
            np.array([family.tags.is_background for family in self._families()])[numbers],
            -1 - numbers,
            numbers,
        )

    def check_data(self, survey: Survey, n_kernels: int) -> None:
        if n_kernels < (listed := self.tags.fewest_kernels) or (self.rest is None and n_kernels > listed):
            raise ValueError(f"The pool lists {listed} kernels, but n_kernels is {n_kernels}.")
        for family, count in zip(self._families(), np.bincount(self._numbers(n_kernels)), strict=False):
            family.check_data(survey, int(count))

    def check_values(self, X: Array, names: Sequence[Any]) -> None:
        for family in self._families():
            family.check_values(X, names)

    def check_shapes(self, params: Arrays) -> None:
        super().check_shapes(params)
        if params[FAMILIES].ndim != 1 or not np.isin(params[FAMILIES], range(len(self._families()))).all():
            raise ValueError(f"{FAMILIES!r} must give each kernel the number of one of the pool's families.")

    def supports(self, n_features: int) -> list[Support]:
        offered = zip(*(family.supports(n_features) for family in self._families()), strict=True)
        return [next((one for one in offers if one != Support()), offers[0]) for offers in offered]

    def resolved(self, survey: Survey) -> Resolved:
        """All the families see the same columns, so a transform for one is for all."""
        found = [family.resolved(survey) for family in self._families()]
        pairs = [(family.kernel, count) for family, (_, count) in zip(found, self.parts, strict=False)]
        pool = self.replace(parts=pairs, rest=None if self.rest is None else found[-1].kernel)
        return Resolved(
            pool, {c: transform for family in found for c, transform in family.transforms.items()}
        )

    def screens(self, survey: Survey) -> Array:
        return np.asarray(np.all([family.screens(survey) for family in self._families()], axis=0))

    def embed(self, survey: Survey) -> Array:
        return min(self._families()[::-1], key=lambda family: family.tags.is_background).embed(survey)

    def bind(self, survey: Survey, groups: Array) -> Self:
        return self._with(lambda g: g.family.bind(survey, groups))

    def solver(self, frozen: Collection[str]) -> Kernel | None:
        return self._with(lambda g: solver_for(g.family, g.frozen(frozen)))

    def evaluator(self, params: Arrays) -> Evaluator:
        return _PoolPass(self, params)

    def domains(self) -> Domains:
        return {**super().domains(), FAMILIES: Fixed()}

    def init(self, X: Array, resp: Array) -> Arrays:
        # Every family starts at every kernel, so a start stays right when kernels trade places.
        return {
            **self._params(lambda g: g.family.init(X, resp)),
            FAMILIES: self._numbers(resp.shape[1]) * 1.0,
        }

    def _gathered(self, params: Arrays, shape: tuple[int, ...], function: Callable[..., Array]) -> Array:
        """(M, ...), from a function of each family, its parameters and its kernels' places."""
        values = np.zeros((count_kernels(params), *shape))
        for group, members, part in self._members(params):
            values[members] = function(group.family, part, members)
        return values

    def log_density(self, params: Arrays, X: Array) -> Array:
        return self._gathered(params, (len(X),), lambda family, part, _: family.log_density(part, X).T).T

    def log_prior(self, params: Arrays) -> Array:
        return self._gathered(params, (), lambda family, part, _: family.log_prior(part))

    def collapsed(self, params: Arrays, rows: Array) -> Array:
        return (
            self._gathered(params, (), lambda family, part, members: family.collapsed(part, rows[members]))
            > 0
        )

    def statistics(self, params: Arrays, X: Array, resp: Array) -> Arrays:
        members = self._members(params)
        return _spread(
            resp.shape[1], [(g, at, g.family.statistics(part, X, resp[:, at])) for g, at, part in members]
        )

    def carry(self, stats: Arrays, old: Arrays, new: Arrays) -> Arrays:
        carried = [
            (g, members, g.family.carry(take(g.stats(stats), members), part, take(g.params(new), members)))
            for g, members, part in self._members(old)
        ]
        return _spread(count_kernels(old), carried)

    def update(self, params: Arrays, stats: Arrays) -> Arrays:
        new, domains = {name: np.array(values) for name, values in params.items()}, self.domains()
        for group, members, part in self._members(params):
            for name, values in group.family.update(part, take(group.stats(stats), members)).items():
                if domains[group.names[name]].is_shared:  # the other families' entries must keep its rule too
                    new[group.names[name]][:] = values[0]
                new[group.names[name]][members] = values
        return new

    def slopes(self, params: Arrays, stats: Arrays) -> Arrays:
        slopes = {}
        for group, members, part in self._members(params):
            for name, values in group.family.slopes(part, take(group.stats(stats), members)).items():
                slopes[group.names[name]] = np.zeros((count_kernels(params), values.shape[1]))
                slopes[group.names[name]][members] = values
        return slopes

    def surrogate(self, params: Arrays, stats: Arrays, name: str) -> Surrogate | None:
        group, local_name = self._holder(name)
        members = np.flatnonzero(
            params[FAMILIES] == [each.prefix for each in self._groups()].index(group.prefix)
        )
        part, part_stats = take(group.params(params), members), take(group.stats(stats), members)
        inner = group.family.surrogate(part, part_stats, local_name) if len(members) else None

        def stored(values: Array) -> Array:
            assert inner is not None
            new, found = np.array(params[name]), inner.stored(values)
            if self.domains()[name].tied:
                new[:] = found[0]
            new[members] = found
            return new

        return inner and attrs.evolve(inner, stored=stored)

    def _by_kernel(self, params: Arrays, kernels: Array, function: Callable[..., Array]) -> Array:
        """Rows (n, d), from a function of each family, its parameters, its rows and their kernels."""
        found = [
            (rows, function(group.family, part, rows, members.searchsorted(kernels[rows])))
            for group, members, part in self._members(params)
            if len(rows := np.flatnonzero(np.isin(kernels, members)))
        ]
        places, cells = (np.concatenate(pieces) for pieces in zip(*found, strict=True))
        return np.asarray(cells[places.argsort()])

    def sample(self, params: Arrays, kernels: Array, rng: np.random.Generator) -> Array:
        return self._by_kernel(
            params, kernels, lambda family, part, _, members: family.sample(part, members, rng)
        )

    def draw_missing(self, params: Arrays, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        return self._by_kernel(
            params,
            kernels,
            lambda family, part, rows, members: family.draw_missing(part, X[rows], members, rng),
        )

    def impute(self, params: Arrays, X: Array, resp: Array) -> Array:
        shares, guesses = [], []
        for group, members, part in self._members(params):
            shares.append(resp[:, members].sum(axis=1))
            even = np.full((len(X), len(members)), 1 / len(members))
            guesses.append(group.family.impute(part, X, normalise(resp[:, members], 1, even)))
        is_level = [support.values == "seen" for support in self.supports(X.shape[1])]
        likeliest = np.array(guesses)[np.argmax(shares, axis=0), np.arange(len(X))]
        return np.asarray(np.where(is_level, likeliest, np.einsum("gn,gnd->nd", shares, guesses)))

    def n_parameters(self, params: Arrays, frozen: Collection[str] = ()) -> int:
        return sum(g.family.n_parameters(part, g.frozen(frozen)) for g, _, part in self._members(params))


def _spread(n_kernels: int, found: list[tuple[Group, Array, Arrays]]) -> Arrays:
    """Each family's statistics at its kernels' places, and 0 at the others."""
    stats = {}
    for group, members, sums in found:
        for name, values in sums.items():
            stats[group.prefix + name] = np.zeros((n_kernels, *values.shape[1:]))
            stats[group.prefix + name][members] = values
    return stats


class _PoolPass(Evaluator):
    def __init__(self, pool: Pool, params: Arrays) -> None:
        self.passes = [
            (g, members, evaluator_for(g.family, part)) for g, members, part in pool._members(params)
        ]
        self.numbers = np.arange(count_kernels(params))
        self.block_rows = min(evaluator.block_rows for *_, evaluator in self.passes)

    def __call__(self, X: Array, kernels: Index) -> tuple[Array, Summarise]:
        wanted, sums = self.numbers[kernels], []
        densities = np.empty((len(wanted), len(X)))
        for group, members, evaluator in self.passes:
            if len(places := np.flatnonzero(np.isin(wanted, members))):
                densities[places], summarise = evaluator(X, members.searchsorted(wanted[places]))
                sums.append((group, places, summarise))
        return densities, lambda resp: _spread(
            len(wanted), [(g, at, summarise(resp[at])) for g, at, summarise in sums]
        )

    def finish(self, sums: Arrays) -> Arrays:
        used = [(g, members, evaluator) for g, members, evaluator in self.passes if g.stats(sums)]
        return _spread(
            len(self.numbers),
            [(g, at, evaluator.finish(take(g.stats(sums), at))) for g, at, evaluator in used],
        )

    def log_prior(self) -> Array:
        log_prior = np.empty(len(self.numbers))
        for _, members, evaluator in self.passes:
            log_prior[members] = evaluator.log_prior()
        return log_prior
