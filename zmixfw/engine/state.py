"""Where training stands."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays


@attrs.frozen(eq=False)
class Point:
    """What training moves: the kernels' parameters, the weights π (M, K) and r (M, K).

    Example:
        >>> def with_even_weights(point):
        ...     return attrs.evolve(point, weights=(point.r > 0) / (point.r > 0).sum(axis=0))
    """

    params: Arrays
    weights: Array
    r: Array


@attrs.frozen(eq=False, slots=False)
class State:
    """A point, and what the E-step found there.

    Attributes:
        objective: The training objective, priors included.
        statistics: The kernel family's statistics.
        counts: (M, K), the expected rows of each class in each kernel.
        labelled_counts: The same without unlabelled rows.
        memory: Numbers and arrays that a trainer passes from one step to the next.
        slowness: For a trainer whose gains are erratic: how many times the last gain may still be to come.
        iteration: The steps that this run has taken. The loop sets it before each step.
        seed: What `rng` is made from. The loop sets it too.
        error: About how far off single precision may have put the objective.

    Example:
        >>> def remembering(state):
        ...     return attrs.evolve(state, memory={"last weights": state.point.weights})
    """

    point: Point
    objective: float
    statistics: Arrays
    counts: Array
    labelled_counts: Array
    memory: Mapping[str, Any] = attrs.field(factory=dict)
    slowness: float = 1.0
    iteration: int = 0
    seed: tuple[int, ...] = ()
    error: float = 0.0

    @cached_property
    def rng(self) -> np.random.Generator:
        """A generator for this step alone, the same in every fit with the same `random_state`."""
        return np.random.default_rng([*self.seed, self.iteration])


@attrs.frozen(eq=False)
class Mark:
    """All that is needed to take up a run where it stands."""

    point: Point
    history: tuple[float, ...] = ()
    memory: Mapping[str, Any] = attrs.field(factory=dict)
    slowness: float = 1.0


@attrs.define(eq=False)
class Journal:
    """Where each run of a fit stands. `listener` is told of the problem and its state after each step.

    A fit is a deterministic sequence of runs. Given the marks of an earlier attempt, each run starts where it
    had got to, so any trainer can be resumed without knowing it.
    """

    listener: Callable[[Any, State, "Journal"], None]
    marks: list[Mark] = attrs.field(factory=list)
    n_runs: int = 0

    def open(self, start: Point) -> Mark:
        if self.n_runs == len(self.marks):
            self.marks.append(Mark(start))
        self.n_runs += 1
        return self.marks[self.n_runs - 1]

    def record(self, mark: Mark) -> None:
        self.marks[self.n_runs - 1] = mark
