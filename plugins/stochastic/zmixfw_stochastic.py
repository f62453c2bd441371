"""Stochastic EM (Celeux and Diebolt, 1985)."""

import zlib
from functools import partial

import numpy as np

from zmixfw import hookimpl
from zmixfw.arrays import Array
from zmixfw.engine import Problem, State
from zmixfw.softmax import softmax
from zmixfw.trainers import Trainer


def draw(seed: int, log_joint: Array) -> Array:
    """Give each row to one kernel at random by its posterior. Return the rows' log-likelihoods."""
    # Blocks come in any order, so each seeds its own generator from its contents.
    rng = np.random.default_rng([seed, zlib.crc32(log_joint.tobytes())])
    # With Gumbel noise added, each entry is the largest with its softmax probability.
    noisy = log_joint + rng.gumbel(size=log_joint.shape)
    chosen = noisy.argmax(axis=0)
    terms = softmax(log_joint)
    kernels = np.arange(len(log_joint))
    log_joint[:] = kernels[:, None] == chosen
    return terms


class StochasticEM(Trainer):
    """Each step draws a kernel for each row from its posterior, and fits the kernels to their rows.

    It reports the ordinary objective, which may fall.
    """

    is_monotone = False

    def step(self, problem: Problem, state: State) -> State:
        seed = int(state.rng.integers(2**63))
        drawing = problem.replace(assign=partial(draw, seed))
        drawn = drawing.expect(state.point)
        return problem.expect(problem.maximise(drawn))


@hookimpl
def zmixfw_trainers() -> dict[str, type[Trainer]]:
    return {"stochastic": StochasticEM}
