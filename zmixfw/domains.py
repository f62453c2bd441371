"""Where a parameter may lie, and a smooth map from there to free real coordinates.

That one map serves numerical ascent, extrapolation, finite-difference checks and the parameter count.
"""

from collections.abc import Mapping
from typing import ClassVar, TypeAlias

import attrs
import numpy as np
from scipy.special import expit

from zmixfw.arrays import Array, Arrays


@attrs.frozen(kw_only=True, eq=False)
class Domain:
    """The values that one parameter array may take. Subclass it for a domain of your own.

    Attributes:
        tied: All kernels hold the same value.
        is_logarithmic: Set it on a subclass whose free coordinates are logarithms, to limit numerical steps.

    Example:
        >>> class Negative(Domain):
        ...     def to_free(self, values):
        ...         return np.log(-values).reshape(len(values), -1)
        ...
        ...     def from_free(self, free, shape):
        ...         return -np.exp(free).reshape(shape)
        ...
        ...     def contains(self, values):
        ...         return bool((values < 0).all())
    """

    tied: bool = False
    is_logarithmic: ClassVar[bool] = False

    @property
    def is_shared(self) -> bool:
        """Whether the kernels hold the value, or some part of it, in common."""
        return self.tied

    def ties(self, values: Array, width: int) -> Array:
        """Which of the `width` free coordinates all kernels hold in common."""
        return np.full(width, self.tied)

    def to_free(self, values: Array) -> Array:
        """Map values (M, ...) to free coordinates (M, p)."""
        raise NotImplementedError

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        """Map free coordinates (M, p) back to values of the given shape."""
        raise NotImplementedError

    def contains(self, values: Array) -> bool:
        """Whether all the values lie in the domain."""
        return bool(np.isfinite(values).all())

    def n_free(self, values: Array) -> int:
        """How many free numbers the values hold."""
        return self.to_free(values).size


@attrs.frozen(kw_only=True, eq=False)
class Real(Domain):
    """Any real numbers. `unit` is the size of a typical change; it broadcasts against the values.

    Example:
        >>> Real(unit=10).to_free(np.array([[20.0, -5.0]]))
        array([[ 2. , -0.5]])
    """

    unit: float | Array = 1.0

    def to_free(self, values: Array) -> Array:
        return (values / self.unit).reshape(len(values), -1)

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        return free.reshape(shape) * self.unit


@attrs.frozen(kw_only=True, eq=False)
class Positive(Domain):
    """Numbers above zero.

    Example:
        >>> Positive().contains(np.array([1.0, 0.0]))
        False
    """

    is_logarithmic: ClassVar[bool] = True

    def to_free(self, values: Array) -> Array:
        free: Array = np.log(values).reshape(len(values), -1)
        return free

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        values: Array = np.exp(free).reshape(shape)
        return values

    def contains(self, values: Array) -> bool:
        return bool(np.isfinite(values).all() and (values > 0).all())


@attrs.frozen(kw_only=True, eq=False)
class Interval(Domain):
    """Numbers strictly between `low` (default 0) and `high` (default 1). `high` may be infinite.

    Example:
        >>> Interval(low=-1).contains(np.array([0.5, 1.0]))
        False
    """

    is_logarithmic: ClassVar[bool] = True
    low: float = 0.0
    high: float = 1.0

    def to_free(self, values: Array) -> Array:
        free: Array = np.log(values - self.low) - (np.log(self.high - values) if self.high < np.inf else 0)
        return free.reshape(len(values), -1)

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        offsets: Array = (self.high - self.low) * expit(free) if self.high < np.inf else np.exp(free)
        return self.low + offsets.reshape(shape)

    def contains(self, values: Array) -> bool:
        return bool(((values > self.low) & (values < self.high)).all())


@attrs.frozen(kw_only=True, eq=False)
class Sphere(Domain):
    """Vectors of length 1 along the last axis. Their own entries are the coordinates, one more than are free.

    Example:
        >>> Sphere().n_free(np.eye(3))
        6
    """

    def to_free(self, values: Array) -> Array:
        return values.reshape(len(values), -1)

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        values: Array = free.reshape(shape) / np.linalg.norm(free.reshape(shape), axis=-1, keepdims=True)
        return values

    def contains(self, values: Array) -> bool:
        return np.allclose(np.linalg.norm(values, axis=-1), 1)

    def n_free(self, values: Array) -> int:
        return values.size - values[..., 0].size


@attrs.frozen(kw_only=True, eq=False)
class Fixed(Domain):
    """Numbers that `init` sets and training never moves. A kernel that is split hands them on.

    Example:
        >>> Fixed().n_free(np.ones((3, 2)))
        0
    """

    def to_free(self, values: Array) -> Array:
        return np.empty((len(values), 0))


