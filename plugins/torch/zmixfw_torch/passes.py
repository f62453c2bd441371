"""One E-step on a device."""

from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zmixfw.backends import Batch, BatchStep, Factorisation, MemoryRows, Rows, Sums
from zmixfw.softmax import softmax
from zmixfw.trainers import HardEM
from zmixfw_torch import notice
from zmixfw_torch.densities import Densities, is_described, limits
from zmixfw_torch.rows import Block, hold, tensor

NOTABLE_SHARE = 0.05  # of a block's rows. Fewer on the CPU cost little


class DeviceRows(Rows):
    """Rows in memory stay on the device as far as they fit. All others are sent in each pass."""

    def __init__(self, rows: Rows, device: torch.device, max_bytes: float | None) -> None:
        self.device, self.held = device, None
        self.rows = rows
        if isinstance(rows, MemoryRows):
            # The given rows own this object, so a reference back would delay freeing the device's memory.
            self.rows, self.held = MemoryRows(rows.batches), hold(rows.batches, device, max_bytes)

    def reduce(self, function: Any, merge: Any) -> Any:
        if not isinstance(function, BatchStep):
            notice("covariates or soft labels")
        elif (
            function.assign is not softmax and getattr(function.assign, "__func__", None) is not HardEM.assign
        ):
            notice("the trainer's own assign")
        elif (factorisation := function.evaluator.factorisation()) is None:
            notice("this family, or columns whose values have uneven steps")
        elif self.held is None:
            return self.rows.joined().reduce(Pass(function, factorisation, self.device).of_batch, merge)
        else:
            return reduce(
                merge, map(Pass(function, factorisation, self.device).of_block, self.held.on(self.device))
            )
        return self.rows.reduce(function, merge)


class Pass:
    """Rows that the factors do not describe, such as those with gaps, go to the default step."""

    def __init__(self, step: BatchStep, factorisation: Factorisation, device: torch.device) -> None:
        self.step, self.factorisation, self.device = step, factorisation, device

    def of_batch(self, batch: Batch) -> Sums:
        return self.of_block(Block.of(batch, self.device))

    @cached_property
    def _densities(self) -> Densities:
        dtype = torch.float64 if self.step.single_error is None else torch.float32
        return Densities(self.factorisation, len(self.step.log_mix), self.device, dtype)

    @cached_property
    def _log_mix(self) -> Tensor:
        """(K + 1, M). The last row is for the label -1."""
        return tensor(self.step.log_mix.T, self.device, self._densities.dtype) + self._densities.constants

    def of_block(self, block: Block) -> Sums:
        bounds = limits(self.factorisation, block.X.shape[1])
        if (key := bounds.tobytes()) not in block.set_aside:
            is_kept = is_described(block.X, bounds)
            block.set_aside[key] = None if is_kept.all() else (is_kept, block.batch(~is_kept))
        if block.set_aside[key] is None:
            return self._on_device(block, None)
        is_kept, others = block.set_aside[key]
        if len(others.labels) > NOTABLE_SHARE * len(is_kept):
            notice("rows with missing or wild cells")
        return (
            self._on_device(block, is_kept).merge(self.step(others)) if is_kept.any() else self.step(others)
        )

    def _on_device(self, block: Block, is_kept: Tensor | None) -> Sums:
        """Nothing comes back to the host before the block's end, so the device never waits."""
        X, labels, weights = (
            part if part is None or is_kept is None else part[is_kept] for part in block[:3]
        )
        objective = X.new_zeros((), dtype=torch.float64)
        counts = X.new_zeros(self._log_mix.shape, dtype=torch.float64)
        totals: list[dict[str, Tensor]] = [{} for _ in self.factorisation.factors]
        label_numbers = torch.arange(len(counts), device=self.device)
        for rows in self._densities.chunks(len(X)):
            joint, summarisers = self._densities(X[rows])
            has_label = labels[rows, None] % len(counts) == label_numbers
            joint += self._log_mix[labels[rows].long()]
            resp, terms = self._assigned(joint)
            if weights is not None:
                resp, terms = resp * weights[rows, None].to(resp.dtype), terms * weights[rows]
            objective += terms.sum(dtype=torch.float64)
            counts += has_label.T.to(resp.dtype) @ resp
            for total, summarise in zip(totals, summarisers, strict=True):
                for name, values in summarise(resp).items():
                    total[name] = total.get(name, 0) + values.double()
        by_label = counts.T.numpy(force=True)
        sums = [{name: values.numpy(force=True) for name, values in total.items()} for total in totals]
        statistics = self.factorisation.joined(sums, by_label.sum(axis=1))
        return Sums(float(objective), by_label, statistics, (self.step.single_error or 0) * np.sum(by_label))

    def _assigned(self, joint: Tensor) -> tuple[Tensor, Tensor]:
        """The responsibilities (n, M), and each row's term of the objective."""
        peaks, likeliest = joint.max(dim=1, keepdim=True)
        if self.step.assign is not softmax:
            return torch.zeros_like(joint).scatter_(1, likeliest, 1), peaks[:, 0]
        resp = joint.softmax(dim=1)
        return resp, (peaks - resp.gather(1, likeliest).log())[:, 0]
