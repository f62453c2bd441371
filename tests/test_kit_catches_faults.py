"""Deliberately wrong parts, each caught by the property that should catch it."""

import json

import attrs
import numpy as np
import pytest

from tests import right_parts as right
from tests.right_parts import Normal
from zmixfw import register
from zmixfw.arrays import normalise
from zmixfw.cli.app import run
from zmixfw.constraints import AdaptiveR, Constraint, Dirichlet, EqualWeights, Separate, Shared, Tangent
from zmixfw.domains import Real
from zmixfw.kernels import DiagonalGaussian, Evaluator, FullGaussian, StudentT, Support
from zmixfw.testing import check_constraint, check_kernel, check_trainer, checks, parametrize_checks
from zmixfw.trainers import HardEM, Trainer


class NoConstant(Normal):
    def log_density(self, params, X):
        return super().log_density(params, X) + X.shape[1] * np.log(2 * np.pi) / 2


class BuiltInWithoutConstant(DiagonalGaussian):
    def log_density(self, params, X):
        return super().log_density(params, X) + 0.1


class VarianceAsDeviation(Normal):
    def sample(self, params, kernels, rng):
        return rng.normal(params["means"][kernels], params["variances"][kernels])


class MeansForSums(Normal):
    def statistics(self, params, X, resp):
        return {name: sums / len(X) for name, sums in super().statistics(params, X, resp).items()}


class IgnoresWeights(Normal):
    def statistics(self, params, X, resp):
        return super().statistics(params, X, np.minimum(resp, 1))


class NeverMovesVariances(Normal):
    def update(self, params, stats):
        return {**super().update(params, stats), "variances": params["variances"]}


class GaussianStepForStudent(StudentT):
    def statistics(self, params, X, resp):
        gaussian = self.start_pass(params)
        moments = gaussian.finish(gaussian(X, slice(None))[1](resp.T))
        return {**super().statistics(params, X, resp), **moments}


class Overshoots(Normal):
    def update(self, params, stats):
        new = super().update(params, stats)
        return {**new, "means": params["means"] + 2.5 * (new["means"] - params["means"])}


class UpdatesInPlace(Normal):
    def update(self, params, stats):
        stats["sums"] /= stats["rows"]
        return {"means": stats["sums"], "variances": stats["squares"] / stats["rows"] - stats["sums"] ** 2}


class SpareParameter(Normal):
    def domains(self):
        return {**super().domains(), "spare": Real()}

    def init(self, X, resp):
        return {**super().init(X, resp), "spare": np.zeros(resp.shape[1])}


class PoolsOverKernels(Normal):
    def log_density(self, params, X):
        return super().log_density({**params, "variances": params["variances"].mean(axis=0)}, X)


class FillsGaps(Normal):
    allows_missing = True

    def init(self, X, resp):
        return super().init(np.nan_to_num(X), resp)

    def log_density(self, params, X):
        return super().log_density(params, np.nan_to_num(X))


class HoldsALambda(Normal):
    link: object = lambda values: values


class Leaks(Separate):
    def update(self, weights, counts):
        return normalise(counts + 0.01, 0, weights)


class WrongAxis(Shared):
    def update(self, weights, counts):
        return normalise(counts, 1, weights)


class UncountedPrior(Shared):
    def update(self, weights, counts):
        return normalise(counts + 30, 0, weights)


class RewardsTheLoser(AdaptiveR):
    def update_r(self, r, counts):
        return normalise(1 / (counts + 1), 1, r)


class StaleObjective(Trainer):
    def step(self, problem, state):
        return attrs.evolve(super().step(problem, state), objective=state.objective)


class ForgetsTheWeights(Trainer):
    def step(self, problem, state):
        return problem.expect(attrs.evolve(problem.maximise(state), weights=state.point.weights))


class Jitters(Trainer):
    def step(self, problem, state):
        point = problem.maximise(state)
        noise = np.random.default_rng(int(abs(state.objective) * 1e6)).normal(
            size=point.params["means"].shape
        )
        return problem.expect(
            attrs.evolve(point, params={**point.params, "means": point.params["means"] + noise})
        )


def broken(name, base, **methods):
    cls = globals()[name] = type(name, (base,), {"__module__": __name__, **methods})
    return cls()


def altered(name, base, hook, change):
    """The base, with `change(result, *arguments)` applied to one hook's result."""

    def method(self, *arguments):
        return change(getattr(base, hook)(self, *arguments), *arguments)

    return broken(name, base, **{hook: method})


