"""Choose a family's fast paths, so that none bypasses mathematics that a subclass or a mixin overrides."""

from collections.abc import Collection

import attrs

from zmixfw.arrays import Arrays
from zmixfw.kernels.ascent import Ascent
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.evaluator import Evaluator


def evaluator_for(kernel: Kernel, params: Arrays) -> Evaluator:
    """The family's own evaluator if it may be trusted, and else one that calls its plain methods.

    Example:
        >>> def evaluator(self, params):  # in a family that holds another
        ...     return evaluator_for(self.family, params)
    """
    is_current = _knows(kernel, "evaluator", ("log_density", "statistics", "log_prior"))
    return kernel.evaluator(params) if is_current else Evaluator(kernel, params)


def solver_for(kernel: Kernel, frozen: Collection[str]) -> Kernel:
    """The family's own M-step if it has one for these frozen parameters, and numerical ascent if not.

    Example:
        >>> def solver(self, frozen):  # in a family that holds another
        ...     return self.replace(family=solver_for(self.family, frozen))
    """
    closed_form = (
        kernel.solver(frozen) if _knows(kernel, "solver", ("update",)) else Kernel.solver(kernel, frozen)
    )
    return closed_form or Ascent(family=kernel, frozen=tuple(frozen))


def slopes_know_updates(value: object) -> bool:
    """Whether a family, and each that it holds, wrote its `slopes` with its present `update` in view."""
    if isinstance(value, list | tuple):
        return all(map(slopes_know_updates, value))
    if not isinstance(value, Kernel):
        return True
    if type(value).slopes is not Kernel.slopes and not _knows(value, "slopes", ("update",)):
        return False
    return slopes_know_updates(attrs.astuple(value, recurse=False))


def _knows(kernel: Kernel, shortcut: str, methods: tuple[str, ...]) -> bool:
    """Whether the shortcut was written with each of the methods in view, as they now stand."""
    order = type(kernel).__mro__
    authors = [cls for cls in order if shortcut in vars(cls)]
    # A plain mixin has no bases to see. It speaks for its own methods, and may defer to the next shortcut.
    authors = authors[: 1 + next(place for place, cls in enumerate(authors) if issubclass(cls, Kernel))]
    definers = (next(cls for cls in order if name in vars(cls)) for name in methods)
    are_seen = all(any(issubclass(author, definer) for author in authors) for definer in definers)
    return are_seen and vars(kernel).keys().isdisjoint(methods)
