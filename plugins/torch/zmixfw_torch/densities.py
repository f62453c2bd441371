"""Log-densities and sums for a chunk of rows, as tensors."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from zmixfw.backends import CategoricalFactor, Factorisation, GaussianFactor
from zmixfw_torch.rows import tensor

CHUNK_VALUES = {"cpu": 2**20}  # in the widest array of a chunk. The CPU has a cache to stay in
DEVICE_CHUNK_VALUES = 2**26
IMPOSSIBLE = -1e30  # for log 0, which a product with 0 would turn into NaN

# A chunk's log-densities (n, M), and a function from responsibilities (n, M) to sums.
Evaluation: TypeAlias = tuple[Tensor, Callable[[Tensor], dict[str, Tensor]]]


class Expanded:
    """Gaussians as a product of coefficients and terms."""

    def __init__(self, factor: GaussianFactor, device: torch.device, dtype: torch.dtype) -> None:
        self.columns, self.coefficients = (
            tensor(factor.columns, device),
            tensor(factor.coefficients, device, dtype),
        )
        centre, d = tensor(factor.centre, device), len(factor.columns)
        self.high = centre.to(dtype)
        self.low = (centre - self.high).to(dtype)  # what single precision loses of the centre
        self.pairs = tensor(np.triu_indices(d), device) if factor.whiteners.ndim == 3 else None
        self.width = self.coefficients.shape[1]

    def __call__(self, X: Tensor) -> Evaluation:
        cells = X.T[self.columns] - self.high[:, None] - self.low[:, None]
        products = cells.square() if self.pairs is None else cells[self.pairs[0]] * cells[self.pairs[1]]
        terms = torch.cat([cells.new_ones(1, len(X)), cells, products])
        return terms.T @ self.coefficients.T, lambda resp: {"expanded": (terms @ resp).T}


class Centred:
    """Gaussians about each one's own mean, for many columns or for tight, distant kernels."""

    def __init__(self, factor: GaussianFactor, device: torch.device, dtype: torch.dtype) -> None:
        self.columns, means = tensor(factor.columns, device), tensor(factor.means, device)
        self.high = means.to(dtype)
        self.low = (means - self.high).to(dtype)
        self.whiteners, self.log_peaks = (
            tensor(v, device, dtype) for v in (factor.whiteners, factor.log_peaks)
        )
        self.is_full, self.width = self.whiteners.ndim == 3, factor.means.size

    def __call__(self, X: Tensor) -> Evaluation:
        deviations = X[:, self.columns] - self.high[:, None] - self.low[:, None]  # (M, n, d)
        white = deviations @ self.whiteners.mT if self.is_full else deviations * self.whiteners[:, None]

        def sums(resp: Tensor) -> dict[str, Tensor]:
            weighted = deviations * resp.T[:, :, None]
            second = weighted.mT @ deviations if self.is_full else (weighted * deviations).sum(dim=1)
            return {"count": resp.sum(dim=0), "first": weighted.sum(dim=1), "second": second}

        return self.log_peaks - white.square().sum(dim=2).T / 2, sums


class Levels:
    """Categorical columns."""

    def __init__(self, factor: CategoricalFactor, device: torch.device, dtype: torch.dtype) -> None:
        self.columns, self.levels = tensor(factor.columns, device), tensor(factor.levels, device)
        self.logs, self.width = tensor(factor.logs.clip(IMPOSSIBLE), device, dtype), len(factor.levels)

    def __call__(self, X: Tensor) -> Evaluation:
        indicators = (X[:, self.columns] == self.levels).to(X.dtype)
        return indicators @ self.logs.T, lambda resp: {"counts": resp.T @ indicators}


class Densities:
    """All the factors of a family, on one device and in one precision."""

    def __init__(
        self, factorisation: Factorisation, n_kernels: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.parts = [_route(factor)(factor, device, dtype) for factor in factorisation.factors]
        self.constants, self.dtype = tensor(factorisation.constants, device, dtype), dtype
        width = max(n_kernels, *(part.width for part in self.parts))
        self.chunk_rows = max(CHUNK_VALUES.get(device.type, DEVICE_CHUNK_VALUES) // width, 64)

    def chunks(self, n_rows: int) -> Iterator[slice]:
        return (slice(first, first + self.chunk_rows) for first in range(0, n_rows, self.chunk_rows))

    def __call__(self, X: Tensor) -> tuple[Tensor, list[Callable[[Tensor], dict[str, Tensor]]]]:
        """The log-densities (n, M) without `constants`, and each factor's function that sums."""
        densities, summarisers = zip(*(part(X.to(self.dtype)) for part in self.parts), strict=True)
        return sum(densities[1:], densities[0]), list(summarisers)


def _route(factor: GaussianFactor | CategoricalFactor) -> type:
    if isinstance(factor, CategoricalFactor):
        return Levels
    return Centred if factor.coefficients is None else Expanded


def limits(factorisation: Factorisation, n_columns: int) -> np.ndarray:
    """(2, d): the bounds of the cells that the factors describe, which a gap is not within. NaN for none."""
    if factorisation.fences is not None:
        return np.asarray(factorisation.fences, dtype=float)
    bounds = np.full((2, n_columns), np.nan)
    for factor in factorisation.factors:
        if isinstance(factor, GaussianFactor):
            bounds[:, factor.columns] = [[-np.inf], [np.inf]]
    return bounds


def is_described(X: Tensor, bounds: np.ndarray) -> Tensor:
    """(n,), whether the factors hold for a row."""
    low, high = tensor(bounds, X.device)
    return (((low <= X) & (high >= X)) | low.isnan()).all(dim=1)
