"""Parts as researchers write them: training respects right ones, and the kit tells them from wrong ones."""

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.datasets import load_iris

from tests.helpers import assert_never_falls, assert_same_model, groups
from tests.right_parts import Multinomial, Normal, SparseMeans
from zmixfw import Mixture, MixtureClassifier, load, save
from zmixfw.arrays import normalise
from zmixfw.constraints import AdaptiveR, EigenvalueRatio, OrderedMeans, Pruning
from zmixfw.domains import Positive, PositiveDefinite, Real
from zmixfw.kernels import Distribution, Kernel, Support
from zmixfw.softmax import softmax
from zmixfw.testing import check_kernel, checks, labelled_data, starting_models
from zmixfw.trainers import Trainer

IRIS, SPECIES = load_iris(return_X_y=True)


class Full(Kernel):
    floor = 0.0

    def domains(self):
        return {"means": Real(), "covariances": PositiveDefinite()}

    def init(self, X, resp):
        return self.update(None, self.statistics(None, X, resp))

    def log_density(self, params, X):
        cells, covariances = X - params["means"][:, None], params["covariances"]
        distances = (cells @ np.linalg.inv(covariances) * cells).sum(axis=2).T
        volumes = (
            np.log(np.linalg.det(covariances) + self.floor)
            if self.floor
            else np.linalg.slogdet(covariances)[1]
        )
        return -(distances + volumes + X.shape[1] * np.log(2 * np.pi)) / 2

    def statistics(self, params, X, resp):
        return {"rows": resp.sum(axis=0), "sums": resp.T @ X, "squares": (resp.T[:, None] * X.T) @ X}

    def update(self, params, stats):
        means = stats["sums"] / stats["rows"][:, None]
        covariances = stats["squares"] / stats["rows"][:, None, None] - means[:, None] * means[:, :, None]
        return {"means": means, "covariances": covariances}


class Bounded(Full):
    def update(self, params, stats):
        new = super().update(params, stats)
        if not stats["rows"].all():
            return new
        return {
            **new,
            "covariances": EigenvalueRatio(max_ratio=4).proximal(new["covariances"], stats["rows"]),
        }


class UnitVariances(Kernel):
    def domains(self):
        return {"means": Real()}

    def init(self, X, resp):
        return self.update(None, self.statistics(None, X, resp))

    def means(self, params):
        return params["means"]

    def log_density(self, params, X):
        return stats.norm.logpdf(X[:, None] - self.means(params)).sum(axis=2)

    def statistics(self, params, X, resp):
        return {"rows": resp.sum(axis=0)[:, None] + 1e-12, "sums": resp.T @ X}

    def update(self, params, stats):
        return {"means": stats["sums"] / stats["rows"]}


class Descending(UnitVariances):
    def update(self, params, stats):
        means = super().update(params, stats)["means"]
        return {"means": -OrderedMeans().proximal(-means, stats["rows"] * np.ones(means.shape))}


class Lasso(UnitVariances):
    def log_prior(self, params):
        return -40 * abs(params["means"]).sum(axis=1)

    def update(self, params, stats):
        return {"means": np.sign(stats["sums"]) * (abs(stats["sums"]) - 40).clip(0) / stats["rows"]}


class RankOne(UnitVariances):
    def update(self, params, stats):
        means = super().update(params, stats)["means"]
        axis = np.linalg.svd(np.sqrt(stats["rows"]) * means)[2][:1]
        return {"means": means @ axis.T @ axis}


def ratio(model):
    eigenvalues = np.linalg.eigvalsh(model.params["covariances"])
    return eigenvalues.max() / eigenvalues.min()


@pytest.mark.parametrize(
    "options", [{"frozen": ["means"]}, {"trainer": "gem"}, {"trainer": "gem", "frozen": ["means"]}]
)
def test_a_bound_inside_an_update_holds(options):
    ratios = []
    fitted = Mixture(3, kernel=Bounded(), random_state=0, preprocess=False, **options)
    fitted.fit(IRIS, callback=lambda progress: ratios.append(ratio(progress.model)))
    assert max(ratios) < 4 + 1e-9
    assert_never_falls(fitted)


