"""Properties of schemes on the kernels' parameters. Each docstring says what usually causes a failure."""

from collections.abc import Iterator

import numpy as np

from zmixfw.arrays import Array
from zmixfw.constraints.restrictions import Restriction
from zmixfw.domains import Chart, PositiveDefinite
from zmixfw.engine.state import Journal
from zmixfw.kernels.surrogates import Quadratic, Spread
from zmixfw.testing.case import Case, judge_if, require, require_close
from zmixfw.testing.optimality import SIZES, projected, weights_for


def _restrictions(case: Case) -> list[Restriction]:
    judge_if(restrictions := case.problem().restrictions, "the scheme leaves the kernels free")
    return restrictions


def kernels_keep_the_constraint(case: Case) -> None:
    """A step moves the kernels after the M-step, or proximal gives values that it would move again."""
    restrictions, points = _restrictions(case), []
    journal = Journal(lambda _, state, __: points.append(state.point))
    for frozen in ([], *([name] for name in case.kernel.domains())):
        fit = case.fit(init="kmeans", frozen=frozenset(frozen), journal=journal, max_iter=3)
        points += [*(member.state.point for member in fit.members), *(mark.point for mark in journal.marks)]
        journal = Journal(journal.listener)
    for point in points:
        for restriction in restrictions:
            values, name = restriction.values(point.params), restriction.name
            require_close({name: values}, {name: projected(restriction, values)}, f"under {restriction}")


def _spread_out(case: Case, restriction: Restriction) -> Iterator[Chart]:
    """The start's values, and others so far from them that most constraints bind."""
    chart = Chart({restriction.name: restriction.domain}, case.start.params)
    for size in (0.1, 1, 2):
        free = chart.origin + size * case.rng.normal(size=chart.origin.shape)
        yield Chart(chart.domains, chart.from_free(free))


def proximal_step_is_the_optimum(case: Case) -> None:
    """proximal ignores its weights, or shrinks by another amount than `penalty` asks for."""
    for joint in _restrictions(case):
        for scheme in joint.schemes:
            for chart in _spread_out(case, joint):
                _require_best_answer(case, Restriction(joint.name, joint.domain, [scheme]), chart)


def _require_best_answer(case: Case, restriction: Restriction, chart: Chart) -> None:
    (scheme,), rng, values = restriction.schemes, case.rng, restriction.values(chart.params)
    weights = weights_for(restriction, values)
    weights *= 30 * np.exp(rng.normal(size=weights.shape))
    is_spread = restriction.name == "variances" or isinstance(restriction.domain, PositiveDefinite)
    distance = (Spread if is_spread else Quadratic)(start=values, target=values, weights=weights).loss

    def loss(answer: Array) -> float:
        return distance(answer) + scheme.penalty(answer)

    given = values.copy(), weights.copy()
    best = scheme.proximal(*given)
    require(all(map(np.array_equal, given, (values, weights))), "proximal changed its arguments")
    require(np.shape(best) == values.shape, f"proximal gives the shape {np.shape(best)}, not {values.shape}")
    for size in np.repeat(SIZES, 6):
        moved = restriction.values(chart.from_free(chart.origin + size * rng.normal(size=chart.origin.shape)))
        rivals = (
            scheme.proximal(moved, weights),
            scheme.proximal(values, weights * np.exp(size * rng.normal())),
        )
        gain = loss(best) - min(map(loss, rivals))
        require(
            not gain > 1e-7 * weights.sum(), f"its answer to other values or weights is {gain:.3g} better"
        )
