"""Properties of a family's density. Each docstring says what usually causes a failure."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from zmixfw.arrays import Array, take
from zmixfw.domains import Chart
from zmixfw.kernels import Support
from zmixfw.kernels.ascent import STEP, Ascent, best_step, derivatives
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.testing.case import CannotJudge, Case, judge_if, require, require_close
from zmixfw.testing.integrals import Integral

N_DRAWS = 2**13
ATOMS = "the rows have spikes or steps"
UNRELIABLE = "the numerical integral is not reliable"


def numbers_are_finite(case: Case) -> None:
    """An exponential, a power or a factorial overflows. Work in logarithms."""
    params, X, solver = case.start.params, case.data.X, case.solver
    require(not np.isnan(case.kernel.log_density(params, X)).any(), "log_density gives NaN")
    for name, sums in solver.statistics(params, X, case.resp).items():
        require(np.isfinite(sums).all(), f"statistics gives NaN or infinity in {name!r}")


def density_is_normalised(case: Case) -> None:
    """A constant or a column is missing from log_density, or `support` is not the density's."""
    integral = case.measure[1]
    judge_if(not case.atoms.any(), ATOMS)
    # An unbiased estimate of 1 is hardly ever huge, however noisy it is.
    judge_if(integral.is_reliable or integral.total > 1e3, UNRELIABLE)
    require(integral.is_one, f"the density integrates to {integral.total:.3g}")


def censored_rows_have_their_tails(case: Case) -> None:
    """log_density ignores the column of events, or another column that it says it is conditional on."""
    X, supports = case.data.X, case.kernel.supports(case.data.X.shape[1])
    if case.censoring:
        near = X[case.data.clusters == case.chosen]
        mismatch = case.censoring.mismatch(case.density(case.chosen), supports, X, near)
        return require(not mismatch, mismatch)
    judge_if(any(support.values == "given" for support in supports), "the family is not conditional")
    judge_if(not case.kernel.gate(), "the covariates act on the weights")
    return require(case.is_conditional(supports), "the density does not depend on a column that is given")


def gradient_is_that_of_the_density(case: Case) -> None:
    """log_density_gradient has a slip, or is in free coordinates where it must be in the parameter's own."""
    params, X = case.start.params, case.data.X
    judge_if(
        exact := case.kernel.log_density_gradient(params, X), "the family defines no log_density_gradient"
    )
    judge_if(case.situation != "large", "differences are not accurate at this scale")
    for name in exact:
        chart, log_density = (
            Chart({name: case.kernel.domains()[name]}, params),
            partial(case.kernel.log_density, X=X),
        )
        found = Ascent(family=case.kernel).scores(chart, X)
        truth = derivatives(log_density, chart, best_step(log_density, chart))
        require_close({name: found}, {name: truth}, "against finite differences", 1e-2)


def density_is_accurate_far_out(case: Case) -> None:
    """log_density takes the logarithm of a density that underflows, or adds a floor. Work in logs."""
    density, pairs = case.density(case.chosen), list(zip(case.far_rows(1e3), case.far_rows(1e4), strict=True))
    judge_if(pairs, "the support is bounded")
    for (row, far), (_, farther) in pairs:
        peak, near, beyond = density(np.array([row, far, farther]))
        require(np.isinf(near) or near != beyond, f"the log-density stays at {near:.4g} however far a row is")
        if not np.isfinite(near):
            last = density(case.last_finite(row, far)[0][None])[0]
            require(not 600 < peak - last < 2000, f"the log-density jumps from {last:.4g} to {near}")


def _optional(hook: Callable[..., Array], *arguments: Any) -> Array:
    try:
        return np.asarray(hook(*arguments))
    except NotImplementedError:
        raise CannotJudge(f"the family defines no {hook.__name__}") from None


def _require_alike(drawn: Array, integral: Integral, columns: list[int]) -> None:
    require(np.isfinite(drawn[:, columns]).all(), "some draws are not finite")
    judge_if(integral.is_reliable, UNRELIABLE)
    for corner in np.quantile(drawn, [0.1, 0.5, 0.9], axis=0, method="lower") + 1e-9:
        for some in [*([c] for c in columns), *pairwise(columns), columns]:
            share, mass = (
                (rows[:, some] <= corner[list(some)]).all(axis=1) for rows in (drawn, integral.points)
            )
            found, wanted = share.mean(), integral.shares @ mass
            margin = 0.005 + np.sqrt(max(wanted * (1 - wanted), found * (1 - found))) * (
                integral.margin + 5 / np.sqrt(N_DRAWS)
            )
            require(
                abs(found - wanted) <= margin + 0.01,
                f"{found:.3f} of the draws fall in a region where the density has {wanted:.3f}",
            )


def _require_seeded(draw: Callable[[np.random.Generator], Array]) -> None:
    first, again, other = (draw(np.random.default_rng(seed)) for seed in (0, 0, 1))
    require(np.array_equal(first, again, equal_nan=True), "the same rng gives other draws")
    require(not np.array_equal(first, other, equal_nan=True), "another rng gives the same draws")