class Increments(Kernel):
    """Each kernel's mean lies a positive step below the last one's. It has no update."""

    def domains(self):
        return {"steps": Positive()}

    def init(self, X, resp):
        return {"steps": np.full(resp.shape[1], 3.0)}

    def log_density(self, params, X):
        return stats.norm.logpdf(X, 20 - params["steps"].cumsum())


class ShiftedByNumber(UnitVariances):
    """Kernel j lies 10 j below its parameter."""

    def means(self, params):
        return params["means"] - 10 * np.arange(len(params["means"]))[:, None]

    def update(self, params, stats):
        return {"means": 2 * (means := stats["sums"] / stats["rows"]) - self.means({"means": means})}


@pytest.mark.parametrize("kernel", [Descending(), Increments(), ShiftedByNumber()], ids=repr)
def test_kernels_that_cannot_trade_places_keep_theirs(kernel):
    X, _ = groups([[15], [10], [4]], 100)
    fitted = Mixture(3, kernel=kernel, random_state=0, preprocess=False).fit(X)
    ideal = special.logsumexp(stats.norm.logpdf(X, [15, 10, 4]), axis=1, b=1 / 3).sum()
    assert fitted.score(X) * 300 == pytest.approx(fitted.history_[-1][-1])
    assert fitted.history_[-1][-1] > ideal
    assert not isinstance(kernel, Descending) or (np.diff(fitted.model_.params["means"], axis=0) < 0).all()


def test_a_kernels_number_survives_a_mask():
    X, y = groups([[15], [10], [4]], 5000)
    fitted = MixtureClassifier(3, kernel=Increments(), constraint="separate", preprocess=False).fit(X, y)
    means = 20 - fitted.model_.params["steps"].cumsum()
    np.testing.assert_allclose(means, X.reshape(3, -1).mean(axis=1), atol=0.01)


class SoftmaxGate(Kernel):
    """Column 1 given column 0, which chooses the kernel."""

    def domains(self):
        return {"gate": Real(), "means": Real()}

    def init(self, X, resp):
        return {"gate": np.zeros(resp.shape[1]), "means": X[:, 1] @ resp / resp.sum(axis=0)}

    def log_density(self, params, X):
        return special.log_softmax(X[:, :1] * params["gate"], axis=1) + stats.norm.logpdf(
            X[:, 1:], params["means"]
        )


def test_a_density_that_couples_the_kernels_trains():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    X = np.column_stack([x, rng.normal(8 * (rng.logistic(size=3000) < 2 * x))])
    fitted = Mixture(
        2, kernel=SoftmaxGate(), constraint="equal-weights", random_state=0, preprocess=False
    ).fit(X)
    assert np.ptp(fitted.model_.params["gate"]) == pytest.approx(2, abs=0.2)


class Numerical(Normal):
    update = Kernel.update


class SinglePrecision(Numerical):
    def log_density(self, params, X):
        single = {name: values.astype(np.float32) for name, values in params.items()}
        return super().log_density(single, X.astype(np.float32)).astype(float)


class WithGradient(Numerical):
    factor = 1

    def log_density_gradient(self, params, X):
        return {"means": self.factor * (X[:, None] - params["means"]) / params["variances"]}


@pytest.mark.parametrize("kernel", [SinglePrecision(), WithGradient()], ids=repr)
def test_numerical_ascent_reaches_the_closed_form(kernel):
    found, expected = (
        Mixture(kernel=k, init=SPECIES, tol=1e-8, preprocess=False).fit(IRIS) for k in (kernel, Normal())
    )
    assert found.history_[-1][-1] == pytest.approx(expected.history_[-1][-1], abs=2e-3)