@attrs.frozen(kw_only=True, eq=False)
class Simplex(Domain):
    """Probabilities that sum to 1 along the last axis, or within consecutive groups of the given `sizes`.

    Example:
        >>> Simplex(sizes=(2, 3)).n_free(np.array([[0.5, 0.5, 0.2, 0.3, 0.5]]))
        3
    """

    is_logarithmic: ClassVar[bool] = True
    sizes: tuple[int, ...] | None = None

    def _groups(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        sizes = np.array(self.sizes or [shape[-1]] * int(np.prod(shape[1:-1])))
        return sizes, np.cumsum(sizes) - sizes

    def to_free(self, values: Array) -> Array:
        sizes, firsts = self._groups(values.shape)
        logs = np.log(np.maximum(values, np.finfo(float).tiny)).reshape(len(values), -1)
        free: Array = np.delete(logs - np.repeat(logs[:, firsts], sizes, axis=1), firsts, axis=1)
        return free

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        sizes, firsts = self._groups(shape)
        logs = np.insert(free, firsts - np.arange(len(sizes)), 0.0, axis=1)
        odds = np.exp(logs - np.repeat(np.maximum.reduceat(logs, firsts, axis=1), sizes, axis=1))
        values: Array = odds / np.repeat(np.add.reduceat(odds, firsts, axis=1), sizes, axis=1)
        return values.reshape(shape)

    def slopes(self, values: Array, counts: Array) -> Array:
        """The gradient (M, p) of Σ counts · log(values) in the free coordinates."""
        sizes, firsts = self._groups(values.shape)
        totals = np.add.reduceat(counts, firsts, axis=1).repeat(sizes, axis=1)
        slopes: Array = np.delete(counts - totals * values, firsts, axis=1)
        return slopes

    def contains(self, values: Array) -> bool:
        sizes, firsts = self._groups(values.shape)
        flat = values.reshape(len(values), -1)
        if flat.shape[1] != sizes.sum() or not (flat >= 0).all():
            return False
        return np.allclose(np.add.reduceat(flat, firsts, axis=1), 1)


@attrs.frozen(kw_only=True, eq=False)
class PositiveDefinite(Domain):
    """Symmetric positive definite matrices (M, d, d). `unit` is each feature's typical deviation.

    Example:
        >>> PositiveDefinite().n_free(np.eye(3)[None])
        6
    """

    unit: float | Array = 1.0

    def to_free(self, values: Array) -> Array:
        roots = np.linalg.cholesky(values) / np.reshape(self.unit, (-1, 1))
        below = np.tri(values.shape[1], k=-1, dtype=bool)
        return np.hstack([np.log(np.einsum("mii->mi", roots)), roots[:, below]])

    def from_free(self, free: Array, shape: tuple[int, ...]) -> Array:
        d = shape[1]
        roots = np.zeros(shape)
        np.einsum("mii->mi", roots)[:] = np.exp(free[:, :d])
        roots[:, np.tri(d, k=-1, dtype=bool)] = free[:, d:]
        roots *= np.reshape(self.unit, (-1, 1))
        values: Array = roots @ roots.mT
        return values

    def contains(self, values: Array) -> bool:
        if values.ndim != 3 or not np.isfinite(values).all():
            return False
        try:
            np.linalg.cholesky(values)
        except np.linalg.LinAlgError:
            return False
        deviations = np.sqrt(np.einsum("mii->mi", values))
        return bool((abs(values - values.mT) <= 1e-8 * deviations[:, None] * deviations[:, :, None]).all())


Domains: TypeAlias = Mapping[str, Domain]


class Chart:
    """Free coordinates (M, p) for the parameters named in `domains`. Others keep their values in `params`."""

    def __init__(self, domains: Domains, params: Arrays) -> None:
        self.domains, self.params = domains, params
        pieces = self._pieces(params)
        widths = [piece.shape[1] for piece in pieces]
        self._ends = np.cumsum(widths)
        self.origin = np.hstack(pieces)
        ties = (
            domain.ties(params[name], n)
            for (name, domain), n in zip(domains.items(), widths[1:], strict=True)
        )
        self.tied = np.concatenate([np.empty(0, dtype=bool), *ties])

    def _pieces(self, params: Arrays) -> list[Array]:
        nothing = np.empty((len(next(iter(params.values()))), 0))
        return [nothing, *(domain.to_free(params[name]) for name, domain in self.domains.items())]

    def to_free(self, params: Arrays) -> Array:
        return np.hstack(self._pieces(params))

    def from_free(self, free: Array) -> Arrays:
        spans = zip(self.domains.items(), self._ends, self._ends[1:], strict=False)
        return {
            **self.params,
            **{
                name: domain.from_free(free[:, start:stop], self.params[name].shape)
                for (name, domain), start, stop in spans
                if stop > start
            },
        }

    def reach(self, free: Array) -> Arrays | None:
        """Like `from_free`, but None where overflow or rounding leaves the domain."""
        with np.errstate(all="ignore"):
            params = self.from_free(free)
        inside = all(domain.contains(params[name]) for name, domain in self.domains.items())
        return params if inside else None