def sampler_follows_density(case: Case) -> None:
    """sample takes a variance for a deviation, ignores a parameter or `rng`, or mixes kernels up."""
    params, kernels = case.start.params, np.arange(N_DRAWS * case.start.n_kernels) % case.start.n_kernels
    drawn = _optional(case.kernel.sample, params, kernels, case.rng)
    require(drawn.shape == (len(kernels), case.data.X.shape[1]), f"the draws have the shape {drawn.shape}")
    supports, integral = case.measure
    judge_if(any(support.values != "given" for support in supports), "every column is given")
    _require_seeded(lambda rng: case.kernel.sample(params, kernels[:200], rng))
    judge_if(not case.atoms.any(), ATOMS)
    judge_if(
        not any("given" in (support.values, support.total) for support in supports),
        "the density is conditional",
    )
    _require_alike(drawn[kernels == case.chosen], integral, list(range(len(supports))))


def _gap(case: Case, j: int, n_more: int = 0) -> tuple[Array, int, Integral]:
    """A row with a missing cell and `n_more` others, its column, and kernel j's integral over that cell."""
    judge_if(case.kernel.tags.allows_missing, "the family takes no missing cells")
    supports = case.measure[0]
    columns = [
        c for c, support in enumerate(supports) if support.values != "given" and not support.binds_rows
    ]
    judge_if(columns, "no cell is free of the others")
    judge_if(columns := [c for c in columns if not case.atoms[c]], ATOMS)
    column = columns[-1 - case.data.seed % min(len(columns), 3)]
    row = case.data.X[case.data.clusters == case.chosen][:1].copy()
    row = case.censoring.observed(row) if case.censoring else row
    row[0, [column, *[c for c in columns if c != column][:n_more]]] = np.nan
    alone = [support if c == column else Support(values="given") for c, support in enumerate(supports)]
    return row, column, case.integral(j, alone, row)


def missing_cells_are_integrated_out(case: Case) -> None:
    """log_density fills a missing cell in, or keeps its share of the normalising constant."""
    for n_more in (0, 1, 4):
        row, _, integral = _gap(case, case.chosen, n_more)
        judge_if(integral.is_reliable, UNRELIABLE)
        marginal = case.density(case.chosen)(row)[0]
        require(
            abs(integral.log_total - marginal) <= integral.margin,
            f"with missing cells, the log-density is {marginal:.4g}, and the integral over one gives "
            f"{integral.log_total:.4g}",
        )


def _require_filled_apart(case: Case, column: int) -> None:
    rows, resp = case.data.X[::9].copy(), case.resp[::9] / case.resp[::9].sum(axis=1, keepdims=True)
    rows[1:, column] = np.nan
    together = _optional(case.kernel.impute, case.start.params, rows, resp)[-1, column]
    alone = case.kernel.impute(case.start.params, rows[-1:], resp[-1:])[0, column]
    require_close({"cell": np.array(together)}, {"cell": np.array(alone)}, "filled among other rows", 1e-6)


def filled_cells_are_typical(case: Case) -> None:
    """impute ignores the row's other cells or `resp`. It must give a mean, a median or a mode."""
    n_kernels, guesses = case.start.n_kernels, []
    _require_filled_apart(case, _gap(case, 0)[1])
    for j in range(n_kernels):
        row, column, integral = _gap(case, j)
        guess = _optional(case.kernel.impute, case.start.params, row, np.eye(n_kernels)[[j]])[0, column]
        judge_if(integral.is_reliable, UNRELIABLE)
        cells, shares, margin = integral.points[:, column], integral.shares, 0.03 + integral.margin
        deviation = np.sqrt(shares @ (cells - shares @ cells) ** 2)
        filled = row.copy()
        filled[0, column] = guess
        require(
            abs(guess - shares @ cells) <= margin * deviation
            or max(shares @ (cells < guess), shares @ (cells > guess)) <= 0.5 + margin / 2
            or case.density(j)(filled)[0] >= case.density(j)(integral.points[:256]).max() - 1e-3,
            f"kernel {j} fills in {guess:.4g}, where its mean is {shares @ cells:.4g} ± {deviation:.2g}",
        )
        guesses.append(guess)
    if case.measure[0][column].values == "real" and np.ptp(guesses) > deviation:
        blend = case.kernel.impute(case.start.params, row, np.full((1, n_kernels), 1 / n_kernels))[0, column]
        require(min(guesses) < blend < max(guesses), f"with equal resp, it gives {blend:.4g} for {guesses}")


