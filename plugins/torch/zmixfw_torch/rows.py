"""Rows on a device."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from zmixfw.arrays import Array
from zmixfw.backends import Batch, join

USED_SHARE = 0.7  # of the free memory. The rest is for the work on a chunk


def tensor(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    return torch.as_tensor(np.require(values, requirements=["C", "W"]), dtype=dtype, device=device)


class Block(NamedTuple):
    """A batch as tensors. `set_aside` remembers which of its rows the CPU must take, for each test."""

    X: torch.Tensor
    labels: torch.Tensor
    weights: torch.Tensor | None
    set_aside: dict[bytes, tuple[torch.Tensor, Batch] | None]

    @classmethod
    def of(cls, batch: Batch, device: torch.device) -> "Block":
        weights = None if batch.weights is None else tensor(batch.weights, device)
        return cls(tensor(batch.cells, device), tensor(batch.labels, device), weights, {})

    def batch(self, rows: torch.Tensor) -> Batch:
        """Some of the rows, back in the host's memory."""
        X, labels, weights = (None if part is None else part[rows].numpy(force=True) for part in self[:3])
        return Batch(np.asfortranarray(X), labels, weights)


class Held(NamedTuple):
    """The blocks that stay on the device, and the batches that did not fit."""

    blocks: list[Block]
    others: list[Batch]

    def on(self, device: torch.device) -> Iterator[Block]:
        yield from self.blocks
        yield from (Block.of(batch, device) for batch in join(self.others))


def hold(batches: list[Batch], device: torch.device, max_bytes: float | None) -> Held:
    if max_bytes is None:
        max_bytes = USED_SHARE * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else np.inf
    sizes: Array = np.cumsum([batch.__sizeof__() for batch in batches])
    n_held = int(sizes.searchsorted(max_bytes, "right"))
    return Held([Block.of(batch, device) for batch in join(batches[:n_held])], batches[n_held:])