class Centred(Normal):
    def statistics(self, params, X, resp):
        cells = X[:, None] - params["means"]
        sums = {name: np.einsum("nm,nmd->md", resp, cells**p) for name, p in (("sums", 1), ("squares", 2))}
        return {"rows": resp.sum(axis=0)[:, None], **sums}

    def update(self, params, stats):
        new = super().update(params, stats)
        return {**new, "means": params["means"] + new["means"]}


class WeakPrior(Normal):
    def log_prior(self, params):
        return -0.001 * (params["means"] ** 2 / params["variances"]).sum(axis=1) / 2

    def update(self, params, stats):
        means = stats["sums"] / (stats["rows"] + 0.001)
        return {"means": means, "variances": (stats["squares"] - means * stats["sums"]) / stats["rows"]}


class Shifted(Evaluator):
    def sums(self, block, weights, firsts):
        return super().sums(block, None, firsts)


class Idle(HardEM):
    def step(self, problem, state):
        return state


class CountsItsSteps(Trainer):
    def step(self, problem, state):
        return problem.expect(problem.maximise(state, np.random.default_rng().uniform(0.5, 1)))


def on_some_rows(name, rows):
    def step(self, problem, state):
        survey = problem.survey
        kept = {own: getattr(survey, own)[rows(survey)] for own in ("X", "labels", "weights")}
        return Trainer.step(self, problem.replace(rows=attrs.evolve(survey, **kept).sample().rows), state)

    return broken(name, Trainer, step=step)


def keeping_r(self, problem, state):
    return problem.expect(attrs.evolve(problem.maximise(state), r=state.point.r))


def without_prior(self, problem, state):
    weights = normalise(state.counts, 0, state.point.weights)
    return problem.expect(attrs.evolve(problem.maximise(state), weights=weights))


def raising(*_):
    raise RuntimeError("not written yet")


def in_probabilities(self, params, X):
    return np.log(np.exp(Normal.log_density(self, params, X)) + self.floor)


def inverting(self, params, stats):
    np.linalg.inv(np.diag(stats["rows"][:, 0]))
    return Normal.update(self, params, stats)


def four_columns(self, params, X):
    return Normal.log_density(self, {name: own[:, :4] for name, own in params.items()}, X[:, :4])


def scaled(name, factor):
    return lambda found, *_: {**found, name: factor * found[name]}


