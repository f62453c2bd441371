"""What authors of families and trainers may rely on."""

import attrs
import numpy as np
import pytest

from tests.helpers import assert_same_model, blobs, three_classes
from tests.right_parts import Counts
from tests.test_kit_catches_faults import Normal
from zmixfw import Mixture, MixtureClassifier, MixtureModel, load, register, save
from zmixfw.domains import Positive, Real
from zmixfw.engine import Objective
from zmixfw.kernels import (
    Contaminated,
    DiagonalGaussian,
    Evaluator,
    FactorAnalyser,
    FullGaussian,
    Product,
    StudentT,
    Support,
)
from zmixfw.kernels.shortcuts import evaluator_for
from zmixfw.trainers import GEM, Trainer

X, y = three_classes()
QUICK = {"n_init": 1, "trainer": "em", "max_iter": 3, "tol": 0, "random_state": 0}


class Lifted:
    def log_density(self, params, X):
        return super().log_density(params, X) + 1


class Eager:
    def evaluator(self, params):
        return super().evaluator(params)


@pytest.mark.parametrize("base", [DiagonalGaussian, FullGaussian, StudentT, FactorAnalyser, Product])
@pytest.mark.parametrize(
    "wrap", [lambda own: own, lambda own: Product(rest=own), lambda own: Contaminated(rest=own)]
)
@pytest.mark.parametrize("order", ["mixin", "mixin under another shortcut", "sibling"])
def test_an_override_of_the_density_is_used(base, wrap, order):
    bases = {
        "mixin": (Lifted, base),
        "mixin under another shortcut": (Eager, Lifted, base),
        "sibling": (type("Fast", (base,), {"evaluator": base.evaluator}), type("Slow", (Lifted, base), {})),
    }
    found, plain = (
        Mixture(2, kernel=wrap(own()), **QUICK).fit(X) for own in (type("A", bases[order], {}), base)
    )
    np.testing.assert_allclose(found.score_samples(X), plain.score_samples(X) + 1)
    np.testing.assert_allclose(found.history_[0], plain.history_[0] + len(X))


def test_overrides_of_the_update_and_the_prior_are_used():
    class Pinned:
        def update(self, params, stats):
            return {**super().update(params, stats), "variances": np.full_like(params["variances"], 7)}

    class Flat:
        def log_prior(self, params):
            return np.zeros(len(params["means"]))

    class Both(Pinned, Flat, DiagonalGaussian):
        pass

    fitted = Mixture(2, kernel=Both(), **QUICK).fit(X)
    assert (fitted.model_.params["variances"] == 7).all()
    assert fitted.history_[0][-1] == pytest.approx(fitted.score_samples(X).sum())


def test_a_subclass_that_changes_no_mathematics_keeps_the_fast_path():
    class Named(Eager, FullGaussian):
        pass

    params = {"means": np.zeros((1, 2)), "covariances": np.eye(2)[None]}
    assert type(evaluator_for(Named(), params)) is type(FullGaussian().evaluator(params)) is not Evaluator


class Counting(Evaluator):
    calls = {"posterior": 0, "sums": 0}  # noqa: RUF012

    def posterior(self, block):
        self.calls["posterior"] += 1
        return super().posterior(block)

    def sums(self, block, weights, firsts):
        self.calls["sums"] += 1
        return super().sums(block, weights, firsts)


def test_fitting_and_predicting_share_the_evaluators_block_step():
    class Own(Normal):
        def evaluator(self, params):
            return Counting(self, params)

    fitted = Mixture(kernel=Own(), **QUICK).fit(X)
    assert Counting.calls == {"posterior": 4, "sums": 4}  # the start, and three iterations
    fitted.predict(X)
    assert Counting.calls == {"posterior": 5, "sums": 4}


class SharedWidth(Normal):
    def domains(self):
        return {"means": Real(), "variances": Positive(tied=True)}

    def update(self, params, stats):
        means = stats["sums"] / stats["rows"]
        pooled = (stats["squares"] - stats["rows"] * means**2).sum(axis=0) / stats["rows"].sum()
        return {"means": means, "variances": np.tile(pooled, (len(means), 1))}


