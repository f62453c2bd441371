"""Properties of the engine, over every combination of parts."""

import attrs
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from tests.helpers import (
    FORMS,
    Logistic,
    assert_never_falls,
    assert_same_model,
    log_likelihood,
    three_classes,
)
from zmixfw import MixtureClassifier, list_parts
from zmixfw.compute import rows
from zmixfw.constraints import APRBF, Constraint, FixedZ
from zmixfw.engine import estep
from zmixfw.kernels import Kernel
from zmixfw.kernels.gaussian import diagonal_pass, full_pass
from zmixfw.registry import resolve
from zmixfw.testing import labelled_data, starting_models, z_matrices
from zmixfw.trainers import LambdaAveraging


def names(kind):
    return sorted(
        {
            part.cls: part.name for part in list_parts() if part.kind == kind and part.provider == "zmixfw"
        }.values()
    )


# The schemes that need certain parameters or columns are composed in test_kernel_constraints.py.
PARTICULAR = {"covariates", "eigenvalue-ratio", "graphical-lasso", "ordered-means", "gating"}
KERNELS, SCHEMES, TRAINERS = (
    [name for name in names(kind) if name not in PARTICULAR] for kind in ("kernel", "constraint", "trainer")
)
KERNELS.append(Logistic())
# Every pair of parts of two kinds meets at least once.
COMBINATIONS = [
    (kernel, constraint, TRAINERS[(i + j) % len(TRAINERS)])
    for i, kernel in enumerate(KERNELS)
    for j, constraint in enumerate(SCHEMES)
]


def without_prior(form):
    return resolve(Kernel, form).replace(prior_strength=0)


@pytest.mark.parametrize(("kernel", "constraint", "trainer"), COMBINATIONS, ids=str)
@settings(max_examples=2)
@given(st.data())
def test_objective_never_falls_and_masked_weights_stay_zero(kernel, constraint, trainer, draws):
    family = resolve(Kernel, kernel)
    supports = family.supports(draws.draw(st.sampled_from([2, 1, 3])))
    data = draws.draw(
        labelled_data(supports, n_classes=draws.draw(st.integers(2, 3)), missing=family.tags.allows_missing)
    )
    n_kernels = draws.draw(st.integers(data.n_classes, 5))
    z = draws.draw(z_matrices(n_kernels, data.n_classes))
    scheme = FixedZ(z=z) if constraint == "fixed-z" else resolve(Constraint, constraint)
    rng = np.random.default_rng(data.seed)
    y = np.where((rng.random(len(data.y)) < 0.2) & (np.arange(len(data.y)) > 3), -1, data.y)
    fitted = MixtureClassifier(
        n_kernels,
        kernel=kernel,
        constraint=scheme & APRBF() if trainer == "lambda-averaging" else scheme,
        trainer=LambdaAveraging(lams=[0.1, 0.5]) if trainer == "lambda-averaging" else trainer,
        unlabeled=-1,
        n_init=1,
        max_iter=6,
        tol=0,
        random_state=data.seed,
    ).fit(data.X, y, sample_weight=rng.uniform(0.5, 2, len(y)))
    assert_never_falls(fitted)
    assert not fitted.model_.weights[fitted.z_ == 0].any()
    if constraint == "fixed-z":
        assert not fitted.model_.weights[z[fitted.model_.parents % n_kernels] == 0].any()
    np.testing.assert_allclose(fitted.predict_proba(data.X).sum(axis=1), 1)


def directions(params, form):
    """Small changes to one free value at a time."""
    for name, values in params.items():
        for place in np.ndindex(values.shape):
            change = np.zeros(values.shape)
            change[(slice(None), *place[1:]) if (form, name) == ("tied", "covariances") else place] = 1e-5
            yield name, change + change.mT if name == "covariances" else change


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("trainer", ["em", "gem", "squarem"])
@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=5)
@given(st.data())
def test_a_z_model_is_stationary_in_the_shared_model(form, trainer, draws):
    data = draws.draw(labelled_data(n_classes=2))
    options = {
        "kernel": without_prior(form),
        "constraint": FixedZ(z=draws.draw(z_matrices(data.n_clusters, 2))),
        "init": draws.draw(starting_models(form, data)),
    }
    fitted = MixtureClassifier(trainer=trainer, tol=1e-11, max_iter=400, **options).fit(data.X, data.y)
    params, weights = dict(fitted.model_.params), fitted.model_.weights
    assume(fitted.converged_ and (weights @ np.bincount(data.y)).min() > 10)

    def shared(params, weights):
        return log_likelihood(params, weights / weights.sum(axis=0), data.X, data.y) / len(data.X)

    for name, change in directions(params, form):
        up, down = ({**params, name: params[name] + sign * change} for sign in (1, -1))
        assert abs(shared(up, weights) - shared(down, weights)) / 2e-5 < 1e-3
    for _, change in directions({"weights": weights}, form):
        assert (
            abs(shared(params, weights * (1 + change)) - shared(params, weights * (1 - change))) / 2e-5 < 1e-3
        )


