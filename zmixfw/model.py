"""The fitted model: kernels, their weights in each class, and the class prior."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import attrs
import numpy as np
from sklearn.utils import check_random_state

from zmixfw.arrays import Array, Arrays, Index, concatenate, log, normalise, slices, take
from zmixfw.kernels.base import Kernel, check_names
from zmixfw.kernels.evaluator import Block, Evaluator
from zmixfw.kernels.gate import Gate, NeedsCovariates
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.mixing import Mixing, RowWeights, likelihoods
from zmixfw.registry import resolve
from zmixfw.softmax import UNDERFLOW, softmax


@attrs.frozen(init=False, eq=False, repr=False, slots=False)
class MixtureModel:
    """An immutable mixture of M kernels shared by K classes: p(x | k) = Σ_j weights[j, k] p(x | θ_j).

    Its methods take numeric rows (n, d) and number the classes from 0.

    Args:
        kernel: The family, as a name or an instance.
        params: The family's arrays, each with a first axis of length M. Gaussians have "means" (M, d) and
            "covariances" (M, d, d; full, tied) or "variances" (M, d diagonal; M spherical).
        weights: (M, K), each column summing to 1. A vector (M,) means K = 1.
        class_prior: (K,), summing to 1. Default: equal.
        z: (M, K), 1 where training let a class use a kernel. Default: all ones.
        parents: (M,), the first-level kernel that each one was split from. Default: each is its own.

    Example:
        >>> params = {"means": [[0.0], [4.0]], "variances": [1.0, 1.0]}
        >>> model = MixtureModel(kernel="spherical", params=params, weights=[[1, 0], [0, 1]])
        >>> model.class_posterior([[2.0]])
        array([[0.5, 0.5]])
    """

    kernel: Kernel
    params: Arrays
    weights: Array
    class_prior: Array
    z: Array
    parents: Array

    def __init__(
        self,
        kernel: str | Kernel,
        params: Any,
        weights: Any,
        class_prior: Any = None,
        z: Any = None,
        parents: Any = None,
    ) -> None:
        weights = _constant(weights)
        if weights.ndim not in (1, 2) or not weights.size:
            raise ValueError(f"weights must have shape (kernels, classes); got {weights.shape}.")
        weights = weights.reshape(len(weights), -1)
        n_kernels, n_classes = weights.shape
        vars(self).update(
            kernel=resolve(Kernel, kernel),
            params=MappingProxyType({name: _constant(values) for name, values in params.items()}),
            weights=weights,
            class_prior=_constant(np.full(n_classes, 1 / n_classes) if class_prior is None else class_prior),
            z=_constant(np.ones(weights.shape) if z is None else z, int),
            parents=_constant(np.arange(n_kernels) if parents is None else parents, int),
        )
        self._validate()

    def _validate(self) -> None:
        n_kernels, n_classes = self.weights.shape
        shapes = {"class_prior": (n_classes,), "z": (n_kernels, n_classes), "parents": (n_kernels,)}
        for name, shape in shapes.items():
            if getattr(self, name).shape != shape:
                raise ValueError(f"{name} must have shape {shape}; got {getattr(self, name).shape}.")
        for name, shares in (("Each column of weights", self.weights), ("class_prior", self.class_prior)):
            if not ((shares >= 0).all() and (abs(shares.sum(axis=0) - 1) < 1e-6).all()):
                raise ValueError(f"{name} must be non-negative and sum to 1; got {shares.sum(axis=0)}.")
        domains = self.kernel.domains()
        check_names(self.kernel, self.params, "got")
        for name, values in self.params.items():
            if values.shape[:1] != (n_kernels,):
                raise ValueError(f"{name!r} has shape {values.shape}, but weights has {n_kernels} kernels.")
        self.kernel.check_shapes(self.params)
        for name, domain in domains.items():
            if not domain.contains(self.params[name]):
                raise ValueError(f"{name!r} must be finite and lie in the domain {type(domain).__name__}.")

    def fields(self) -> dict[str, Any]:
        """The arguments that would build it."""
        return {**attrs.asdict(self, recurse=False), "params": dict(self.params)}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self.fields().values())

    def __repr__(self) -> str:
        return f"<MixtureModel: {self.n_kernels} {type(self.kernel).__name__}, {self.n_classes} classes>"

    @property
    def n_kernels(self) -> int:
        return len(self.weights)

    @property
    def n_classes(self) -> int:
        return len(self.class_prior)

    @cached_property
    def class_given_kernel(self) -> Array:
        """P(k | j), (M, K). The row of an empty kernel is 0."""
        joint = self.weights * self.class_prior
        return _constant(normalise(joint, 1, np.zeros_like(joint)))

    @classmethod
    def average(cls, models: Sequence["MixtureModel"]) -> "MixtureModel":
        """The model whose class densities are the mean of those of `models`, which share one family."""
        if len(models) == 1:
            return models[0]
        if models[0].gate:
            raise ValueError("Models whose weights depend on covariates cannot be averaged into one mixture.")
        offsets = np.cumsum([0, *(model.parents.max() + 1 for model in models)])
        return MixtureModel(
            models[0].kernel,
            concatenate([model.params for model in models]),
            np.vstack([model.weights for model in models]) / len(models),
            models[0].class_prior,
            np.vstack([model.z for model in models]),
            np.hstack([model.parents + offset for model, offset in zip(models, offsets, strict=False)]),
        )

    def n_parameters(self, frozen: Collection[str] = (), negligible: float = 0.0) -> int:
        """Count the free parameters of kernels and weights.

        Parameters named in `frozen`, weights of at most `negligible` and kernels left with no weight
        count as none. The class prior is not counted. An estimator's `n_parameters_` also allows for its
        scheme and for covariates.
        """
        used = self.weights > negligible
        n_weights = 0 if "weights" in frozen else int(used.sum()) - self.n_classes
        return n_weights + self.kernel.n_parameters(
            take(self.params, np.flatnonzero(used.any(axis=1))), frozen
        )

    def log_density(self, X: Any, labels: Array | None = None) -> Array:
        """log p(x), (n,). With `labels` (n,), log p(x, k) for each row whose label is not -1."""
        return self._by_block(X, labels, lambda resp, log_density, _: log_density)

    def kernel_posterior(self, X: Any, labels: Array | None = None) -> Array:
        """P(j | x), (n, M). With `labels` (n,), P(j | x, k) for each row whose label is not -1."""
        return self._by_block(X, labels, lambda resp, *_: resp.T)

    def likeliest_kernel(self, X: Any, labels: Array | None = None) -> Array:
        """The kernel with the highest `kernel_posterior`, (n,)."""
        return self._by_block(X, labels, lambda resp, *_: resp.argmax(axis=0))

    def class_posterior(self, X: Any) -> Array:
        """P(k | x), (n, K)."""

        def read(resp: Array, _: Array, block: Array) -> Array:
            if self.gate:
                return self._row_weights(block, None).class_shares(resp).T.clip(max=1)
            return np.asarray(np.minimum(resp.T @ self.class_given_kernel, 1))

        return self._by_block(X, None, read)

    def likeliest_class(self, X: Any) -> Array:
        """The class with the highest P(k | x), (n,)."""
        if self.gate:
            return np.asarray(self.class_posterior(X).argmax(axis=1))
        shares, size = self.class_given_kernel, max(2**20 // self.n_classes, 1)

        def choose(resp: Array, *_: Any) -> Array:
            return np.hstack(
                [(resp.T[rows] @ shares).argmax(axis=1) for rows in slices(0, resp.shape[1], size)]
            )

        return self._by_block(X, None, choose)

    def label_posterior(self, X: Any, labels: Array) -> Array:
        """P(k | x) for each row's own class k in `labels`, (n,). Soft labels (n, K) weigh the classes."""
        if self.gate or labels.ndim == 2:
            return np.asarray((self.class_posterior(X) * likelihoods(labels, self.n_classes)).sum(axis=1))
        shares = self.class_given_kernel
        return self._map_blocks(
            X,
            lambda rows, block: np.einsum("nm,mn->n", self.kernel_posterior(block), shares[:, labels[rows]]),
        )

    def class_log_posterior(self, X: Any) -> Array:
        """log P(k | x), (n, K). It stays accurate where the probability itself underflows."""
        if self.gate:
            return log(self.class_posterior(X))
        members: list[Index] = [np.flatnonzero(column) for column in self.weights.T]
        log_weights, log_prior = log(self.weights), log(self.class_prior)[:, None]

        def posterior(block: Array) -> Array:
            densities = self._evaluator(self._encoded(block), slice(None))[0]
            joint = np.array(
                [
                    softmax(densities[kernels] + log_weights[kernels, k, None])
                    for k, kernels in enumerate(members)
                ]
            )
            joint = np.where(np.isfinite(joint), joint, -np.inf) + log_prior
            joint[:, np.isinf(joint.max(axis=0))] = log_prior
            joint -= joint.max(axis=0)
            return np.transpose(joint - softmax(joint.copy()))

        return self._map_blocks(X, lambda rows, block: posterior(block))

    def impute(self, X: Any, labels: Array | None = None) -> Array:
        """A copy of X with each NaN replaced by its expectation given the rest of its row, and its label."""

        def fill(resp: Array, _: Array, block: Array) -> Array:
            return np.where(np.isnan(block), self.expected_cells(block, resp.T), block)

        return self._by_block(X, labels, fill)

    def draw_missing(self, X: Any, labels: Array | None = None, random_state: Any = None) -> Array:
        """A copy of X with each NaN replaced by a draw given the rest of its row, and its label."""
        rng = generator(random_state)

        def fill(resp: Array, _: Array, block: Array) -> Array:
            kernels = (resp.cumsum(axis=0)[:-1] < rng.random(len(block))).sum(axis=0)
            return np.where(np.isnan(block), self.drawn_cells(block, kernels, rng), block)

        return self._by_block(X, labels, fill)

    def sample(
        self, n_samples: int, label: int | None = None, random_state: Any = None
    ) -> tuple[Array, Array, Array]:
        """Draw rows (n, d) independently, from class `label` if given. Also return classes and kernels."""
        if label not in (None, *range(self.n_classes)):
            raise ValueError(f"label must be a class number below {self.n_classes}; got {label!r}.")
        rng = generator(random_state)
        joint = self.weights * (self.class_prior if label is None else np.arange(self.n_classes) == label)
        drawn = rng.choice(joint.size, n_samples, p=joint.ravel() / joint.sum())
        kernels, classes = np.divmod(drawn, self.n_classes)
        return self.draw(kernels, rng), classes, kernels

    def draw(self, kernels: Array, rng: np.random.Generator) -> Array:
        """One row from each of the kernels numbered in `kernels` (n,), as (n, d)."""
        self.check_can_draw()
        return self.kernel.sample(self.params, kernels, rng)

    def check_can_draw(self) -> None:
        if self.gate:
            raise NeedsCovariates(
                "This model is conditional on its covariates, so it cannot draw whole rows, or say how "
                "typical one is. Give draw_missing the covariates, with NaN in the other columns."
            )

    def drawn_cells(self, X: Array, kernels: Array, rng: np.random.Generator) -> Array:
        """(n, d): a draw of each row's missing cells, from its kernel in `kernels` (n,)."""
        return self.kernel.draw_missing(self.params, X, kernels, rng)

    def expected_cells(self, X: Array, resp: Array) -> Array:
        """(n, d): the best guess at each missing cell, given the kernels' posteriors `resp` (n, M)."""
        return self.kernel.impute(self.params, X, resp)

    def _encoded(self, block: Array) -> Array:
        """The rows as the kernels see them."""
        return block

    @cached_property
    def _evaluator(self) -> Evaluator:
        return evaluator_for(self.kernel, self.params)

    @cached_property
    def gate(self) -> Gate | None:
        """How the weights depend on the row, if they do. `weights` are then those of an average row."""
        return self.kernel.gate()

    def _row_weights(self, block: Array, labels: Array | None) -> RowWeights:
        mixing = Mixing(self.weights, 1.0, self.class_prior, self.gate, self.params)
        return mixing.of_rows(self._encoded(block), labels)

    @cached_property
    def _mix(self) -> tuple[Array, Array]:
        """The log weights (M, K + 1) for each label and for none, and the labels' log priors."""
        mix = np.column_stack([self.weights, self.weights @ self.class_prior])
        return log(mix), log(np.append(self.class_prior, 1))

    def _map_blocks(self, X: Any, function: Callable[[slice, Array], Array]) -> Array:
        X = np.asarray(X)
        if X.ndim != 2 or not len(X):
            raise ValueError(f"X must have shape (rows, features), with at least one row; got {X.shape}.")
        with np.errstate(all="ignore"):
            if len(X) <= (size := self._evaluator.block_rows):
                return np.ascontiguousarray(function(slice(None), np.asfortranarray(X, float)))
            return np.concatenate(
                [function(rows, np.asfortranarray(X[rows], float)) for rows in slices(0, len(X), size)]
            )

    def _by_block(self, X: Any, labels: Array | None, read: Callable[[Array, Array, Array], Array]) -> Array:
        """Stack `read(responsibilities, log densities, rows)` over blocks of X."""
        (log_mix, log_prior), assign = self._mix, partial(softmax, floor=UNDERFLOW)

        def evaluate(rows: slice, block: Array) -> Array:
            columns = slice(-1, None) if labels is None else labels[rows]
            if self.gate:
                row_log_mix = log(self._row_weights(block, None if labels is None else labels[rows]).mix)
            else:
                row_log_mix = log_mix[:, columns]
            resp, log_density, _ = self._evaluator.posterior(
                Block(self._encoded(block), slice(None), row_log_mix, assign)
            )
            # A row that no kernel can produce, or that overflows, says nothing about its kernel.
            if not math.isfinite(log_density.sum()):
                lost = ~np.isfinite(log_density)
                np.copyto(resp, np.exp(row_log_mix), where=lost)
                log_density[lost] = -np.inf
            return read(resp, log_density + log_prior[columns], block)

        return self._map_blocks(X, evaluate)


def generator(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def _constant(values: Any, dtype: type = float) -> Array:
    array: Array = np.array(values, dtype=dtype, order="C")
    array.flags.writeable = False
    return array
