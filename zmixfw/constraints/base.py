"""The contract for a constraint scheme."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, ClassVar, Self

import numpy as np

from zmixfw.arrays import Array, normalise
from zmixfw.constraints.weights import Tangent, best_weights, degrees_of_freedom, no_worse, numerical_tangent
from zmixfw.kernels import Kernel
from zmixfw.part import Part
from zmixfw.registry import get_registry, resolve

MAX_PROBED_WEIGHTS = 1024
# A method of one scheme, and a method of another that it hides if a class inherits both.
RIVAL_HOOKS = [
    *((hook, hook) for hook in ("init", "log_prior", "update", "update_r", "successor")),
    ("update", "log_prior"),
]


class Constraint(Part):
    """A scheme that says how far each class may use each kernel. It owns r and the weights π, both (M, K).

    Training maximises Σ log Σ_j r_jk π_jk p(x | θ_j), plus the log priors. Every method has a default: define
    `init` for a mask, or `log_prior` for a prior. `a & b` joins two schemes. Methods must not change their
    arguments.

    Example:
        >>> class FirstKernelShared(Constraint):
        ...     def init(self, n_kernels, classes):
        ...         r = np.eye(len(classes))[np.arange(n_kernels) % len(classes)]
        ...         r[0] = 1
        ...         return r
    """

    kind: ClassVar[str] = "constraint"

    def __and__(self, other: "Constraint | str") -> Any:
        if isinstance(other, str):
            other = resolve(Constraint, other)
        if not isinstance(other, Constraint):
            return NotImplemented
        return get_registry().find("constraint", "combined").cls(parts=[*self.blocks(), *other.blocks()])

    def blocks(self) -> "list[Constraint]":
        """The schemes that this one joins, or itself."""
        return [self]

    def members(self) -> "list[Constraint]":
        """The same, even where a mask has taken the place of their r."""
        return [self]

    def defines(self, *hooks: str) -> bool:
        """Whether it has its own version of any of these methods."""
        return any(getattr(type(self), hook) is not getattr(Constraint, hook) for hook in hooks)

    def init(self, n_kernels: int, classes: Array) -> Array:
        """The starting r (M, K), in [0, 1], with a positive entry in every row and column. Default: all 1.

        Columns follow `classes`, the sorted labels. Weights stay exactly 0 where r is 0.
        """
        return np.ones((n_kernels, len(classes)))

    def bind(self, classes: Array) -> Self:
        """A copy that remembers the sorted labels, for a scheme whose other methods need them."""
        return self

    def admit(self, weights: Array, r: Array) -> Array:
        """Weights that the scheme allows, from those of a start. They are 0 already where r is."""
        return weights

    def log_prior(self, weights: Array, r: Array) -> float:
        """A log prior, up to a constant. It is counted in the objective."""
        return 0.0

    def tangent(self, weights: Array) -> Tangent:
        """Pseudo-rows and costs with the log prior's gradient at `weights`. Default: found numerically."""
        return numerical_tangent(self._on_weights, weights) if self.defines("log_prior") else Tangent()

    def _on_weights(self, weights: Array) -> float:
        return self.log_prior(weights, (weights > 0) * 1.0)

    def update(self, weights: Array, counts: Array) -> Array:
        """New weights that do not lower Σ counts·log(weights) plus the log prior. Default: by `tangent`."""
        if not self.defines("log_prior"):
            return normalise(counts, 0, weights)
        return no_worse(
            self._on_weights, weights, counts, best_weights(weights, counts, self.tangent(weights))
        )

    def update_r(self, r: Array, counts: Array) -> Array:
        """A new r that does not lower Σ counts·log(r) plus the log prior. Default: r stays fixed.

        These counts leave out unlabelled rows, to which r does not apply.
        """
        return r

    def n_parameters(self, weights: Array) -> int:
        """How many of the weights are free. Default: the directions in which `update` can move them."""
        used = weights > 0
        if self.defines("update") and used.sum() <= MAX_PROBED_WEIGHTS:
            return degrees_of_freedom(self.update, even_weights(used))
        return int(used.sum() - weights.shape[1])

    def successor(self, weights: Array, r: Array) -> "Constraint | None":
        """The scheme that training continues under once this one has converged, if any.

        These `weights` are each class's shares of its rows, without any prior.
        """
        return None

    def resumed(self, z: Array) -> "Constraint":
        """The scheme under which to continue from a model that was trained with the mask `z`."""
        return self

    def gating(self, names: Sequence[Any]) -> tuple[Kernel, list[int]] | None:
        """If the weights depend on the row: a family that has a `gate`, and its columns among `names`."""
        return None

    def implied_n_kernels(self) -> int | None:
        """The number of kernels, if the options fix it."""
        return None


