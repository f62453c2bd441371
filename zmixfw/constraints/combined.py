"""Several schemes at once."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.base import Constraint, even_weights, starting_r
from zmixfw.constraints.fixed import FixedZ
from zmixfw.constraints.on_kernels import KernelConstraint
from zmixfw.constraints.weights import Tangent, best_weights, no_worse
from zmixfw.kernels import Kernel
from zmixfw.registry import resolve

INNER_STEPS = 20


class Combined(Constraint):
    """What `a & b` gives: masks multiply, priors add, and a learned r stays inside the masks.

    At most one of the schemes may learn r, and at most one may restrict the weights, as `EqualWeights` does.
    Their options go by their lower-case class names, as in `constraint__dirichlet__alpha`, or by their own
    names alone, as in `constraint__alpha`.

    Args:
        parts: The schemes, as names or instances.
        z: A mask (M, K) in place of the schemes' own r. They then only shape the weights. Default: none.

    Example:
        >>> from zmixfw.constraints import AdaptiveR, Dirichlet
        >>> (AdaptiveR() & Dirichlet()).set_params(alpha=3)
        AdaptiveR() & Dirichlet(alpha=3)
    """

    parts: Any = ()
    z: Any = None
    _classes = np.empty(0)

    def __repr__(self) -> str:
        is_chain = self.z is None and isinstance(self.parts, list | tuple) and len(self.parts) > 1
        return " & ".join(map(repr, self.parts)) if is_chain else str(super().__repr__())

    @property
    def _schemes(self) -> list[Constraint]:
        given = (part if isinstance(part, Constraint) else resolve(Constraint, part) for part in self.parts)
        return [block for scheme in given for block in scheme.blocks()]

    @property
    def _masks(self) -> list[Constraint]:
        """The schemes that have a say in r."""
        return self._schemes if self.z is None else [FixedZ(z=self.z)]

    def blocks(self) -> list[Constraint]:
        return self._schemes if self.z is None and len(self.parts) else [self]

    def members(self) -> list[Constraint]:
        return [member for scheme in self._schemes for member in scheme.members()]

    def defines(self, *hooks: str) -> bool:
        on_weights = [hook for hook in hooks if hook in ("admit", "log_prior", "tangent", "update")]
        return any(scheme.defines(*on_weights) for scheme in self._schemes) or any(
            scheme.defines(*hooks) for scheme in self._masks
        )

    def in_words(self) -> str:
        return " & ".join(scheme.in_words() for scheme in self._schemes) or "Shared"

    def _named(self) -> dict[str, Constraint]:
        names = [type(scheme).__name__.lower() for scheme in self._schemes]
        uses = Counter(names)
        numbered = (f"{n}-{names[: i + 1].count(n)}" if uses[n] > 1 else n for i, n in enumerate(names))
        return dict(zip(numbered, self._schemes, strict=True))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep=False)
        for name, scheme in self._named().items() if deep else ():
            params |= {
                name: scheme,
                **{f"{name}__{key}": value for key, value in scheme.get_params().items()},
            }
        return params

    def set_params(self, **params: Any) -> Self:
        self.parts = params.pop("parts", self.parts)
        named = self._named()
        for key, value in params.items():
            name, _, option = key.partition("__")
            if (
                owners := [name]
                if name in named
                else [n for n, scheme in named.items() if scheme.takes(name)]
            ):
                for owner in owners:
                    change = {option if name in named else key: value}
                    named[owner] = value if key in named else named[owner].replace().set_params(**change)
                self.parts = list(named.values())
            else:
                super().set_params(**{key: value})
        return self

    def takes(self, option: str) -> bool:
        return option in ("parts", "z") or any(scheme.takes(option) for scheme in self._schemes)

    def replace(self, **options: Any) -> Self:
        return super().replace().set_params(**options)

    def validate(self) -> None:
        if not isinstance(self.parts, list | tuple):
            raise ValueError(f"parts must list schemes, as names or instances; got {self.parts!r}.")
        for scheme in (*self._schemes, *self._masks):
            scheme.validate()
        if len(learners := [scheme for scheme in self._masks if scheme.defines("update_r")]) > 1:
            raise _refusal(learners, "each learns r by its own rule")
        if (
            len(
                sizes := {
                    scheme.implied_n_kernels() or 0: scheme
                    for scheme in self._masks
                    if scheme.implied_n_kernels()
                }
            )
            > 1
        ):
            raise _refusal([*sizes.values()], "they have {} and {} kernels".format(*sizes))

    def implied_n_kernels(self) -> int | None:
        return next(filter(None, (scheme.implied_n_kernels() for scheme in self._masks)), None)

    def gating(self, names: Sequence[Any]) -> tuple[Kernel, list[int]] | None:
        if len(gated := [scheme for scheme in self.members() if scheme.gating(names)]) > 1:
            raise _refusal(gated, "the weights can have only one gate")
        return gated[0].gating(names) if gated else None

    def bind(self, classes: Array) -> Self:
        bound = super().replace(parts=[scheme.bind(classes) for scheme in self._schemes])
        bound._classes = classes
        return bound

    def init(self, n_kernels: int, classes: Array) -> Array:
        r = _product(self._masks, n_kernels, classes)
        if r.any(axis=0).all() and (leader := self._leader(even := even_weights(r))):
            is_fixed = not leader.n_parameters(even) and (r > 0).sum() > len(classes)
            for other in self._schemes if is_fixed else ():
                if (
                    other is not leader
                    and other.defines("log_prior")
                    and any(map(np.any, other.tangent(even)))
                ):
                    raise _refusal(
                        [leader, other], "the first fixes the weights, so a prior cannot move them"
                    )
        return r

    def _discounts(self, r: Array) -> Array:
        """The factor in r that is not learned, with 1 where it is 0."""
        classes = self._classes if len(self._classes) else np.arange(r.shape[1])
        fixed = _product(
            [scheme for scheme in self._masks if not scheme.defines("update_r")], len(r), classes
        )
        return np.where(fixed > 0, fixed, 1)

    def _r_of(self, scheme: Constraint, r: Array) -> Array:
        return r / self._discounts(r) if scheme.defines("update_r") else r

    def _leader(self, weights: Array) -> Constraint | None:
        """The scheme whose own `update` must have the last word, if any."""
        owners = [
            scheme for scheme in self._schemes if scheme.defines("update") and _restricts(scheme, weights)
        ]
        if len(owners) > 1:
            raise _refusal(owners, "each restricts the weights by its own rule")
        return owners[0] if owners else None

    def admit(self, weights: Array, r: Array) -> Array:
        for scheme in sorted(self._schemes, key=lambda scheme: scheme.defines("update")):
            weights = scheme.admit(weights, r)
        return weights

    def log_prior(self, weights: Array, r: Array) -> float:
        priors = (scheme for scheme in self._schemes if scheme.defines("log_prior"))
        return float(sum(scheme.log_prior(weights, self._r_of(scheme, r)) for scheme in priors))

    def tangent(self, weights: Array) -> Tangent:
        return _total(self._schemes, weights)

    def update(self, weights: Array, counts: Array) -> Array:
        if (leader := self._leader(weights)) is None:
            return super().update(weights, counts)
        others, new = [scheme for scheme in self._schemes if scheme is not leader], weights
        for _ in range(INNER_STEPS):
            # Weights sum to 1, so a cost on one is a reward for the rest, and pseudo-rows bound a reward.
            rows, costs = (terms * (weights > 0) for terms in _total(others, new))
            new = leader.update(new, counts + rows + new * (costs.max(axis=0) - costs)) * (weights > 0)
            new /= new.sum(axis=0)
            if not costs.any():
                break
        return no_worse(self._on_weights, weights, counts, new) if self.defines("log_prior") else new

    def update_r(self, r: Array, counts: Array) -> Array:
        for learner in (scheme for scheme in self._masks if scheme.defines("update_r")):
            discounts = self._discounts(r)
            r = learner.update_r(r / discounts, counts) * discounts * (r > 0)
        return r

    def n_parameters(self, weights: Array) -> int:
        return min(scheme.n_parameters(weights) for scheme in self._schemes or [Constraint()])

    def successor(self, weights: Array, r: Array) -> Constraint | None:
        nexts = [scheme.successor(weights, self._r_of(scheme, r)) for scheme in self._masks]
        if not any(nexts):
            return None
        return Combined(parts=[new or old for new, old in zip(nexts, self._masks, strict=True)])

    def resumed(self, z: Array) -> Constraint:
        return Combined(parts=[scheme.resumed(z) for scheme in self._schemes]) if self.z is None else self


def remasked(scheme: Constraint, z: Array) -> Constraint:
    """The scheme with the fixed mask `z` in place of its r. All else that it says still holds."""
    kept = [
        member
        for member in scheme.members()
        if member.defines("log_prior", "update", "gating") or isinstance(member, KernelConstraint)
    ]
    return Combined(parts=kept, z=z.astype(int)) if kept else FixedZ(z=z.astype(int))


def _product(schemes: list[Constraint], n_kernels: int, classes: Array) -> Array:
    rs = [starting_r(scheme, n_kernels, classes) for scheme in schemes]
    return np.asarray(np.prod([np.ones((n_kernels, len(classes))), *rs], axis=0))


def _total(schemes: list[Constraint], weights: Array) -> Tangent:
    return Tangent(*map(sum, zip(Tangent(), *(scheme.tangent(weights) for scheme in schemes), strict=True)))


def _restricts(scheme: Constraint, weights: Array) -> bool:
    """Whether its `update` stops anywhere but at a peak of Q plus its prior, for even or uneven rows."""
    if not scheme.defines("log_prior"):
        return True
    uneven = np.random.default_rng(0).permutation(np.geomspace(1, 1000, weights.size)).reshape(weights.shape)
    counts, point = uneven, even_weights(np.ones(weights.shape))
    for _ in range(200):
        previous, point = point, scheme.update(point, counts)
        if abs(point - previous).max() < 1e-9:
            break
    return bool(abs(best_weights(point, counts, scheme.tangent(point)) - point).max() > 1e-4)


def _refusal(schemes: list[Constraint], reason: str) -> ValueError:
    return ValueError(
        f"{' and '.join(type(scheme).__name__ for scheme in schemes)} cannot be combined: {reason}."
    )
