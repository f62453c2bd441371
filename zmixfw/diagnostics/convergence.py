"""What a fitted model has converged to, and which classes share which kernels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.threads import hold_blas
from zmixfw.constraints import Combined
from zmixfw.diagnostics.problems import fitted_of, problems_of
from zmixfw.domains import Chart
from zmixfw.engine import Problem, State
from zmixfw.engine.compromise import find_compromises
from zmixfw.inspection.summary import classes_in_words
from zmixfw.kernels.ascent import STEP
from zmixfw.kernels.gate import SLOPES

MAX_COORDINATES = 8


class Residuals(NamedTuple):
    """How far a point is from stationary. Both are 0 at a stationary point.

    Attributes:
        kernels: The objective's steepest slope for each row, in any coordinate that no scheme constrains.
        weights: The largest change that an update would make to a weight.
    """

    kernels: float
    weights: float


@attrs.frozen(eq=False)
class Diagnosis:
    """The result of `diagnose`. Print it for a table.

    Attributes:
        own: `Residuals` under the scheme that the model was last trained with.
        shared: `Residuals` under the shared model. A converged Z-model is stationary there too.
        types: (M,), 2 for a kernel that is a compromise between its classes, and otherwise 1.
        statistic: (M,), twice the gain in Q from refitting the kernel to each of its classes alone.
        dof: (M,), the statistic's degrees of freedom.
        p_value: (M,), under the hypothesis that the gain is at most 0.05 nats a row.
        sharing: For each kernel, its classes in words.
    """

    own: Residuals
    shared: Residuals
    types: Array
    statistic: Array
    dof: Array
    p_value: Array
    sharing: list[str]

    def __str__(self) -> str:
        lines = [
            f"Residuals under {name}: kernels {residuals.kernels:.1e}, weights {residuals.weights:.1e}"
            for name, residuals in (("its own scheme", self.own), ("the shared model", self.shared))
        ]
        lines.append("kernel  type  statistic   dof  p-value  classes")
        rows = zip(self.types, self.statistic, self.dof, self.p_value, self.sharing, strict=True)
        lines += ["{:6}  {:4}  {:9.1f}  {:4}  {:7.2g}  {}".format(j, *row) for j, row in enumerate(rows)]
        return "\n".join(lines)


def diagnose(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Diagnosis:
    """Examine a fitted estimator on its training data.

    Slopes come from finite differences of the density, so they do not trust the family's own update. With
    more than 8 parameters a kernel, they are taken towards that update and in a random direction, and not in
    every coordinate. For an average of models, residuals are the largest.

    Example:
        >>> from zmixfw import MixtureClassifier
        >>> y = np.arange(200) % 2
        >>> X = np.random.default_rng(0).normal(3 * y)[:, None]
        >>> diagnose(MixtureClassifier(1, constraint="shared").fit(X, y), X, y).types
        array([2])
    """
    constrained, shared, verdicts = [], [], []
    with hold_blas():
        for problem, member in problems_of(estimator, X, y, sample_weight):
            point = member.state.point
            state = problem.expect(point)
            constrained.append(_residuals(problem, state))
            if np.isin(point.r, (0, 1)).all() and not problem.constraint.defines("log_prior", "update"):
                shared.append(constrained[-1])  # masked weights are 0, so the two E-steps are the same
            else:
                on_kernels = [scheme for each in problem.restrictions for scheme in each.schemes]
                free = problem.replace(constraint=Combined(parts=on_kernels))
                shared.append(_residuals(free, free.expect(attrs.evolve(point, r=np.ones_like(point.r)))))
            verdicts.append(find_compromises(problem, state))
    columns = (
        np.hstack([getattr(v, name) for v in verdicts]) for name in ("types", "statistic", "dof", "p_value")
    )
    types, statistic, dof, p_value = columns
    worst, worst_shared = (Residuals(*np.max(found, axis=0).tolist()) for found in (constrained, shared))
    return Diagnosis(worst, worst_shared, types, statistic, dof, p_value, list(_sharing(estimator)))


def _residuals(problem: Problem, state: State) -> Residuals:
    point, updated = state.point, problem.maximise(state)
    # Where a scheme holds a parameter, or the weights' normaliser does, a slope of Q is no residual.
    domains = {name: domain for name, domain in problem.kernel_step.unrestricted.items() if name != SLOPES}
    chart = Chart(domains, point.params)
    if (width := len(chart.tied)) <= MAX_COORDINATES:
        directions = [np.tile(unit, (len(point.r), 1)) for unit in np.eye(width)]
    else:
        random = np.tile(np.random.default_rng(0).normal(size=width), (len(point.r), 1))
        directions = [chart.to_free(updated.params) - chart.origin + 1e-12 * random, random]
    steepest = 0.0
    for direction in directions:
        is_joint, lengths = direction[:, chart.tied].any(), np.linalg.norm(direction, axis=1, keepdims=True)
        up, down = (
            chart.from_free(chart.origin + step * direction / (lengths.max() if is_joint else lengths))
            for step in (STEP, -STEP)
        )
        gains = problem.gain(point, up, down) + problem.kernel.log_prior(up) - problem.kernel.log_prior(down)
        steepest = max(steepest, abs(gains.sum() if is_joint else gains).max() / (2 * STEP))
    return Residuals(steepest / problem.survey.totals.sum(), abs(updated.weights - point.weights).max())


def _sharing(estimator: Any) -> Iterator[str]:
    labels = np.asarray(getattr(estimator, "classes_", ["all"])).tolist()
    return (classes_in_words(shares, labels) for shares in estimator.model_.class_given_kernel)


def sharing_summary(estimator: Any) -> str:
    """A line for each kernel: its share of the rows, and each class's share of it from 1% up. Needs no data.

    Example:
        >>> from zmixfw import MixtureClassifier
        >>> print(sharing_summary(MixtureClassifier(1).fit([[0], [1], [2], [3]], ["a", "a", "a", "b"])))
        kernel   rows  classes
             0 100.0%  'a' 75%, 'b' 25%
    """
    sizes = fitted_of(estimator).kernel_shares
    if not hasattr(estimator, "classes_"):
        return "\n".join(["kernel   rows", *(f"{j:6} {size:6.1%}" for j, size in enumerate(sizes))])
    lines = (f"{j:6} {sizes[j]:6.1%}  {classes}" for j, classes in enumerate(_sharing(estimator)))
    return "\n".join(["kernel   rows  classes", *lines])