@pytest.mark.parametrize("trainer", ["em", "gem", "hard", "squarem"])
@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=3)
@given(labelled_data(n_classes=3))
def test_aprbf_runs_from_separate_to_shared(form, trainer, data):
    def fit(constraint):
        options = {
            "kernel": form,
            "trainer": trainer,
            "n_init": 2,
            "max_iter": 3,
            "tol": 0,
            "random_state": 0,
        }
        return MixtureClassifier(4, constraint=constraint, **options).fit(data.X, data.y)

    assert_same_model(fit(APRBF(lam=0)).model_, fit("separate").model_, 0)
    one, shared = fit(APRBF(lam=1)), fit("shared")
    assert_same_model(one.model_, shared.model_, 1e-6)
    np.testing.assert_allclose(one.history_[0], shared.history_[0] - len(data.X) * np.log(3))


def larger_fit(kernel, constraint="adaptive"):
    X, y = three_classes(12_000, 6)
    options = {"trainer": "em", "n_init": 2, "max_iter": 4, "tol": 0, "random_state": 0}
    return MixtureClassifier(6, kernel=kernel, constraint=constraint, **options).fit(X, y).model_


@pytest.mark.parametrize("kernel", [*FORMS, "student-t", "factor"])
def test_thread_count_changes_no_bit(kernel):
    with threadpool_limits(1):
        alone = larger_fit(kernel)
    with threadpool_limits(3):
        assert_same_model(larger_fit(kernel), alone, 0)


@pytest.mark.parametrize(
    "constraint", ["adaptive", FixedZ(z=np.eye(3)[[0, 1, 2, 0, 1, 2]])], ids=["adaptive", "interleaved"]
)
@pytest.mark.parametrize("kernel", ["full", "diagonal", "student-t"])
@pytest.mark.parametrize(
    "changes",
    [
        [
            (rows, "MAX_BATCH_CELLS", 2000),
            (full_pass, "CACHE_VALUES", 64),
            (diagonal_pass, "CACHE_VALUES", 64),
        ],
        [(estep, "MIN_CLASS_WORK", np.inf)],
        [(full_pass, "MAX_CANCELLATION", 0), (diagonal_pass, "MAX_CANCELLATION", 0)],
    ],
    ids=["small blocks", "no skipping", "centred"],
)
def test_blocks_and_routes_do_not_change_the_result(kernel, constraint, changes, monkeypatch):
    expected = larger_fit(kernel, constraint)
    for change in changes:
        monkeypatch.setattr(*change)
    assert_same_model(larger_fit(kernel, constraint), expected)


@pytest.mark.parametrize("kernel", ["full", "diagonal"])
def test_numba_and_numpy_agree(kernel, monkeypatch):
    pytest.importorskip("numba")
    expected = larger_fit(kernel)
    monkeypatch.setenv("ZMIXFW_NUMBA", "0")
    assert_same_model(larger_fit(kernel), expected, 1e-11)


@pytest.mark.parametrize("n_terms", [32, 33, 35])
def test_the_sparse_loop_gives_the_dense_product(n_terms):
    loops, rng = pytest.importorskip("zmixfw.compute.loops"), np.random.default_rng(0)
    dense, terms = rng.random((9, 500)), rng.normal(size=(n_terms, 500))
    sparse = dense * (dense < 0.05) * (np.arange(9) != 4)[:, None]
    np.testing.assert_allclose(loops.sparse_product(sparse, terms, 562), sparse @ terms.T, atol=1e-14)
    assert loops.sparse_product(dense, terms, 562) is None


def test_the_model_is_immutable():
    model = larger_fit("diagonal")
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        model.weights = None
    with pytest.raises(TypeError):
        model.params["means"] = None
    with pytest.raises(ValueError, match="read-only"):
        model.params["means"][0] = 0
