"""A PyTorch back end. PyTorch is imported only when it is used, as that takes seconds."""

import warnings
from typing import Any

from zmixfw import hookimpl
from zmixfw.backends import Backend, Rows
from zmixfw.engine import Objective, Problem
from zmixfw.part import check_number


class RunsOnCpuWarning(UserWarning):
    """The PyTorch back end left some work to the default one."""


def notice(what: str) -> None:
    warnings.warn(f"The torch back end does not serve {what}, so that runs on the CPU.", RunsOnCpuWarning, 2)


class Torch(Backend):
    """Runs Gaussian and categorical kernels on a device. Anything else runs on the CPU, with a notice.

    Args:
        device: Such as "cuda:1" or "cpu". Default: the current CUDA device if there is one, and else the CPU.
        max_bytes: The most to keep on the device. Further rows are sent in each pass. Default: 70% of what is
            free there.

    Example:
        >>> from zmixfw import Mixture
        >>> Mixture(2, backend=Torch(device="cpu")).fit_predict([[0.1], [0.2], [5.1], [5.3]])
        array([0, 0, 1, 1])
    """

    device: str | None = None
    max_bytes: int | None = None

    @property
    def _device(self) -> Any:
        import torch

        return torch.device(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))

    @property
    def is_dense(self) -> bool:
        return self._device.type != "cpu"

    def validate(self) -> None:
        import torch

        if self.max_bytes is not None:
            check_number("max_bytes", self.max_bytes, 0)
        try:
            torch.zeros(1, dtype=torch.float64, device=self._device)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise ValueError(
                f"The device {self.device!r} cannot be used in double precision: {error}"
            ) from None

    def read(self, values: Any) -> Any:
        import torch

        if not isinstance(values, torch.Tensor):
            return values
        is_half = values.dtype in (torch.float16, torch.bfloat16)
        return (values.float() if is_half else values).numpy(force=True)

    def check(self, problem: Problem) -> None:
        kind = type(problem.objective)
        if kind.expect is not Objective.expect or kind.restore is not Objective.restore:
            notice(f"the trainer's own objective, {kind.__name__}")

    def prepare(self, rows: Rows) -> Rows:
        from zmixfw_torch.passes import DeviceRows

        return DeviceRows(rows, self._device, self.max_bytes)

    def predicting(self, model: Any) -> Any:
        from zmixfw_torch.model import DeviceModel

        return DeviceModel.on(model, self._device)


@hookimpl
def zmixfw_backends() -> dict[str, type[Backend]]:
    return {"torch": Torch}