class Weibull(Kernel):
    flag = Support(values="event")

    def supports(self, n_features):
        return [Support(low=0, open=True), self.flag]

    def domains(self):
        return {"shapes": Positive(), "scales": Positive()}

    def init(self, X, resp):
        return {"shapes": np.ones(resp.shape[1]), "scales": X[:, 0] @ resp / (X[:, 1] @ resp)}

    def log_density(self, params, X):
        logs = np.log(X[:, :1] / params["scales"])
        log_hazards = np.log(params["shapes"] / params["scales"]) + (params["shapes"] - 1) * logs
        return X[:, 1:] * log_hazards - np.exp(params["shapes"] * logs)


class Undeclared(Weibull):
    flag = Support(values="given")


class IgnoresCensoring(Weibull):
    def log_density(self, params, X):
        return super().log_density(params, np.column_stack([X[:, 0], np.ones(len(X))]))


class IgnoresItsFlag(IgnoresCensoring):
    flag = Support(values="given")


def lifetimes(rng, n_rows):
    return np.column_stack([rng.uniform(1, 5) * rng.weibull(2, n_rows), rng.random(n_rows) < 0.7])


@pytest.mark.parametrize(
    ("family", "data"),
    [
        *((family(), None) for family in (Bounded, Descending, Lasso, RankOne, Weibull, WithGradient)),
        (Undeclared(), lifetimes),
        (Normal(), labelled_data()),
        (
            Normal(),
            st.integers(0, 999).map(lambda seed: np.random.default_rng(seed).normal(seed % 7, size=(50, 2))),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_right_family_passes(family, data):
    outcomes = {each.name: each.status for each in check_kernel(family, data=data, max_examples=4)}
    assert outcomes["density_is_normalised"] == outcomes["objective_never_falls"] == "passed"


class Floored(Multinomial):
    def update(self, params, stats):
        ((name, shares),) = super().update(params, stats).items()
        return {name: normalise(np.maximum(shares, 1e-4), 1, shares)}


class Stochastic(Trainer):
    is_monotone = False
    power = 1

    def generator(self, state):
        return state.rng

    def step(self, problem, state):
        rng = self.generator(state)

        def assign(log_joint):
            terms = softmax(log_joint)
            below = normalise(log_joint**self.power, 0, log_joint).cumsum(axis=0)
            log_joint[:] = (below[:-1] < rng.random(len(terms))).sum(axis=0) == np.arange(len(below))[:, None]
            return terms

        return problem.expect(problem.maximise(problem.replace(assign=assign).expect(state.point)))


class ReusesItsSeed(Stochastic):
    def generator(self, state):
        return np.random.default_rng(0)


class DeadZone(AdaptiveR):
    def update_r(self, r, counts):
        new = super().update_r(r, counts)
        return r if abs(new - r).max() < 0.05 else (r + new) / 2


class HalfThreshold(SparseMeans):
    def proximal(self, values, weights):
        return super().proximal(values, 2 * weights)


class RaisesOnly(EigenvalueRatio):
    parameters = ("variances",)

    def proximal(self, values, weights):
        return values.clip(values.max() / self.max_ratio)


class Leaks(Trainer):
    def step(self, problem, state):
        point = problem.maximise(state)
        params = problem.kernel.update(state.point.params, state.statistics)
        return problem.expect(attrs.evolve(point, params=params))


def changed(part, **attributes):
    vars(part).update(attributes)
    return part


@pytest.mark.parametrize(
    ("part", "name", "data"),
    [
        (IgnoresCensoring(), "censored_rows_have_their_tails", None),
        (IgnoresItsFlag(), "censored_rows_have_their_tails", lifetimes),
        (Floored(), "update_holds_in_many_columns", None),
        (changed(Full(), floor=1e-30), "update_holds_in_many_columns", None),
        (changed(WithGradient(), factor=2), "gradient_is_that_of_the_density", None),
        (ReusesItsSeed(), "draws_are_fresh_and_unbiased", None),
        (changed(Stochastic(), power=1.5), "draws_are_fresh_and_unbiased", None),
        (DeadZone(), "updates_reach_their_optimum", None),
        (HalfThreshold(), "proximal_step_is_the_optimum", None),
        (RaisesOnly(), "proximal_step_is_the_optimum", None),
        (RaisesOnly(max_ratio=2), "converged_fit_is_stationary", None),
        (Leaks(), "kernels_keep_the_constraint", None),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_wrong_part_fails(part, name, data):
    (outcome,) = (check.run() for check in checks(part, data=data, max_examples=4) if check.name == name)
    assert outcome.status == "failed"
    assert "it raised" not in outcome.reason


@pytest.mark.parametrize(
    ("part", "name"),
    [
        (Stochastic(), "draws_are_fresh_and_unbiased"),
        (Multinomial(), "update_holds_in_many_columns"),
        (Full(), "update_holds_in_many_columns"),
    ],
)
def test_its_right_twin_passes(part, name):
    assert [check.run().status for check in checks(part, max_examples=4) if check.name == name] == ["passed"]


class Overflows(Normal):
    def log_density(self, params, X):
        return super().log_density(params, X) + 0 * np.exp(X).sum(axis=1, keepdims=True)


def test_an_overflow_is_named_once():
    failures = [check.run() for check in checks(Overflows(), max_examples=2)]
    (failure,) = (outcome for outcome in failures if outcome.status == "failed")
    assert "log_density gives NaN" in failure.reason


@settings(max_examples=5)
@given(st.data())
def test_starts_keep_a_bound_inside_an_update(draws):
    data = draws.draw(labelled_data([Support()] * 2, n_clusters=3))
    assert ratio(draws.draw(starting_models(Bounded(), data))) < 4 + 1e-9


def test_stochastic_em_runs_its_course_without_a_warning(recwarn):
    X, _ = groups([[0], [2]], 100)
    assert Mixture(2, trainer=Stochastic(), max_iter=150, random_state=0).fit(X).n_iter_ == 150
    assert not recwarn


def test_the_live_kernels_can_be_read():
    X, _ = groups([[0, 0], [9, 0], [0, 9]], 150)
    fitted = Mixture(8, constraint=Pruning(), random_state=0).fit(X)
    assert (fitted.n_kernels_, fitted.n_live_kernels_) == (8, 3)


@pytest.mark.parametrize(
    ("law", "fixed", "arguments"),
    [
        (stats.gamma, {"floc": 0}, (3, 0, 2000)),
        (stats.weibull_min, {"floc": 0}, (0.8, 0, 0.01)),
        (stats.beta, {"floc": 0, "fscale": 1}, (2, 7)),
        (stats.gumbel_r, {}, (1e4, 30)),
        (stats.t, {}, (4, -3, 2)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_one_kernel_of_a_distribution_is_scipys_fit(law, fixed, arguments):
    cells = law.rvs(*arguments, size=2000, random_state=0)
    fitted = Mixture(kernel=Distribution(law), preprocess=False).fit(cells[:, None])
    assert fitted.score(cells[:, None]) > law.logpdf(cells, *law.fit(cells, **fixed)).mean() - 1e-5


def test_a_mixture_of_a_distribution_is_found_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.binomial(20, np.repeat([[0.1, 0.7], [0.6, 0.3]], 300, axis=0)).astype(float)
    X[::11, 0] = np.nan
    fitted = Mixture(2, kernel=Distribution(stats.binom, fixed={"n": 20}), random_state=0).fit(X)
    np.testing.assert_allclose(fitted.model_.params["p"], [[0.1, 0.7], [0.6, 0.3]], atol=0.02)
    save(fitted, tmp_path / "model")
    assert_same_model(load(tmp_path / "model").model_, fitted.model_, 0)
    for kernel, words in (
        (Distribution(stats.binom), "'n' is a whole number"),
        (Distribution("gama"), "scipy.stats"),
    ):
        with pytest.raises(ValueError, match=words):
            Mixture(kernel=kernel).fit(X)