def drawn_cells_follow_density(case: Case) -> None:
    """draw_missing ignores the row's other cells or `rng`, or leaves out their noise."""
    row, column, integral = _gap(case, case.chosen)
    # Every second row is another, from another kernel, so that mixing them up shows.
    other = np.where(np.isnan(row), np.nan, case.data.X[-1 if case.chosen == 0 else 0])
    pair = (case.chosen + 1) % case.start.n_kernels, case.chosen
    rows = np.tile(np.vstack([other, row]), (N_DRAWS, 1))
    params, kernels = case.start.params, np.tile(pair, N_DRAWS)
    drawn = _optional(case.kernel.draw_missing, params, rows, kernels, case.rng)
    _require_seeded(lambda rng: case.kernel.draw_missing(params, rows[:400], kernels[:400], rng))
    _require_alike(drawn[1::2], integral, [column])
    supports, whole = case.measure
    is_free = not case.atoms.any() and not any(
        support.values == "given" or support.binds_rows for support in supports
    )
    if is_free and whole.is_reliable:  # the cells of an empty row must also go together as they should
        drawn = case.kernel.draw_missing(params, np.full(rows.shape, np.nan), kernels, case.rng)
        _require_alike(drawn[1::2], whole, list(range(len(supports))))


def parameter_count_is_right(case: Case) -> None:
    """A domain is wider than the parameter, or n_parameters miscounts kernels, frozen or redundant values."""
    # The count is the rank of the scores: the number of directions in which the densities really change.
    judge_if(not case.atoms.any(), ATOMS)
    judge_if(case.situation != "large", "differences are not accurate at this scale")
    judge_if(not case.has_moving_edge, "the density's edge depends on its parameters")
    domains, n_kernels = case.kernel.domains(), case.start.n_kernels
    for count, frozen in [(1, []), (n_kernels, []), *((n_kernels, [name]) for name in domains)]:
        params = take(case.start.params, slice(count))
        sizes = _singular_values(
            case, Chart({n: domain for n, domain in domains.items() if n not in frozen}, params)
        )
        judge_if(not ((sizes > 1e-7) & (sizes < 1e-4)).any(), "the rank of the scores is not clear")
        rank, claimed = int((sizes > 1e-6).sum()), case.kernel.n_parameters(params, frozen)
        who = "one kernel claims" if count == 1 else f"{count} kernels claim"
        where = f" with {frozen[0]!r} frozen" if frozen else ""
        require(
            rank == claimed or (case.restricts and claimed < rank),
            f"{who} {claimed} parameters{where}, but its density has {rank}",
        )


def _singular_values(case: Case, chart: Chart) -> Array:
    (n_kernels, width), integral = chart.origin.shape, case.measure[1]
    points = integral.points[integral.shares > 1e-9][: 256 + 3 * width]
    judge_if(len(points) > 2 * width, UNRELIABLE)
    points = np.vstack([points, case.data.X[:: -(-len(case.data.X) // 256)]])
    log_density = partial(case.kernel.log_density, X=points)
    judge_if(not width or best_step(log_density, chart) == STEP, "the density is in single precision")
    slopes = derivatives(log_density, chart)
    slopes[~np.isfinite(slopes)] = 0
    slopes = slopes / (1 + np.linalg.norm(slopes, axis=0))  # or else far rows would drown the others
    directions = [slopes[~chart.tied] * (np.arange(n_kernels) == j) for j in range(n_kernels)]
    scores = np.vstack([slopes[chart.tied], *directions]).reshape(-1, len(points) * n_kernels)
    scores /= np.linalg.norm(scores, axis=1, keepdims=True) + 1e-3
    return np.linalg.svd(scores, compute_uv=False) if len(scores) else np.empty(0)


def kernels_are_independent(case: Case) -> None:
    """A method mixes up kernels or rows, or assumes their number, or the evaluator disagrees with it."""
    params, X, resp, last = case.start.params, case.data.X, case.resp, np.array([case.start.n_kernels - 1])
    whole = case.kernel.log_density(params, X)
    alone = case.kernel.log_density(take(params, last), X)
    require_close({"log_density": alone}, {"log_density": whole[:, last]}, "one kernel alone")
    require_close(
        {"log_density": case.kernel.log_density(params, X[-1:])}, {"log_density": whole[-1:]}, "one row alone"
    )
    evaluator = evaluator_for(case.solver, params)
    densities, summarise = evaluator(X, last)
    found = {"log_density": densities.T, "log_prior": evaluator.log_prior()}
    require_close(
        found, {"log_density": alone, "log_prior": case.kernel.log_prior(params)}, "from the evaluator"
    )
    sums, last_sums = evaluator(X, slice(None))[1](resp.T), summarise(resp.T[last])
    require_close(
        take(sums, last), {name: last_sums[name] for name in last_sums if name in sums}, "one kernel alone"
    )
    require_close(evaluator.finish(sums), case.solver.statistics(params, X, resp), "from the evaluator")
    problem = case.problem(np.full(len(X), 2.0))
    state = problem.expect(point := problem.point(params, case.start.weights))
    truth = case.expectation(problem, point)
    expected = {"counts": 2 * truth.counts, **case.solver.statistics(params, X, 2 * truth.resp)}
    require_close({"counts": state.counts, **state.statistics}, expected, "from the evaluator's pass", 1e-5)
