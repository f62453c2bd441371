"""Deliberately wrong parts, each caught by the property that should catch it."""

import attrs
import numpy as np
import pytest

from zmixfw.arrays import normalise
from zmixfw.constraints import AdaptiveR, Separate, Shared
from zmixfw.domains import Positive, Real
from zmixfw.kernels import DiagonalGaussian, Kernel, StudentT
from zmixfw.testing import check_constraint, check_kernel, check_trainer, checks
from zmixfw.trainers import Trainer


class Normal(Kernel):
    """Right. Each family below breaks it in one way."""

    def domains(self):
        return {"means": Real(), "variances": Positive()}

    def init(self, X, resp):
        return Normal.update(self, None, Normal.statistics(self, None, X, resp))

    def log_density(self, params, X):
        variances = params["variances"]
        return (
            -((X[:, None] - params["means"]) ** 2 / variances + np.log(2 * np.pi * variances)).sum(axis=2) / 2
        )

    def statistics(self, params, X, resp):
        return {"rows": resp.sum(axis=0)[:, None], "sums": resp.T @ X, "squares": resp.T @ X**2}

    def update(self, params, stats):
        means = stats["sums"] / stats["rows"]
        return {"means": means, "variances": stats["squares"] / stats["rows"] - means**2}

    def sample(self, params, kernels, rng):
        return rng.normal(params["means"][kernels], np.sqrt(params["variances"][kernels]))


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


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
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
        (FillsGaps(), "missing_cells_are_integrated_out", "integral over it"),
        (HoldsALambda(), "clones_and_pickles", "Pickl"),
        (Leaks(), "masked_weights_stay_zero", "not 0"),
        (Leaks(), "z_model_is_stationary_when_shared", "slope"),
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
