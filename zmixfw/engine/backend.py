"""The contract for a back end."""

from typing import Any, ClassVar, TypeVar

from zmixfw.compute.rows import Rows
from zmixfw.model import MixtureModel
from zmixfw.part import Part

M = TypeVar("M", bound=MixtureModel)


class Backend(Part):
    """Runs the passes over the rows. This one uses the CPU's threads, and Numba if that is installed.

    Every method has a default, to which a subclass can leave whatever it does not serve.

    Attributes:
        is_dense: Whether meeting every kernel is so cheap that the default trainer need not truncate.

    Example:
        >>> class LargeBatches(Backend):
        ...     def prepare(self, rows):
        ...         return rows.joined()
    """

    kind: ClassVar[str] = "backend"
    is_dense = False

    def read(self, values: Any) -> Any:
        """The user's rows, labels or weights, as an array if only this back end knows their type."""
        return values

    def check(self, problem: Any) -> None:
        """Raise `ValueError`, or warn, for a `Problem` that it does not serve. Each run calls this first."""

    def prepare(self, rows: Rows) -> Rows | None:
        """Rows whose `reduce` runs the E-step, or None for the rows as they are. It is called once for them.

        That `reduce` is given a step, such as a `BatchStep`, and must return the `Sums` of all the rows.
        """
        return None

    def predicting(self, model: M) -> M:
        """A model that gives the same answers, and works them out with this back end."""
        return model
