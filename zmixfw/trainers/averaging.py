"""An average of models over the amount of sharing."""

from typing import Any

import numpy as np

from zmixfw.arrays import take
from zmixfw.constraints.base import name_of
from zmixfw.engine import Fit, Point, Problem
from zmixfw.model import MixtureModel
from zmixfw.registry import resolve
from zmixfw.trainers.base import Trainer


class LambdaAveraging(Trainer):
    """Fits one model for each λ, and averages their class densities into one mixture of L·M kernels.

    It works with any constraint that has a `lam` option.

    Args:
        lams: The values of λ. Default: 0, 0.01, 0.03, 0.1, 0.3 and 1.
        trainer: What fits each model, as a name or an instance. Default: "squarem".

    Example:
        >>> from zmixfw import MixtureClassifier
        >>> averaged = MixtureClassifier(2, constraint="aprbf", trainer=LambdaAveraging(lams=[0, 0.5, 1]))
        >>> averaged.fit([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1]).model_.n_kernels
        6
    """

    lams: Any = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)
    trainer: Any = "squarem"

    def validate(self) -> None:
        resolve(Trainer, self.trainer)
        if np.ndim(self.lams) != 1 or not len(self.lams):
            raise ValueError(f"lams must be a list of at least one number; got {self.lams!r}.")

    def check(self, problem: Problem) -> None:
        if not problem.constraint.takes("lam"):
            raise ValueError(
                f"λ-averaging needs a constraint with a 'lam' option; {name_of(problem.constraint)} "
                "has none. Use constraint='aprbf'."
            )
        if problem.gate:
            raise ValueError("λ-averaging makes one mixture of several, which covariates do not allow.")

    def fit(self, problem: Problem, start: Point | None = None) -> Fit:
        self.check(problem)
        constraints = [problem.constraint.replace(lam=lam) for lam in self.lams]
        for constraint in constraints:
            constraint.validate()
        trainer, fits = resolve(Trainer, self.trainer), []
        for place, constraint in enumerate(constraints):
            lam_problem = problem.replace(constraint=constraint, init=self._init(problem, place))
            fits.append(trainer.fit(lam_problem, start and lam_problem.point(start.params, start.weights)))
            if fits[-1].classifier:
                raise ValueError("λ-averaging cannot average a trainer's second model. Leave sparsity out.")
        return Fit([m for fit in fits for m in fit.members], [run for fit in fits for run in fit.runs])

    def _init(self, problem: Problem, place: int) -> Any:
        """If the start is itself such an average, each λ continues from its own kernels."""
        init, size = problem.init, problem.n_kernels
        if not isinstance(init, MixtureModel) or init.n_kernels != len(self.lams) * size:
            return init
        kernels = slice(place * size, (place + 1) * size)
        return MixtureModel(
            init.kernel, take(init.params, kernels), init.weights[kernels] / init.weights[kernels].sum(0)
        )
