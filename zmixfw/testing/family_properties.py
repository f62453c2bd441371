"""Properties of a family's starts and updates. Each docstring says what usually causes a failure."""

from collections.abc import Collection
from typing import cast

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, add, take
from zmixfw.domains import Chart
from zmixfw.fitting.setup import bind
from zmixfw.kernels import Kernel
from zmixfw.kernels.ascent import Ascent, derivatives
from zmixfw.kernels.probes import settles_on_a_slope
from zmixfw.kernels.shortcuts import solver_for
from zmixfw.testing.case import CannotJudge, Case, judge_if, require, require_close
from zmixfw.testing.optimality import require_optimal
from zmixfw.testing.strategies import data_from

MAX_UPDATES = 60
MANY_COLUMNS = 40
MANY_WORDS = 5000
FEW_ROWS = 0.1  # with so little weight, even a weak prior decides the update


def _is_inside(case: Case, params: Arrays) -> bool:
    return all(domain.contains(params[name]) for name, domain in case.kernel.domains().items())


def start_follows_responsibilities(case: Case) -> None:
    """init ignores `resp`, or gives a value outside its domain."""
    X, resp = case.data.X, case.resp
    params = case.kernel.init(X, resp)
    for name, domain in case.kernel.domains().items():
        values = params[name]
        require(len(values) == resp.shape[1] and domain.contains(values), f"init gives {name!r} as {values}")
        require(
            not domain.tied or np.allclose(values, values[0]), f"the tied {name!r} differs between kernels"
        )
    judge_if(resp.shape[1] > 1, "there is one kernel")
    judge_if(_kernels_differ(case), "all the kernels are alike")
    judge_if(not case.restricts, "the family's constraint may put the kernels in an order of its own")
    judge_if(
        case.kernel.n_parameters(params) and not case.has_moving_edge, "the family has no place to learn"
    )
    unswapped, swapped = (
        case.q(start, resp).sum() for start in (params, case.kernel.init(X, np.roll(resp, 1, axis=1)))
    )
    require(unswapped > swapped, "kernels fit their rows no better than if they had started from other rows")


def _kernels_differ(case: Case) -> bool:
    return not all(domain.tied for domain in case.kernel.domains().values())


def domains_map_both_ways(case: Case) -> None:
    """A domain's from_free is not the inverse of its to_free, or leaves the domain."""
    chart = Chart(case.kernel.domains(), case.start.params)
    require_close(chart.from_free(chart.origin), case.start.params, "there and back")
    step = 0.1 * case.rng.normal(size=chart.origin.shape[1])
    require(chart.reach(chart.origin + step) is not None, "a small step leaves the domain")


def helpers_suit_the_rows(case: Case) -> None:
    """bind, embed, screens, collapsed or a check gives the wrong shape, or objects to a sound model."""
    survey, kernel, n_kernels = case.data.survey(), case.kernel, case.start.n_kernels
    params = kernel.init(case.data.X, case.resp)
    kernel.check_data(survey, n_kernels)
    kernel.check_values(case.data.X, survey.names)
    kernel.check_shapes(params)
    points, collapsed = kernel.embed(survey), kernel.collapsed(params, np.full(n_kernels, 1000))
    require(points.ndim == 2 and len(points) == len(survey.X), f"embed gives the shape {points.shape}")
    is_spread = np.ptp(points, axis=0).any() or not _kernels_differ(case) or not kernel.n_parameters(params)
    require(np.isfinite(points).all() and is_spread, "embed gives NaN, or one point")
    screens = kernel.screens(survey)
    require(screens.shape == survey.low.shape and screens.dtype == bool, f"screens gives {screens}")
    require(
        collapsed.shape == (n_kernels,) and not collapsed.any(),
        f"for a sound start, collapsed gives {collapsed}",
    )
    require(np.shape(kernel.log_prior(params)) == (n_kernels,), "log_prior must give a value for each kernel")
    require(np.shape(kernel.roles(n_kernels)) == (n_kernels,), "roles must give a number for each kernel")


def statistics_add_over_blocks(case: Case) -> None:
    """statistics returns a mean, or centres on its own block, where it must return sums over rows."""
    params, X, resp = case.start.params, case.data.X, case.resp
    halves = (case.solver.statistics(params, X[rows], resp[rows]) for rows in (slice(17), slice(17, None)))
    require_close(add(*halves), case.solver.statistics(params, X, resp), "summed over two blocks")


def _climb(case: Case, resp: Array, frozen: Collection[str] = ()) -> None:
    """Repeat the update on the same responsibilities. It must never fall, and must stop at a peak."""
    solver, params, start = solver_for(case.kernel, frozen), case.start.params, case.start.params
    judge_if(solver.tags.update_is_safe, "the update is a proposal, which the engine checks")
    value, where = case.q(params, resp).sum(), f"with {min(frozen)!r} frozen, " if frozen else ""
    chart = Chart(case.kernel.domains(), start)
    for _ in range(MAX_UPDATES):
        updated = solver.update(params, solver.statistics(params, case.data.X, resp))
        params = {**updated, **{name: start[name] for name in frozen}}
        if resp.sum() < 1:  # a family may give up on a kernel that is nearly empty
            has_moved = (chart.to_free(params) != chart.origin).any(axis=1).all()
            judge_if(has_moved and _is_inside(case, params), "the update gives up on few rows")
        require(_is_inside(case, params), f"{where}an update leaves its domain")
        value, gain = (new := case.q(params, resp).sum()), new - value
        require(gain >= -1e-9 * (abs(value) + resp.sum()), f"{where}Q plus the prior fell by {-gain:.3g}")
        if gain < 1e-12 * resp.sum():
            return require_optimal(
                case, params, resp, f"{where}the update stops where Q plus the prior", frozen
            )
    raise CannotJudge("the updates did not settle")


