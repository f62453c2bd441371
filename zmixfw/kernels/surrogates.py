"""Q plus the prior as a function of one parameter, in a form on which a constraint can act."""

from collections.abc import Callable
from typing import Self, TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import Array, per_kernel

# From values and their weights to the nearest values that a constraint allows, less its penalty.
Proximal: TypeAlias = Callable[[Array, Array], Array]

MAX_GRADIENT_STEPS = 500


@attrs.frozen(eq=False, kw_only=True)
class Surrogate:
    """A loss that stands for −Q in one parameter. The other parameters are held still.

    Attributes:
        start: The values as they are. Those that the family does not train may be left out.
        target: Where the loss is least.
        weights: How fast it rises from there.
        stored: Turns such values into the whole parameter. Default: they are that already.
        in_form: The nearest values that have the family's own form, if it has one.

    Example:
        >>> one = np.ones((1, 1))
        >>> Quadratic(start=0 * one, target=3 * one, weights=2 * one).loss(one)
        4.0
    """

    start: Array
    target: Array
    weights: Array
    stored: Callable[[Array], Array] = np.asarray
    in_form: Proximal | None = None

    def loss(self, values: Array) -> float:
        raise NotImplementedError

    def minimum(self, proximal: Proximal) -> Array:
        """The values with the least loss plus penalty."""
        return proximal(self.target, self.weights)

    def damped(self, share: float) -> Self:
        """With the same slope at the start, and a target only that `share` of the way."""
        target = self.start + share * (self.target - self.start)
        return attrs.evolve(self, target=target, weights=self.weights / share)


@attrs.frozen(eq=False, kw_only=True)
class Quadratic(Surrogate):
    """Σ weights · (values − target)² / 2, with a weight for each entry.

    Where a kernel's p entries interact, `correlations` (M, p, p) is the curvature scaled to a unit diagonal.

    Example:
        >>> one = np.ones((1, 2))
        >>> Quadratic(start=one, target=one, weights=one).minimum(lambda values, weights: values.clip(2))
        array([[2., 2.]])
    """

    correlations: Array | None = None

    @classmethod
    def of(cls, start: Array, target: Array, curvatures: Array) -> "Quadratic":
        """From each kernel's matrix of curvatures (M, p, p)."""
        weights = curvatures.diagonal(0, 1, 2)
        correlations = curvatures / np.sqrt(weights[:, None] * weights[:, :, None])
        weights = weights.reshape(start.shape)
        return cls(start=start, target=target, weights=weights, correlations=correlations)

    def _gradient(self, values: Array) -> Array:
        if self.correlations is None:
            return np.asarray(self.weights * (values - self.target))
        roots = np.sqrt(self.weights)
        scaled = (roots * (values - self.target)).reshape(len(values), -1, 1)
        return np.asarray(roots * (self.correlations @ scaled).reshape(values.shape))

    def loss(self, values: Array) -> float:
        return float(((values - self.target) * self._gradient(values)).sum() / 2)

    def minimum(self, proximal: Proximal) -> Array:
        """By accelerated proximal gradient steps (Beck and Teboulle, 2009), with restarts."""
        values = proximal(self.target, self.weights)
        if self.correlations is None or np.array_equal(values, self.target):
            return values
        bounds = self.weights * per_kernel(np.linalg.eigvalsh(self.correlations)[:, -1], values)
        values, ahead, n_steps = self.start, self.start, 0
        for _ in range(MAX_GRADIENT_STEPS):
            previous, values = values, proximal(ahead - self._gradient(ahead) / bounds, bounds)
            if (bounds * (values - ahead) ** 2).sum() < 1e-12:
                break
            has_overshot = (bounds * (ahead - values) * (values - previous)).sum() > 0
            n_steps = 0 if has_overshot else n_steps + 1
            ahead = values + n_steps / (n_steps + 3) * (values - previous)
        return values


@attrs.frozen(eq=False, kw_only=True)
class Spread(Surrogate):
    """Σ weights · (log |Σ| + tr(Σ⁻¹ target)) / 2: the loss of Gaussians' spreads, with rows as weights.

    Variances have a weight for each entry, and matrices (M, d, d) one for each kernel.

    Example:
        >>> one = np.ones(1)
        >>> Spread(start=one, target=one, weights=10 * one).loss(one)
        5.0
    """

    def loss(self, values: Array) -> float:
        is_matrix = values.ndim > self.weights.ndim
        if not (np.linalg.eigvalsh(values) if is_matrix else values).min() > 0:
            return np.inf
        if not is_matrix:
            return float((self.weights * (np.log(values) + self.target / values)).sum() / 2)
        traces = np.linalg.solve(values, self.target).trace(axis1=1, axis2=2)
        return float(self.weights @ (np.linalg.slogdet(values)[1] + traces) / 2)