MORE_FAULTS = {
    "filled_cells_are_typical": [
        broken(
            "FillsAsTheFirst",
            DiagonalGaussian,
            impute=lambda _, p, X, resp: 0 * np.nan_to_num(X) + resp[:1] @ p["means"],
        ),
        altered("FillsZeros", DiagonalGaussian, "impute", lambda cells, *_: 0 * cells),
        altered("FillsMeans", FullGaussian, "impute", lambda _, params, X, resp: resp @ params["means"]),
    ],
    "drawn_cells_follow_density": [
        broken("DrawsMarginals", FullGaussian, draw_missing=lambda own, p, X, *rest: own.sample(p, *rest)),
        broken(
            "DrawsFromTheFirst",
            FullGaussian,
            draw_missing=lambda own, p, X, k, rng: FullGaussian.draw_missing(own, p, X, 0 * k + k[0], rng),
        ),
        broken(
            "SharesItsNoise",
            DiagonalGaussian,
            draw_missing=lambda own, p, X, k, rng: (
                p["means"][k] + p["variances"][k] ** 0.5 * rng.normal(size=(len(X), 1))
            ),
        ),
    ],
    "parameter_count_is_right": [
        broken(
            "CountsOne", Normal, n_parameters=lambda _, p, frozen=(): (2 - len(frozen)) * p["means"][0].size
        ),
        broken("CountsFrozen", Normal, n_parameters=lambda _, p, frozen=(): 2 * p["means"].size),
    ],
    "missing_cells_are_integrated_out": [
        altered(
            "TwoGaps",
            DiagonalGaussian,
            "log_density",
            lambda found, p, X: found - (np.isnan(X).sum(axis=1) > 1)[:, None],
        )
    ],
    "solver_holds_frozen_parameters": [broken("NeverFreezes", Normal, solver=lambda self, frozen: self)],
    "statistics_carry_over": [Centred()],
    "empty_kernels_do_no_harm": [
        broken("Inverts", Normal, update=inverting),
        altered("ZeroWhenEmpty", Normal, "update", lambda new, *_: {n: np.nan_to_num(new[n]) for n in new}),
    ],
    "density_is_normalised": [
        broken("FourColumns", Normal, log_density=four_columns),
        *(
            altered(f"Wrong{base.__name__}", base, "log_density", lambda found, *_: found + 0.2)
            for base in (right.OnTheSphere, right.OnTheSimplex, right.Multinomial, right.Line, right.Box)
        ),
    ],
    "density_is_accurate_far_out": [
        broken("Underflows", Normal, log_density=in_probabilities, floor=0),
        broken("Floored", Normal, log_density=in_probabilities, floor=1e-300),
    ],
    "update_reaches_the_optimum": [
        altered(
            "Capped", Normal, "update", lambda new, *_: {**new, "variances": new["variances"].clip(0, 1e6)}
        ),
        altered("Biased", Normal, "update", scaled("variances", 1.01)),
    ],
    "update_counts_the_prior": [altered("WrongSign", WeakPrior, "log_prior", lambda found, _: -found)],
    "sampler_follows_density": [
        broken(
            "OwnRng", Normal, sample=lambda own, p, k, _: Normal.sample(own, p, k, np.random.default_rng())
        ),
        broken(
            "SameRng", Normal, sample=lambda own, p, k, _: Normal.sample(own, p, k, np.random.default_rng(0))
        ),
        broken("FirstKernel", Normal, sample=lambda own, p, k, rng: Normal.sample(own, p, 0 * k, rng)),
    ],
    "start_follows_responsibilities": [
        broken("Even", Normal, init=lambda own, X, resp: Normal.init(own, X, np.ones_like(resp)))
    ],
    "slopes_are_the_gradient": [altered("HalfSlopes", DiagonalGaussian, "slopes", scaled("means", 0.5))],
    "kernels_are_independent": [broken("Unweighted", Normal, evaluator=lambda own, p: Shifted(own, p))],
    "helpers_suit_the_rows": [broken("AlwaysCollapsed", Normal, collapsed=lambda _, p, rows: rows > 0)],
    "labels_are_only_names": [
        broken(
            "Indexes",
            Constraint,
            init=lambda _, m, labels: np.eye(len(labels))[labels][np.arange(m) % len(labels)],
        )
    ],
    "updates_reach_their_optimum": [
        altered("StopsShort", AdaptiveR, "update_r", lambda r, *_: 0.9 * r + 0.1 / r.shape[1]),
        broken("OtherTangent", Dirichlet, tangent=lambda *_: Tangent(rows=0.5)),
    ],
    "empty_kernels_keep_weights_valid": [
        broken("Divides", AdaptiveR, update_r=lambda _, r, counts: counts / counts.sum(axis=1, keepdims=True))
    ],
    "weight_count_is_right": [
        broken("CountsEqual", EqualWeights, n_parameters=lambda _, w: w.size - w.shape[1])
    ],
    "fits_can_go_on": [
        broken("CannotResume", Shared, resumed=raising),
        broken("ForgetsItsMask", AdaptiveR, resumed=lambda *_: Shared()),
    ],
    "steps_make_progress": [
        Idle(),
        broken(
            "KeepsWeights",
            Trainer,
            is_monotone=False,
            step=lambda _, problem, state: problem.expect(
                attrs.evolve(problem.maximise(state), weights=state.point.weights)
            ),
        ),
    ],
    "converged_fit_is_stationary": [
        Idle(),
        broken("DropsR", Trainer, step=keeping_r),
        broken("DropsThePrior", Trainer, step=without_prior),
    ],
    "objective_is_reported_truly": [
        on_some_rows("LabelledOnly", lambda survey: survey.labels >= 0),
        on_some_rows("SampleOnly", lambda survey: slice(None)),
    ],
    "assignments_are_shares": [broken("ReturnsOnly", Trainer, assign=lambda _, joint: joint.max(axis=0))],
    "fits_repeat_and_resume": [CountsItsSteps()],
}


