"""Predictions on a device."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zmixfw.arrays import Array, log
from zmixfw.encoding import EncodedModel
from zmixfw.kernels import evaluator_for
from zmixfw_torch.densities import IMPOSSIBLE, Densities, is_described, limits
from zmixfw_torch.rows import tensor


class DeviceModel(EncodedModel):
    """Only each row's answer leaves the device. What it cannot work out there, it leaves to its base."""

    device: torch.device

    @classmethod
    def on(cls, model: EncodedModel, device: torch.device) -> EncodedModel:
        moved = cls.of(model, model.encoding)
        vars(moved)["device"] = device
        return model if model.gate or moved._factorisation is None else moved

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceModel.on, (EncodedModel.of(self, self.encoding), self.device)

    @cached_property
    def _factorisation(self) -> Any:
        return evaluator_for(self.kernel, self.params).factorisation()

    @cached_property
    def _densities(self) -> Densities:
        return Densities(self._factorisation, self.n_kernels, self.device, torch.float64)

    @cached_property
    def _log_weights(self) -> Tensor:
        return tensor(log(self.weights @ self.class_prior), self.device) + self._densities.constants

    @cached_property
    def _class_shares(self) -> Tensor:
        return tensor(self.class_given_kernel, self.device)

    def _answers(self, X: Any, read: Callable[[Tensor], Tensor], on_cpu: Callable[[Array], Array]) -> Array:
        """`read` turns log joint densities (n, M) into answers."""
        Z = tensor(self.encoding.encode(np.asarray(X, dtype=float)), self.device)
        answers, are_finite = [], []
        for rows in self._densities.chunks(len(Z)):
            joint = self._densities(Z[rows])[0] + self._log_weights
            answers.append(read(joint))
            are_finite.append(joint.amax(dim=1) > IMPOSSIBLE / 2)
        is_served = torch.cat(are_finite) & is_described(Z, limits(self._factorisation, Z.shape[1]))
        found, others = torch.cat(answers).numpy(force=True), np.flatnonzero(~is_served.numpy(force=True))
        if len(others):
            found[others] = on_cpu(np.asarray(X)[others])
        return found

    def log_density(self, X: Any, labels: Array | None = None) -> Array:
        if labels is not None or self.encoding.findings:
            return super().log_density(X, labels)
        return self._answers(X, lambda joint: joint.logsumexp(dim=1), super().log_density)

    def kernel_posterior(self, X: Any, labels: Array | None = None) -> Array:
        if labels is not None:
            return super().kernel_posterior(X, labels)
        return self._answers(X, lambda joint: joint.softmax(dim=1), super().kernel_posterior)

    def likeliest_kernel(self, X: Any, labels: Array | None = None) -> Array:
        if labels is not None:
            return super().likeliest_kernel(X, labels)
        return self._answers(X, lambda joint: joint.argmax(dim=1), super().likeliest_kernel)

    def _by_class(self, joint: Tensor) -> Tensor:
        return (joint.softmax(dim=1) @ self._class_shares).clamp(max=1)

    def class_posterior(self, X: Any) -> Array:
        return self._answers(X, self._by_class, super().class_posterior)

    def likeliest_class(self, X: Any) -> Array:
        return self._answers(X, lambda joint: self._by_class(joint).argmax(dim=1), super().likeliest_class)
