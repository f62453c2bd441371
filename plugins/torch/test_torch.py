"""The PyTorch back end against the default one, on a GPU too where there is one."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from zmixfw_torch import RunsOnCpuWarning, Torch

from zmixfw import Mixture, MixtureClassifier, save
from zmixfw.constraints import AdaptiveR, Covariates, FixedZ
from zmixfw.kernels import FORMS
from zmixfw.testing import parametrize_checks

SCHEMES = ["adaptive", "shared", "separate", "aprbf", "bayesian", "dirichlet", "pruning", "ordered-means"]
SCHEMES += [
    "graphical-lasso",
    AdaptiveR() & "eigenvalue-ratio",
    FixedZ(z=np.eye(3)[[0, 1, 2, 2]]) & "equal-weights",
]


@pytest.fixture(autouse=True)
def no_tensor_without_its_device():
    """One that is made without naming its device lands on "meta", and mixing it in raises, as on a GPU."""
    with torch.device("meta"), warnings.catch_warnings():
        warnings.simplefilter("error", RunsOnCpuWarning)
        yield


def rows(n_rows=600, d=3):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_rows)
    return 2 * rng.normal(size=(4, d))[y + rng.integers(2, size=n_rows)] + rng.normal(size=(n_rows, d)), y


def assert_matches(X, y, backend=None, tolerance=1e-6, **options):
    options = {"n_init": 1, "max_iter": 4, "tol": 0, "random_state": 0, "unlabeled": -1, **options}
    y, weights = np.where(np.arange(len(y)) % 9 == 8, -1, y), 1 + np.arange(len(y)) % 3
    found, expected = (
        MixtureClassifier(4, backend=b, **options).fit(X, y, weights) for b in (backend or Torch(), None)
    )
    np.testing.assert_allclose(np.hstack(found.history_), np.hstack(expected.history_), tolerance)
    for name, values in expected.model_.params.items():
        np.testing.assert_allclose(found.model_.params[name], values, tolerance, tolerance)
    for method in ("predict_proba", "score_samples"):
        np.testing.assert_allclose(
            getattr(found, method)(X), getattr(expected, method)(X), tolerance, tolerance
        )
    assert np.mean(found.predict(X) != expected.predict(X)) < 10 * tolerance


@parametrize_checks(Torch(), max_examples=3)
def test_property(check):
    with warnings.catch_warnings(action="ignore"):
        check()


@pytest.mark.parametrize("kernel", [*FORMS, "full", "tied", "diagonal", "spherical"])
def test_each_family(kernel):
    assert_matches(*rows(), kernel=kernel)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_each_scheme(scheme):
    assert_matches(*rows(), constraint=scheme)


@pytest.mark.parametrize("trainer", ["em", "gem", "hard", "squarem", "auto", "split", "lambda-averaging"])
def test_each_trainer(trainer):
    assert_matches(*rows(), constraint="aprbf", trainer=trainer)


@pytest.mark.parametrize("kernel", ["full", "diagonal"])
def test_many_columns_and_tight_distant_kernels(kernel):
    assert_matches(*rows(900, 70), kernel=kernel)
    X, y = rows()
    assert_matches(X + 1e6 * y[:, None], y, kernel=kernel, preprocess=False)


def test_text_rounding_and_a_few_missing_or_wild_cells():
    X, y = rows()
    X[::70, 0], X[5::150, 1] = np.nan, 900 + np.arange(4)
    table = pd.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "c": (4 * X[:, 2]).round(), "d": np.where(X[:, 2] > 0, "p", "q")}
    )
    assert_matches(table, y)
    assert_matches(pd.DataFrame(np.digitize(rows()[0], [-1, 1]).astype(str)), y)


def test_rows_that_do_not_fit_or_lie_on_disk_are_streamed(tmp_path):
    X, y = rows(40_000)
    assert_matches(X, y, Torch(max_bytes=X.nbytes // 2))
    np.save(tmp_path / "rows.npy", X)
    assert_matches(np.load(tmp_path / "rows.npy", mmap_mode="r"), y)


def test_tensors_in_single_precision_reach_the_same_optimum():
    X = (rows(5000)[0] + 1000).astype(np.float32)
    tensor = torch.tensor(X, device=Torch()._device, requires_grad=True)
    found = Mixture(4, backend=Torch(), random_state=0).fit(tensor)
    expected = Mixture(4, random_state=0).fit(X.astype(float))
    assert found.converged_
    assert found.score(tensor) == pytest.approx(expected.score(X), abs=1e-5)
    assert np.mean(found.predict(tensor) == expected.predict(X)) > 0.99


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kernel": "student-t"}, "this family"),
        ({"trainer": "truncated"}, "Shortlisted"),
        ({"constraint": Covariates(columns=[0])}, "covariates"),
    ],
)
def test_the_rest_runs_on_the_cpu_with_a_notice(options, words):
    with pytest.warns(RunsOnCpuWarning, match=words):
        assert_matches(*rows(), **options)


def test_a_wrong_device_is_refused():
    with pytest.raises(ValueError, match="'cuda:99'"):
        Mixture(backend=Torch(device="cuda:99")).fit(rows()[0])


def test_a_saved_model_opens_without_pytorch(tmp_path):
    save(Mixture(2, backend=Torch()).fit(rows()[0]), tmp_path / "model")
    program = (
        "import sys, zmixfw; zmixfw.load('model').predict([[0, 0, 0]]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
