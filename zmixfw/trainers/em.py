"""EM, and its generalised and hard-assignment forms."""

import numpy as np

from zmixfw.arrays import Array
from zmixfw.engine import Problem, State
from zmixfw.part import check_number
from zmixfw.trainers.base import Trainer


class EM(Trainer):
    """Plain EM: one pass over the rows for each iteration.

    A family with no closed-form update gets one step of numerical ascent on Q in its place.

    Example:
        >>> from zmixfw import Mixture
        >>> Mixture(trainer=EM(), max_iter=3, tol=0).fit([[0.0], [1.0]]).n_iter_
        3
    """


class GEM(Trainer):
    """Generalised EM: each kernel goes part of the way to its update, by a step that is checked to raise Q.

    Args:
        step_size: The part of the way, above 0 and at most 1, in the family's free coordinates. Default: 0.7.

    Example:
        >>> GEM(step_size=0.5)
        GEM(step_size=0.5)
    """

    step_size: float = 0.7

    def validate(self) -> None:
        check_number("step_size", self.step_size, 0, 1, above=True)

    def step(self, problem: Problem, state: State) -> State:
        return problem.expect(problem.maximise(state, self.step_size))


class HardEM(Trainer):
    """Gives each row wholly to its likeliest kernel. It raises Σ max_j log(r π p), not the likelihood.

    With equal frozen weights and one frozen spherical variance, it is Lloyd's k-means.

    Example:
        >>> log_joint = np.array([[-1.0], [-2.0]])
        >>> HardEM().assign(log_joint), log_joint.ravel()
        (array([-1.]), array([1., 0.]))
    """

    def assign(self, log_joint: Array) -> Array:
        peaks: Array = log_joint.max(axis=0)
        log_joint[:] = log_joint.argmax(axis=0) == np.arange(len(log_joint))[:, None]
        return peaks
