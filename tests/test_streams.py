"""Memory maps, partial_fit, callbacks and checkpoints."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from tests.helpers import (
    Logistic,
    assert_same_model,
    gaussian_log_densities,
    groups,
    three_classes,
    with_gaps,
)
from zmixfw import Mixture, MixtureClassifier, load, save
from zmixfw.engine.stepwise import FORGETTING
from zmixfw.kernels import FactorAnalyser, FullGaussian
from zmixfw.trainers import LambdaAveraging, Split

X, y = three_classes(9000)


def mapped(path, values):
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def test_a_memory_map_gives_the_same_model(tmp_path):
    rows, weights = with_gaps(X, 0.01).astype(np.float32), np.arange(len(X)) % 3 * (np.arange(len(X)) > 3000)
    expected = MixtureClassifier(4, n_init=2, random_state=0).fit(rows, y, weights)
    on_disk = [mapped(tmp_path / f"{i}.npy", values) for i, values in enumerate((rows, y, weights))]
    found = MixtureClassifier(4, n_init=2, random_state=0).fit(*on_disk)
    assert_same_model(found.model_, expected.model_, 1e-8)
    np.testing.assert_array_equal(found.predict(on_disk[0]), expected.predict(rows))


def test_a_memory_map_is_never_copied(tmp_path):
    rows, labels = three_classes(1_000_000, 16)
    classifier = MixtureClassifier(3, kernel="diagonal", n_init=2, max_iter=1, tol=0).fit(
        rows[:20_000], labels[:20_000]
    )
    rows = mapped(tmp_path / "rows.npy", rows)
    tracemalloc.start()
    with threadpool_limits(2):
        classifier.fit(rows, labels).score(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3


def stream(classifier, rows, labels, size=250):
    for start in range(0, len(rows), size):
        classifier.partial_fit(rows[start : start + size], labels[start : start + size], classes=[0, 1, 2])
    return classifier


@pytest.mark.parametrize(
    "order", [slice(None), np.argsort(y, kind="stable")], ids=["shuffled", "sorted by class"]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "factor"},
        {"kernel": Logistic()},
        {"constraint": "aprbf", "trainer": LambdaAveraging(lams=[0, 1])},
    ],
    ids=str,
)
def test_a_stream_comes_close_to_the_batch_fit(options, order):
    options = {
        "n_kernels": 6,
        "constraint": "separate",
        "n_init": 1,
        "tol": 1e-3,
        "random_state": 0,
    } | options
    online, batch = (
        stream(MixtureClassifier(**options), X[order], y[order]),
        MixtureClassifier(**options).fit(X, y),
    )
    test = three_classes(5000, seed=5)
    assert (online.bic(*test) - batch.bic(*test)) / 2 / 5000 < 0.05
    np.testing.assert_allclose(online.model_.class_prior, np.bincount(y) / len(y))


@pytest.mark.parametrize(
    "kernel", [FullGaussian(prior_strength=0), FactorAnalyser(prior_strength=0)], ids=str
)
def test_a_step_is_a_weighted_fit_to_all_batches(kernel):
    batches = X[:5000], X[5000:6000] + 0.1, X[6000:] + 0.2
    fitted = Mixture(kernel=kernel).fit(batches[0]).partial_fit(batches[1]).partial_fit(batches[2])
    weights = np.repeat([5 / 9, 6 / 9, 1], [5000, 1000, 3000]) ** FORGETTING
    mean = np.average(np.vstack(batches), 0, weights)
    if isinstance(kernel, FullGaussian):
        np.testing.assert_allclose(fitted.model_.params["means"][0], mean)
        np.testing.assert_allclose(
            fitted.model_.params["covariances"][0], np.cov(np.vstack(batches).T, aweights=weights, bias=True)
        )
    else:  # one step moves a factor analyser's mean only part of the way
        assert (abs(fitted.model_.params["means"][0] - mean) < abs(batches[0].mean(axis=0) - mean)).all()


def test_a_column_may_begin_to_vary():
    rng = np.random.default_rng(0)
    rows = np.column_stack([X, np.where(np.arange(9000) < 5000, 0, rng.normal(0, 50, 9000))])
    fitted = stream(MixtureClassifier(4, n_init=1, random_state=0), rows, y)
    assert (fitted.model_.params["covariances"][:, 3, 3] > 1000).all()


@pytest.mark.parametrize("n_rows", [100, 6000], ids=["warming up", "stepwise"])
@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((np.full((2, 3), np.inf), [0, 1]), "infinity"),
        ((X[:2], [0, 7]), "label 7"),
        ((X[:2, :2], [0, 1]), "2 features"),
        ((X[:2], [0, 1], [0, 1]), "classes must stay"),
        ((X[:2], [0, 1], None, [1, -1]), "sample_weight"),
    ],
)
def test_a_bad_batch_changes_nothing(batch, message, n_rows):
    hit, spared = (
        stream(MixtureClassifier(3, n_init=1, random_state=0), X[:n_rows], y[:n_rows], 6000) for _ in "ab"
    )
    with pytest.raises(ValueError, match=message):
        hit.partial_fit(*batch)
    assert_same_model(
        hit.partial_fit(X[-200:], y[-200:]).model_, spared.partial_fit(X[-200:], y[-200:]).model_, 0
    )


def test_the_first_call_needs_classes():
    with pytest.raises(ValueError, match="classes must be passed"):
        MixtureClassifier().partial_fit(X, y)


def test_a_saved_stream_holds_no_rows(tmp_path):
    fitted = stream(MixtureClassifier(3, random_state=0), X[y < 2][:200], y[y < 2][:200])
    save(fitted, tmp_path / "model")
    assert X[y < 2][7, 0].tobytes() not in (tmp_path / "model").read_bytes()
    going_on, batch = load(tmp_path / "model").partial_fit(X[:600], y[:600]), MixtureClassifier(3).fit(X, y)
    assert going_on.predict(X[y == 2]).mean() > 1.4  # class 2 had no rows when the stream was saved
    assert going_on.score(X, y) > batch.score(X, y) - 0.1


def in_batches(estimator, rows, size=500):
    for start in range(0, len(rows), size):
        estimator.partial_fit(rows[start : start + size])
    return estimator


@pytest.mark.parametrize(
    ("kernel", "count", "n_rows", "d"),
    [("full", 3, 1000, 2), ("full", 3, 6000, 2), ("diagonal", 5, 2200, 8), ("student-t", 2, 5000, 3)],
)
def test_a_stream_takes_a_late_cluster(kernel, count, n_rows, d):
    rows, truth = groups(7 * np.arange(count)[:, None] * np.eye(d)[-1], n_rows, seed=d)
    fitted = in_batches(Mixture(count, kernel=kernel, random_state=d), rows)
    assert adjusted_rand_score(truth, fitted.predict(rows)) > 0.95
    np.testing.assert_allclose(fitted.model_.weights, 1 / count, atol=0.03)


def test_a_late_cluster_may_trickle_in_after_a_save(tmp_path):
    rows, truth = groups([[0, 0], [7, 0], [0, 9]], 3000)
    save(Mixture(3, tol=1e-4, random_state=0).fit(rows[:6000]), tmp_path / "model")
    later = np.random.default_rng(0).permutation(6300)
    fitted = in_batches(load(tmp_path / "model"), rows[later], size=100)
    assert adjusted_rand_score(truth, fitted.predict(rows)) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_a_stream_of_iris_recovers_from_a_wild_row(seed):
    rows, labels = load_iris(return_X_y=True)
    order = np.random.default_rng(seed).permutation(150)
    spoilt = np.where(np.arange(150)[:, None] == 45 * seed, 1e9, rows[order])
    assert stream(MixtureClassifier(random_state=seed), spoilt, labels[order], 30).score(rows, labels) > 0.95


def test_a_wild_row_after_the_warm_up_changes_no_kernel():
    hit, spared = (Mixture(2, random_state=0).partial_fit(X[:5000]) for _ in "ab")
    hit.partial_fit(np.vstack([X[5000:5500], [1e9, 0, 0]]))
    assert_same_model(hit.model_, spared.partial_fit(X[5000:5500]).model_)


@pytest.mark.parametrize(
    "composite", [LambdaAveraging(lams=[0.5], trainer="hard"), Split(max_kernels=4, trainer="hard")], ids=str
)
def test_a_stream_goes_on_with_the_inner_trainers_assignments(composite, tmp_path):
    found, expected = (
        MixtureClassifier(4, constraint="aprbf", trainer=own, random_state=0).fit(X[:5000], y[:5000])
        for own in (composite, "hard")
    )
    save(found, tmp_path / "model")
    for fitted in (found, expected, load(tmp_path / "model")):
        before = fitted.model_
        r = fitted.r_ * before.weights
        joint = gaussian_log_densities(before.params, X[5000:5200]) + np.log(r + 1e-300).T[y[5000:5200]]
        prior = before.kernel.log_prior(before.params).sum()
        fitted.partial_fit(X[5000:5200], y[5000:5200])
        assert fitted.history_[0][0] == pytest.approx(joint.max(axis=1).sum() + prior)


@pytest.mark.parametrize(
    "estimator",
    [
        MixtureClassifier(5),
        MixtureClassifier(4, constraint="aprbf", trainer=LambdaAveraging(lams=[0, 0.5])),
        MixtureClassifier(2, constraint="shared", trainer="split"),
        Mixture("auto", max_kernels=3, trainer="em"),
    ],
    ids=str,
)
def test_a_resumed_fit_equals_an_unbroken_one(estimator, tmp_path):
    rows, labels, paths = X[:500], y[:500], []

    def checkpoint(progress):
        paths.append(tmp_path / str(progress.iteration))
        save(progress.checkpoint(), paths[-1])

    estimator.fit(rows, labels, callback=checkpoint)  # with no seed: the checkpoint holds the one drawn
    for path in (paths[0], paths[len(paths) // 2], paths[-1]):
        resumed = load(path).resume(rows, labels)
        assert_same_model(resumed.model_, estimator.model_, 1e-10)
        assert resumed.n_iter_ == estimator.n_iter_


def test_a_callback_stops_the_fit():
    options = {"n_kernels": 6, "trainer": "em", "random_state": 0}
    stopped = MixtureClassifier(**options).fit(
        X[:500], y[:500], callback=lambda progress: progress.iteration == 3
    )
    assert (stopped.n_iter_, stopped.converged_, stopped.predict(X).shape) == (3, False, y.shape)
    with pytest.raises(ValueError, match="other rows"):
        stopped.resume(X[:499], y[:499])
    assert_same_model(
        stopped.resume(X[:500], y[:500]).model_, MixtureClassifier(**options).fit(X[:500], y[:500]).model_, 0
    )
    with pytest.raises(ValueError, match="nothing to resume"):
        stopped.resume(X[:500], y[:500])


@pytest.mark.parametrize(("dtype", "n_rows"), [(object, 400), ("category", 12_000), (bool, 12_000)])
def test_a_level_may_arrive_late(dtype, n_rows):
    late = np.arange(n_rows) >= n_rows / 2
    labels = np.arange(n_rows) % 2
    table = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=n_rows), "mark": np.where(late & (labels == 1), "v", "")}
    )
    table = table.astype({"mark": object}).astype({"mark": dtype})
    fitted = MixtureClassifier(2, constraint="separate", random_state=0)
    for rows in np.split(np.arange(n_rows), 4):
        fitted.partial_fit(table.iloc[rows], labels[rows], classes=[0, 1])
    assert fitted.score(table[late], labels[late]) == 1


def test_only_true_stops_a_fit():
    assert Mixture(2, max_iter=3, tol=0).fit(X[:99], callback=lambda _: 1).n_iter_ == 3