@pytest.mark.parametrize(
    ("part", "name"),
    [(part, name) for name, parts in MORE_FAULTS.items() for part in parts],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_fault_in_any_hook_is_caught(part, name):
    (check,) = (check for check in checks(part) if check.name == name)
    outcome = check.run()
    assert outcome.status == "failed"
    assert "it raised" not in outcome.reason or type(part).__name__ in ("Inverts", "CannotResume")


@pytest.mark.parametrize(
    ("family", "data"),
    [
        *(
            (own(), None)
            for own in (
                right.OnTheSphere,
                right.OnTheSimplex,
                right.Multinomial,
                right.Line,
                right.Box,
                right.Coin,
                right.Counts,
            )
        ),
        (WeakPrior(), None),
        (FullGaussian(), lambda rng, n: rng.normal(2 * rng.normal(size=12), size=(n, 12))),
        (broken("BareSphere", right.OnTheSphere, support=Support()), right.directions),
        (broken("BareSimplex", right.OnTheSimplex, support=Support(low=0, high=1)), right.shares),
        (broken("BareCounts", right.Multinomial, support=Support(low=0, values="whole")), right.counts),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_right_family_is_not_blamed(family, data):
    outcomes = {own.name: own.status for own in check_kernel(family, data=data, max_examples=4)}
    assert outcomes["density_is_normalised"] == outcomes["objective_never_falls"] == "passed"


def test_a_skip_shows_as_a_skip_everywhere(capsys):
    reason = "the family takes no missing cells"
    (check,) = (own for own in parametrize_checks(Normal()).args[1] if own.name.startswith("missing"))
    assert check.run()[1:] == ("skipped", reason)
    with pytest.raises(pytest.skip.Exception, match=reason):
        check()
    register("normal", Normal)
    assert run(["verify", "kernel", "normal", "--examples", "1", "--json"]) == 0
    printed = capsys.readouterr()
    assert {"name": check.name, "status": "skipped", "reason": reason} in json.loads(printed.out)["checks"]
    assert f"skip  {check.name}: {reason}" in printed.err


@pytest.mark.parametrize(
    ("part", "name", "evidence"),
    [
        (NoConstant(), "density_is_normalised", "integrates to 2.5"),
        (BuiltInWithoutConstant(), "density_is_normalised", "integrates to 1.1"),
        (VarianceAsDeviation(), "sampler_follows_density", "of the draws"),
        (MeansForSums(), "statistics_add_over_blocks", "two blocks"),
        (IgnoresWeights(), "weights_equal_repetition", "repeated rows"),
        (NeverMovesVariances(), "converged_fit_is_stationary", "'variances' of kernel"),
        (GaussianStepForStudent(dof=3), "converged_fit_is_stationary", "slope"),
        (Overshoots(), "objective_never_falls", "fell by"),
        (UpdatesInPlace(), "inputs_are_not_changed", "update changed"),
        (SpareParameter(), "parameter_count_is_right", "claims 3 parameters, but its density has 2"),
        (PoolsOverKernels(), "kernels_are_independent", "one kernel alone"),
        (FillsGaps(), "missing_cells_are_integrated_out", "integral over one"),
        (HoldsALambda(), "clones_and_pickles", "Pickl"),
        (Leaks(), "masked_weights_stay_zero", "not 0"),
        (WrongAxis(), "weights_are_valid", "the weights are"),
        (UncountedPrior(), "converged_fit_is_stationary", "the weight of kernel"),
        (RewardsTheLoser(), "objective_never_falls", "fell by"),
        (StaleObjective(), "objective_is_reported_truly", "it reports"),
        (ForgetsTheWeights(), "converged_fit_is_stationary", "the weight of kernel"),
        (Jitters(), "objective_never_falls", "fell by"),
        (Jitters(), "frozen_parameters_stay", "frozen 'means'"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_fault_is_caught(part, name, evidence):
    (check,) = (check for check in checks(part) if check.name == name)
    with pytest.raises(
        AssertionError, match=f"(?s)fails {name}.*{evidence}.*Usual cause.*Smallest example.*rows"
    ):
        check()


def test_the_right_family_passes():
    check_kernel(Normal(), max_examples=5)


def test_an_authors_own_data_is_used():
    with pytest.raises(AssertionError, match="4 features"):
        check_kernel(NoConstant(), data=lambda rng, n: rng.normal(rng.normal(), size=(n, 4)))


@pytest.mark.parametrize(("check", "part"), [(check_constraint, Leaks()), (check_trainer, StaleObjective())])
def test_one_call_raises(check, part):
    with pytest.raises(AssertionError, match=type(part).__name__):
        check(part)
