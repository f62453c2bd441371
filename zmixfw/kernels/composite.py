"""What a product and a pool share: several families, whose parameters and statistics lie side by side."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Self

from zmixfw.arrays import Arrays
from zmixfw.domains import Domains
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.tags import Tags
from zmixfw.registry import resolve


class Group(NamedTuple):
    """One family, its columns or its count, and the whole's name for each of its parameters."""

    family: Kernel
    share: Any
    names: dict[str, str]
    prefix: str

    def params(self, params: Arrays) -> Arrays:
        return {local_name: params[name] for local_name, name in self.names.items()}

    def frozen(self, frozen: Collection[str]) -> list[str]:
        return [local_name for local_name, name in self.names.items() if name in frozen]

    def stats(self, stats: Arrays) -> Arrays:
        return {
            name.removeprefix(self.prefix): sums
            for name, sums in stats.items()
            if name.startswith(self.prefix)
        }


class Composite(Kernel):
    """`parts` pairs each family with its share, and `rest` is the family of whatever is left."""

    parts: Any = ()
    rest: Any = "full"

    def _families(self) -> list[Kernel]:
        families = [family for family, _ in self.parts] + ([] if self.rest is None else [self.rest])
        return [family if isinstance(family, Kernel) else resolve(Kernel, family) for family in families]

    def _groups(self) -> list[Group]:
        raise NotImplementedError

    def _with(self, function: Callable[[Group], Kernel]) -> Self:
        """A copy with another family for each group."""
        pairs = [(function(group), group.share) for group in self._groups()]
        return self.replace(parts=pairs[: len(self.parts)], rest=None if self.rest is None else pairs[-1][0])

    def _holder(self, name: str) -> tuple[Group, str]:
        """The group that has this parameter, and its own name for it."""
        for group in self._groups():
            for local_name in (local_name for local_name, whole in group.names.items() if whole == name):
                return group, local_name
        raise ValueError(f"{name!r} belongs to none of the families of {self.in_words()}.")

    def unpenalised(self) -> Self:
        return self._with(lambda group: group.family.unpenalised())

    def _params(self, function: Callable[[Group], Any]) -> dict[str, Any]:
        return {
            group.names[local_name]: value
            for group in self._groups()
            for local_name, value in function(group).items()
        }

    @property
    def tags(self) -> Tags:
        return Tags.joined([family.tags for family in self._families()]).overridden_by(self)

    def in_words(self) -> str:
        return " and ".join(family.in_words() for family in self._families()[::-1])

    def describe(self) -> str:
        return " and ".join(family.describe() for family in self._families()[::-1])

    def domains(self) -> Domains:
        return self._params(lambda g: g.family.domains())

    def _columns_of(self, group: Group, n_columns: int) -> Sequence[int]:
        return range(n_columns)

    def entry_names(
        self, params: Arrays, columns: Sequence[str], levels: Sequence[Any]
    ) -> dict[str, list[str]]:
        def of_group(group: Group) -> dict[str, list[str]]:
            places = self._columns_of(group, len(columns))
            return group.family.entry_names(
                group.params(params), [columns[c] for c in places], [levels[c] for c in places]
            )

        # A parameter of the whole has one number for each kernel.
        return {name: [""] for name in self.domains()} | self._params(of_group)

    def check_shapes(self, params: Arrays) -> None:
        for group in self._groups():
            group.family.check_shapes(group.params(params))


def groups_of(families: Sequence[Kernel], shares: Sequence[Any], taken: Sequence[str] = ()) -> list[Group]:
    """A name that is used twice gets its group's number."""
    names = [list(family.domains()) for family in families]
    uses = Counter(name for group_names in (*names, taken) for name in group_names)
    return [
        Group(family, share, {n: n if uses[n] == 1 else f"{n}_{i}" for n in names[i]}, f"{i}:")
        for i, (family, share) in enumerate(zip(families, shares, strict=False))
    ]


def join(groups: list[Group], stats: list[Arrays]) -> Arrays:
    return {
        g.prefix + name: sums
        for g, group_stats in zip(groups, stats, strict=True)
        for name, sums in group_stats.items()
    }