def even_weights(r: Array) -> Array:
    """Equal weights for the kernels that each class may use."""
    even: Array = (r > 0) / (r > 0).sum(axis=0)
    return even


def starting_r(constraint: Constraint, n_kernels: int, classes: Array) -> Array:
    """Call `init`, and check what it returns."""
    _check_bases(constraint, n_kernels, classes)
    r, name = np.array(constraint.init(n_kernels, classes), dtype=float), name_of(constraint)
    if r.shape != (n_kernels, len(classes)):
        raise ValueError(
            f"{name} gives a matrix of shape {r.shape}, but there are {n_kernels} kernels and {len(classes)} "
            "classes. It needs one row for each kernel and one column for each class."
        )
    if not ((r >= 0) & (r <= 1)).all():
        raise ValueError(f"{name} gives entries outside [0, 1].")
    for j in np.flatnonzero(~r.any(axis=1)):
        raise ValueError(
            f"{name} lets no class use kernel {j}: row {j} is all 0. Put a 1 in it, or remove it."
        )
    for k in np.flatnonzero(~r.any(axis=0)):
        raise ValueError(f"{name} gives class {classes.tolist()[k]!r} no kernel. Put a 1 in column {k}.")
    return r


def name_of(constraint: Constraint) -> str:
    return " & ".join(type(block).__name__ for block in constraint.blocks())


def _check_bases(constraint: Constraint, n_kernels: int, classes: Array) -> None:
    """Refuse a class that inherits two schemes, where one's method hides the other's."""
    cls = type(constraint)
    schemes = [base for base in cls.__mro__ if issubclass(base, Constraint) and base is not Constraint]
    unrelated = [
        (first, second) for first, second in combinations(schemes, 2) if not issubclass(first, second)
    ]
    for (first, second), (hook, hidden) in product(unrelated, RIVAL_HOOKS):
        definers = [base for base in schemes if hook in vars(base)]
        is_settled = any(issubclass(base, first) and issubclass(base, second) for base in definers)
        for hiding, lost in ((first, second), (second, first)):
            if is_settled or definers[:1] != [hiding] or hidden not in vars(lost):
                continue
            even = np.full((n_kernels, len(classes)), 1 / n_kernels)
            arguments = (n_kernels, classes) if hook == "init" else (even, even)
            if not _reaches(constraint, hook, arguments, lost, hidden):
                raise ValueError(
                    f"{cls.__name__} inherits both {hiding.__name__} and {lost.__name__}, and would lose "
                    f"{lost.__name__}.{hidden}. Join them with {hiding.__name__}() & {lost.__name__}()."
                )


def _reaches(constraint: Constraint, hook: str, arguments: tuple[Any, Any], base: type, method: str) -> bool:
    """Whether a call of `hook` goes on to that method of `base`, as it does through `super()`."""
    calls = []

    def watched(*given: Any) -> Any:
        calls.append(given)
        return vars(base)[method](*given)

    probe = constraint.replace()
    probe.__class__ = type("Probe", (type(constraint), type("Watched", (base,), {method: watched})), {})
    getattr(probe, hook)(*arguments)
    return bool(calls)