@pytest.mark.parametrize("empty", [0, 2])
@pytest.mark.parametrize("trainer", ["em", "gem", "squarem"])
def test_an_empty_kernel_does_not_stop_a_tied_family(trainer, empty):
    rows, truth = blobs(12)
    means = np.insert([[1.0, 1.0], [9.0, 9.0]], empty, 1e4, axis=0)
    start = MixtureModel(SharedWidth(), {"means": means, "variances": np.full((3, 2), 4)}, [0.4, 0.4, 0.2])
    params = Mixture(kernel=SharedWidth(), init=start, trainer=trainer, tol=1e-9).fit(rows).model_.params
    expected = np.array([rows[truth == k].mean(axis=0) for k in (0, 1)])
    np.testing.assert_allclose(np.delete(params["means"], empty, axis=0), expected, atol=1e-3)
    np.testing.assert_allclose(params["variances"], [(rows - expected[truth]).var(axis=0)] * 3, atol=1e-3)


@pytest.mark.parametrize("base", [FullGaussian, StudentT, DiagonalGaussian])
def test_a_support_is_checked_in_fit(base):
    family = type("Bounded", (base,), {"support": Support(low=0)})
    with pytest.raises(ValueError, match="takes real numbers from 0"):
        Mixture(kernel=family()).fit(X)


@pytest.mark.parametrize("part", [FullGaussian(), GEM()], ids=str)
def test_replace_refuses_a_misspelt_option(part):
    with pytest.raises(ValueError, match="no option 'misspelt'"):
        part.replace(misspelt=0)


class Noisy(Trainer):
    """Keeps a log of its iterations and draws."""

    def step(self, problem, state):
        log = np.vstack([state.memory.get("log", np.empty((0, 2))), [state.iteration, state.rng.random()]])
        point = problem.maximise(state, step_size=0.5 + log[:, 1].mean() / 2)
        return attrs.evolve(problem.expect(point), memory={"log": log})


def test_a_trainer_keeps_arrays_and_draws_across_a_checkpoint(tmp_path):
    register("noisy", Noisy)
    options = QUICK | {"n_kernels": 3, "trainer": "noisy", "constraint": "shared", "max_iter": 5}
    whole = MixtureClassifier(**options).fit(X, y)
    log = whole.fitted_.members[0].state.memory["log"]
    assert log[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert len(set(log[:, 1])) == 5
    save(MixtureClassifier(**options).fit(X, y, callback=lambda at: at.iteration == 2), tmp_path / "half")
    assert_same_model(load(tmp_path / "half").resume(X, y).model_, whole.model_, 0)


def test_a_trainers_objective_goes_with_its_run():
    class Offset(Objective):
        def expect(self, problem, point):
            state = super().expect(problem, point)
            return attrs.evolve(state, objective=state.objective + 1000)

    class Own(Trainer):
        def objective(self):
            return Offset()

    found, plain = (Mixture(2, **QUICK | {"trainer": own}).fit(X) for own in (Own(), "em"))
    np.testing.assert_allclose(found.history_[0], plain.history_[0] + 1000)
    assert found.partial_fit(X).history_[0] == pytest.approx(plain.partial_fit(X).history_[0] + 1000)


def test_a_fitted_estimator_holds_one_immutable_value():
    fitted = MixtureClassifier(3, **QUICK).fit(X, y)
    before = fitted.fitted_
    assert vars(fitted).keys() - fitted.get_params().keys() == {"fitted_"}
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        before.n_iter = 0
    assert fitted.partial_fit(X, y).fitted_ is not before
    assert before.seen.totals.sum() == 300


def test_a_parameter_at_its_limit_does_not_stall_the_others():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.binomial(20, 0.5, 2000), rng.negative_binomial(2, 0.05, 2000)])
    fitted = Mixture(
        kernel=Counts(), init=MixtureModel(Counts(), {"means": [[5, 5]], "sizes": [[5, 5]]}, [1])
    ).fit(X)
    np.testing.assert_allclose(fitted.model_.params["means"][0], X.mean(axis=0), rtol=1e-3)
