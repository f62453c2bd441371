"""The estimators as scikit-learn citizens, and their errors."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

from tests.helpers import Logistic, assert_same_model, blobs, problem, three_classes
from zmixfw import Mixture, MixtureClassifier, MixtureModel
from zmixfw.constraints import APRBF, FixedZ, Separate
from zmixfw.domains import Real
from zmixfw.kernels import FullGaussian
from zmixfw.trainers import GEM

X, y = three_classes()


@parametrize_with_checks(
    [Mixture(), Mixture(2), MixtureClassifier(), MixtureClassifier(5, kernel="diagonal")]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("constraint", ["aprbf", APRBF()])
def test_grid_search_over_nested_options(constraint):
    rows, labels = problem("B", 600)
    pipeline = make_pipeline(
        StandardScaler(with_std=False),
        MixtureClassifier(
            2, kernel="spherical", constraint=constraint, init="kmeans", n_init=1, random_state=0
        ),
    )
    search = GridSearchCV(pipeline, {"mixtureclassifier__constraint__lam": [0, 1]}, n_jobs=2, cv=2)
    search.fit(pd.DataFrame(rows, columns=["a", "b"]), np.array(["one", "two"])[labels])
    separate, shared = search.cv_results_["mean_test_score"]
    assert separate > shared + 0.1


def test_sampling_one_class():
    rows, labels = blobs()
    fitted = MixtureClassifier(2, class_prior={"b": 0.9, "a": 0.1}, random_state=0).fit(
        rows, np.array(["a", "b"])[labels]
    )
    assert np.mean(fitted.sample(4000)[1] == "b") == pytest.approx(0.9, abs=0.02)
    drawn, own = fitted.sample(4000, label="a")
    assert set(own) == {"a"}
    np.testing.assert_allclose(drawn.mean(axis=0), rows[:200].mean(axis=0), atol=0.06)


def test_progress_bar_and_convergence_warning(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        fitted = Mixture(7, max_iter=1, verbose=1, random_state=0).fit(X)
    assert not fitted.converged_
    printed = capsys.readouterr()
    assert "objective" in printed.err
    assert not printed.out


ONE_KERNEL = MixtureModel("spherical", {"means": [[0, 0]], "variances": [1]}, [[1, 1, 1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_kernels": 0}, "n_kernels must be a whole number of at least 1"),
        ({"n_kernels": 2.5}, "n_kernels must be a whole"),
        ({"n_kernels": 10**6}, "the limit is 4096"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"kernel": "ful"}, "Did you mean 'full'"),
        ({"kernel": FullGaussian}, r"Did you mean FullGaussian\(\)"),
        ({"kernel": FullGaussian(prior_strength=-1)}, "prior_strength must be"),
        ({"kernel": FullGaussian(prior_scale=np.ones((3, 3)))}, "prior_scale must be"),
        ({"constraint": APRBF(lam=2)}, "lam must be"),
        ({"constraint": "fixed-z"}, r"FixedZ\(z="),
        ({"constraint": FixedZ(z=[[1, 0.5, 1]])}, "0 and 1"),
        ({"constraint": FixedZ(z=[[1, 1, 1], [1]])}, "0 and 1"),
        ({"constraint": FixedZ(z=[[1, 1, 1], [0, 0, 0]])}, "no class use kernel 1"),
        ({"constraint": FixedZ(z=[[1, 0, 1]])}, "class 1 no kernel"),
        ({"constraint": FixedZ(z=[[1, 1]])}, "3 classes"),
        ({"constraint": FixedZ(z=[[1, 1, 1]]), "n_kernels": 2}, "2 kernels"),
        ({"constraint": Separate(sizes=[1, 1, 1]), "n_kernels": 5}, "5 kernels"),
        ({"trainer": "lambda-averaging"}, "constraint='aprbf'"),
        ({"trainer": GEM(step_size=0)}, "step_size must be"),
        ({"class_prior": [0.5, 0.5]}, "class_prior must give"),
        ({"class_prior": {0: 0.5, 1: 0.5}}, "class_prior must give"),
        ({"init": "best"}, "init must be"),
        ({"init": ONE_KERNEL}, "does not fit the kernel option"),
        ({"init": ONE_KERNEL, "kernel": "spherical"}, "3 features"),
        ({"frozen": ["mean"]}, "frozen must list"),
    ],
)
def test_a_bad_option_is_named_and_leaves_no_trace(options, message):
    fresh = MixtureClassifier(**options)
    with pytest.raises(ValueError, match=message):
        fresh.fit(X, y)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert not [name for name in vars(fresh) if name.endswith("_")]


def test_a_failed_fit_keeps_the_earlier_model():
    fitted = MixtureClassifier(3, random_state=0).fit(X, y)
    before = fitted.predict_proba(X)
    with pytest.raises(ValueError, match="infinity"):
        fitted.fit(np.full((4, 5), np.inf), ["a", "b", "a", "b"])
    np.testing.assert_array_equal(fitted.predict_proba(X), before)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.where(y == 0, np.nan, y), "unlabeled="),
        (pd.array(np.where(y == 0, None, "a"), dtype="string"), "unlabeled="),
        (np.array([1, "a"] * 150, dtype=object), "several types"),
        (["a", "b", np.nan] * 100, "unlabeled="),
        (X[:, 0], "continuous"),
        (y[1:], "300 rows"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        MixtureClassifier().fit(X, labels)


@pytest.mark.parametrize(
    ("params", "weights", "message"),
    [
        ({"means": [[0.0]], "variances": [1]}, [0.5], "sum to 1"),
        ({"means": [[0.0]], "variances": [-1]}, [1], "Positive"),
        ({"means": [[0.0]], "variances": [[1]]}, [1], r"shape \(M\)"),
        ({"means": [[0.0]], "variances": [1]}, [0.5, 0.5], "2 kernels"),
        ({"means": [[0.0]]}, [1], "variances"),
    ],
)
def test_a_bad_model_is_refused(params, weights, message):
    with pytest.raises(ValueError, match=message):
        MixtureModel("spherical", params, weights)


def test_fits_in_threads_agree_and_restore_blas():
    rows, labels = three_classes(20_000)
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(2) as pool:
        fits = list(
            pool.map(lambda _: MixtureClassifier(3, n_init=2, random_state=0).fit(rows, labels), range(2))
        )
    assert_same_model(fits[0].model_, fits[1].model_, 0)
    assert [library["num_threads"] for library in threadpool_info()][: len(before)] == before


def test_a_pickled_model_stays_read_only():
    model = pickle.loads(pickle.dumps(Mixture().fit(X))).model_
    assert not model.params["means"].flags.writeable


def test_a_small_fit_imports_no_extra():
    code = "import sys, zmixfw; zmixfw.Mixture(2).fit([[0], [1], [5]]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "dask", "hypothesis", "matplotlib", "typer"} & set(loaded)


def test_a_series_of_priors_goes_by_label():
    labels = pd.Series(["z"] * 225 + ["a"] * 75)
    fitted = MixtureClassifier(2, class_prior=labels.value_counts(normalize=True)).fit(X, labels)
    assert fitted.model_.class_prior.tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("log_prior", 0.0, "one value for each kernel"),
        ("init", {"centre": np.zeros((1, 3))}, r"init returned \['centre'\]"),
        ("domains", {"centres": Real, "scales": Real}, "an instance"),
    ],
)
def test_a_plugins_slip_is_named(method, result, message, monkeypatch):
    monkeypatch.setattr(Logistic, method, lambda *_: result)
    with pytest.raises(ValueError, match=message):
        Mixture(kernel=Logistic()).fit(X)