def update_reaches_the_optimum(case: Case) -> None:
    """An update has a slip in its formula, or a floor or a prior that is not the one in log_prior."""
    _climb(case, case.resp)


def update_holds_in_many_columns(case: Case) -> None:
    """A floor that is harmless in a few columns, as on a probability or a determinant, is not in many."""
    judge_if(case.situation == "wide", "it needs the kit's own rows")
    judge_if(
        case.solver.tags.update_is_safe and not isinstance(case.solver, Ascent), "the update is a proposal"
    )
    judge_if(not case.has_ordinary_restriction, "the update keeps a constraint")
    judge_if(case.kernel.n_parameters(case.start.params), "the update has nothing to move")
    family, X = cast(Kernel, case.part), case.data.X
    stats = case.solver.statistics(case.start.params, X, case.resp)
    is_linear = max(sums[0].size for sums in stats.values()) < 4 * X.shape[1]
    are_words = is_linear and all(support.values == "whole" for support in family.supports(X.shape[1]))
    supports = family.supports(MANY_WORDS if are_words else MANY_COLUMNS)
    data = data_from(0, 128, 1, case.start.n_kernels, supports, None, "small")
    bound = bind(family.resolved(survey := data.survey()).kernel, survey, data.n_clusters)
    resp = attrs.evolve(case, data=data).resp
    require(
        not settles_on_a_slope(solver_for(bound, ()), data.X, resp),
        f"in {data.X.shape[1]} columns of small values, the update stops where Q still has a slope",
    )


def update_counts_the_prior(case: Case) -> None:
    """log_prior has the wrong sign or size, or update adds pseudo-rows that log_prior omits."""
    _climb(case, case.resp * FEW_ROWS / len(case.data.X))


def solver_holds_frozen_parameters(case: Case) -> None:
    """solver returns an update that moves a frozen parameter, and fits the others to that."""
    names = [name for name in case.kernel.domains() if solver_for(case.kernel, [name]).tags.update_is_safe]
    judge_if(names, "the family has no closed form with frozen parameters")
    _climb(case, case.resp, [names[case.data.seed % len(names)]])
    for name in names if case.situation == "plain" else ():
        _climb(case, case.resp, [name])


def empty_kernels_do_no_harm(case: Case) -> None:
    """For a kernel with no rows, update raises, or gives a value outside its domain. NaN is allowed."""
    judge_if(case.start.n_kernels > 1, "there is one kernel")
    params, solver, resp = case.start.params, case.solver, case.resp
    resp[:, -1] = 0
    stats = solver.statistics(params, case.data.X, resp)
    require(
        all(np.isfinite(sums).all() for sums in stats.values()), "an empty kernel's statistics are not finite"
    )
    new, alone = solver.update(params, stats), solver.update(take(params, slice(-1)), take(stats, slice(-1)))
    if all(np.isfinite(values[-1]).all() for values in new.values()):
        require(_is_inside(case, new), f"the empty kernel gets {take(new, np.array(-1))}")
    if case.kernel.is_separable and not (case.restricts or case.has_ordinary_restriction):
        require_close(take(new, slice(-1)), alone, "beside an empty kernel", 1e-4)


def statistics_carry_over(case: Case) -> None:
    """The statistics are centred on the parameters, and carry does not restate them. partial_fit needs it."""
    solver, old, resp = case.solver, case.start.params, np.roll(case.resp, 1, axis=1)
    judge_if(solver.tags.update_is_safe, "the update is a proposal, which the engine checks")
    new = solver.update(old, stats := solver.statistics(old, case.data.X, resp))
    judge_if(_is_inside(case, new), "the update gives up on these rows")
    again = solver.update(new, solver.carry(stats, old, new))
    loss = (
        (case.q(new, resp).sum() - case.q(again, resp).sum()) / resp.sum()
        if _is_inside(case, again)
        else np.inf
    )
    require(loss < 1e-3, f"a second update from the same statistics loses {loss:.3g} a row")


def slopes_are_the_gradient(case: Case) -> None:
    """slopes is not in the domain's free coordinates, or includes the prior."""
    judge_if(
        not isinstance(case.solver, Ascent) and case.solver.tags.update_is_safe,
        "the family defines no slopes",
    )
    params, resp = case.start.params, case.resp
    slopes = case.kernel.slopes(params, case.solver.statistics(params, case.data.X, resp))
    judge_if(slopes, "the family defines no slopes")
    for name in slopes:
        chart = Chart({name: case.kernel.domains()[name]}, params)
        truth = derivatives(lambda moved: case.q(moved, resp) - case.kernel.log_prior(moved), chart).T
        require_close(slopes, {name: truth}, "against finite differences", 1e-3)
