"""The M-step for one parameter of the kernels, under all the schemes that constrain it."""

from collections.abc import Callable, Sequence
from functools import partial

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.constraints.base import Constraint
from zmixfw.constraints.on_kernels import KernelConstraint
from zmixfw.domains import Domain
from zmixfw.kernels import Kernel
from zmixfw.kernels.surrogates import Proximal, Surrogate

MAX_ROUNDS = 50
MAX_DAMPINGS = 8
CERTAIN = 1e30  # with weights this much larger, a penalty moves nothing, and a proximal step only projects


@attrs.frozen(eq=False)
class Restriction:
    """One parameter, with the schemes that act on it."""

    name: str
    domain: Domain
    schemes: Sequence[KernelConstraint]

    def __str__(self) -> str:
        return " & ".join(type(scheme).__name__ for scheme in self.schemes)

    def values(self, params: Arrays) -> Array:
        return params[self.name][: 1 if self.domain.tied else None]

    def penalty(self, values: Array) -> float:
        return float(sum(scheme.penalty(values) for scheme in self.schemes))

    def n_free(self, params: Arrays) -> int:
        return min(scheme.n_free(self.values(params)) for scheme in self.schemes)

    def _steps(self, surrogate: Surrogate) -> list[Proximal]:
        in_form = [surrogate.in_form] if surrogate.in_form else []
        return [*in_form, *(scheme.proximal for scheme in self.schemes)]

    def projected(self, surrogate: Surrogate) -> Array:
        """The allowed values that are nearest to the surrogate's start."""
        values = _allowed(self._steps(surrogate), surrogate.start, surrogate.weights)
        if values is None or values.shape != surrogate.start.shape:
            raise ValueError(f"{self} finds no {self.name!r} that it allows, in the shape that it was given.")
        if not self.domain.contains(surrogate.stored(values)):
            raise ValueError(f"{self} takes {self.name!r} out of its domain, {type(self.domain).__name__}.")
        return values

    def improved(self, surrogate: Surrogate, loss: Callable[[Array], float], rounding: float) -> Array:
        """Allowed values that lower `loss` plus the penalty. The step is damped until they do."""
        steps, start = self._steps(surrogate), self.projected(surrogate)
        bar = loss(start) + self.penalty(start)
        for share in 0.25 ** np.arange(MAX_DAMPINGS):
            values: Array | None = surrogate.damped(share).minimum(partial(_joined, steps))
            if steps[1:] and values is not None:
                values = _allowed(steps, values, surrogate.weights)
            if values is None or not self.domain.contains(surrogate.stored(values)):
                continue
            gain = bar - loss(values) - self.penalty(values)
            if gain > -rounding:
                return values if gain >= 0 else start
        return start


def restrictions_of(constraint: Constraint, kernel: Kernel) -> list[Restriction]:
    """By parameter. Raises `ValueError` if the bound family lacks one that a scheme needs."""
    by_name: dict[str, list[KernelConstraint]] = {}
    schemes = [scheme for scheme in constraint.members() if isinstance(scheme, KernelConstraint)]
    domains = kernel.domains() if schemes else {}
    for scheme in schemes:
        if len(names := scheme.served(domains)) != 1:
            wanted = " or ".join(map(repr, scheme.parameters)) or "that it names in `parameters`"
            raise ValueError(
                f"{type(scheme).__name__} needs a family with one parameter {wanted}, "
                f"but {kernel.in_words()} has {sorted(domains)}."
            )
        by_name.setdefault(names[0], []).append(scheme)
    return [Restriction(name, domains[name], schemes) for name, schemes in by_name.items()]


def _joined(steps: list[Proximal], values: Array, weights: Array) -> Array:
    """The proximal step of several schemes together, by Dykstra's algorithm."""
    if len(steps) == 1:
        return steps[0](values, weights)
    corrections = [np.zeros(values.shape) for _ in steps]
    for _ in range(MAX_ROUNDS):
        has_settled = True
        for place, step in enumerate(steps):
            shifted = values - corrections[place]
            if (moved := _tried(step, shifted, weights)) is None:
                return values
            has_settled &= _are_close(moved, values, 1e-7)
            values, corrections[place] = moved, moved - shifted
        if has_settled:
            break
    return values


def _allowed(steps: list[Proximal], values: Array, weights: Array) -> Array | None:
    """Values that all the steps leave alone, by projecting in turn. None if that finds none."""
    for _ in range(10 * MAX_ROUNDS):
        has_settled = True
        for step in steps:
            if (moved := _tried(step, values, CERTAIN * weights)) is None:
                return None
            if not _are_close(moved, values, 1e-10):
                values, has_settled = moved, False
        if has_settled or len(steps) == 1:
            return values
    return None


def _tried(step: Proximal, values: Array, weights: Array) -> Array | None:
    """None where it breaks down, as it may on a matrix that a correction has made indefinite."""
    try:
        with np.errstate(all="ignore"):
            moved = np.asarray(step(values, weights), dtype=float)
    except np.linalg.LinAlgError:
        return None
    return moved if moved.shape == values.shape and np.isfinite(moved).all() else None


def _are_close(first: Array, second: Array, tolerance: float) -> bool:
    """Each entry is judged by its own scale, since columns have different units."""
    sizes = abs(second).max(axis=0)
    if sizes.ndim == 2 and len(sizes) == len(sizes.T):
        sizes = np.maximum(sizes, np.sqrt(np.outer(sizes.diagonal(), sizes.diagonal())))
    return bool((abs(first - second) <= tolerance * sizes).all())
