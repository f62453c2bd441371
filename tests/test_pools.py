"""Several families in one pool, supports beyond a box, and trainers that are not monotone."""

import attrs
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from tests.helpers import assert_never_falls, blobs, groups, with_gaps
from zmixfw import Mixture, MixtureClassifier, load, save
from zmixfw.domains import Fixed, Interval, Sphere
from zmixfw.kernels import FullGaussian, Kernel, Pool, Product, Support, Uniform
from zmixfw.testing import check_trainer
from zmixfw.trainers import Trainer

NOISY = Pool(parts=[("uniform", 1)], rest="full")


def with_noise(d=2, n_noise=60, reach=25, seed=0):
    X, y = groups(8 * np.eye(2, d), 200, seed)
    noise = np.random.default_rng(seed).uniform(-reach, reach, (n_noise, d))
    return np.vstack([X, noise]), np.append(y + 1, np.zeros(n_noise, int))


@pytest.mark.parametrize(
    ("d", "n_noise", "reach", "seed"), [(2, 60, 25, 0), (2, 12, 200, 1), (5, 200, 20, 2)]
)
@pytest.mark.parametrize("trainer", ["squarem", "hard"])
def test_a_noise_kernel_takes_the_stray_rows(d, n_noise, reach, seed, trainer):
    X, y = with_noise(d, n_noise, reach, seed)
    fitted = Mixture(3, kernel=NOISY, trainer=trainer, random_state=seed).fit(X)
    assert_never_falls(fitted)
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.95
    assert fitted.model_.weights[0, 0] == pytest.approx(n_noise / len(X), abs=0.015)
    assert fitted.predict(np.full((1, d), 1e6)) == 0
    assert fitted.n_parameters_ == 2 + d * (d + 3)


def test_the_density_is_the_sum_over_the_families():
    X = with_noise()[0]
    kernel = Pool(parts=[(Uniform(low=-30, high=30), 1), ("student-t", 1)], rest=FullGaussian())
    model = Mixture(3, kernel=kernel, random_state=0).fit(X).model_
    p = model.params
    densities = [
        np.full(len(X), 1 / 60.12**2),
        stats.multivariate_t(p["means_1"][1], p["scales"][1], p["dof"][1]).pdf(X),
        stats.multivariate_normal(p["means_2"][2], p["covariances"][2]).pdf(X),
    ]
    np.testing.assert_allclose(model.log_density(X), np.log(model.weights[:, 0] @ densities))


@pytest.mark.parametrize(
    "kernel",
    [NOISY, Product(rest=NOISY), Pool(parts=[(Product(rest="uniform"), 1)], rest=Product(rest="tied"))],
    ids=["bare", "in a product", "of products"],
)
def test_it_nests_with_products(kernel, tmp_path):
    X, y = with_noise()
    table = pd.DataFrame(with_gaps(X, 0.03), columns=["a", "b"]).assign(c=np.array(list("xyz"))[y])
    fitted = Mixture(3, kernel=kernel, random_state=0).fit(table)
    assert adjusted_rand_score(y, fitted.predict(table)) > 0.95
    save(fitted, tmp_path / "model")
    loaded = load(tmp_path / "model").partial_fit(table)
    assert (loaded.predict(table) == fitted.predict(table)).mean() > 0.99
    assert not pd.concat([loaded.impute(table), loaded.sample(50)[0]]).isna().any(axis=None)


@pytest.mark.parametrize("trainer", ["gem", "split", "discriminative"])
def test_classes_can_share_a_noise_kernel(trainer):
    X, y = with_noise()
    labels = np.where(y, y, 1 + np.arange(len(y)) % 2)
    fitted = MixtureClassifier(3, kernel=NOISY, trainer=trainer, tol=1e-4, random_state=0).fit(X, labels)
    assert fitted.z_[0].all()
    assert fitted.score(X[y > 0], y[y > 0]) > 0.99


def test_too_few_kernels_for_the_pool_are_refused():
    with pytest.raises(ValueError, match="lists 3 kernels, but n_kernels is 2"):
        Mixture(2, kernel=Pool(parts=[("uniform", 1), ("tied", 2)])).fit(blobs()[0])


@pytest.mark.parametrize(
    ("support", "good", "bad", "message"),
    [
        (Support(low=0, high=1, open=True), [0.2, 0.8], [0.5, 1], "Column 1 holds 1.*strictly"),
        (Support(norm=1), [0.6, 0.8], [0.6, 0.6], "length 0.84"),
        (Support(low=0, total=1), [0.2, 0.8], [0.5, 0.6], "total 1.1"),
        (Support(low=0, values="whole", total=5000), [2000, 3000], [2000, 3001], "total 5001"),
    ],
)
def test_one_row_off_the_support_is_refused_among_many(support, good, bad, message):
    class Flat(Kernel):
        def domains(self):
            return {"nothing": Fixed()}

        def init(self, X, resp):
            return {"nothing": np.zeros(resp.shape[1])}

        def log_density(self, params, X):
            return np.zeros((len(X), len(params["nothing"])))

    Flat.support, X = support, np.array([good, good[::-1]] * 10_000, dtype=float)
    fitted = Mixture(kernel=Flat()).fit(X)
    X[777] = bad
    for call in (fitted.predict, fitted.fit):
        with pytest.raises(ValueError, match=message):
            call(X)


@pytest.mark.parametrize("domain", [Interval(), Interval(low=-2, high=np.inf), Sphere()], ids=repr)
def test_new_domains_map_both_ways(domain):
    values = domain.from_free(np.random.default_rng(0).normal(size=(4, 3)), (4, 3))
    assert domain.contains(values)
    assert not domain.contains(values - 50)
    np.testing.assert_allclose(domain.from_free(domain.to_free(values), (4, 3)), values)


class Noisy(Trainer):
    is_monotone = False

    def step(self, problem, state):
        point = problem.maximise(state)
        noise = 0.02 * state.rng.normal(size=point.params["means"].shape) * ("means" in problem.free_domains)
        return problem.expect(
            attrs.evolve(point, params={**point.params, "means": point.params["means"] + noise})
        )


def test_with_a_tol_a_trainer_that_is_not_monotone_stops_when_it_levels_off():
    X = blobs(3)[0]
    fitted = Mixture(2, trainer=Noisy(), tol=1e-6, random_state=0).fit(X)
    assert fitted.converged_
    assert fitted.n_iter_ < 100
    assert fitted.score(X) == pytest.approx(Mixture(2, random_state=0).fit(X).score(X), abs=0.005)
    outcomes = {own.name: own for own in check_trainer(Noisy(), max_examples=2)}
    assert outcomes["objective_never_falls"][1:] == ("skipped", "the trainer is not monotone")
    assert outcomes["steps_make_progress"].status == "passed"
