"""Schemes on the kernels' parameters: their optima, and that they hold wherever a model is trained."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn.covariance import graphical_lasso
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

from tests.helpers import assert_never_falls, assert_same_model, covariances, groups, with_gaps
from tests.right_parts import Normal, SparseMeans, VarianceBound
from zmixfw import Mixture, MixtureClassifier, MixtureModel, load, save
from zmixfw.constraints import (
    APRBF,
    AdaptiveR,
    Covariates,
    Dirichlet,
    EigenvalueRatio,
    FixedZ,
    GraphicalLasso,
    OrderedMeans,
)
from zmixfw.diagnostics import bootstrap
from zmixfw.kernels import FORMS, DiagonalGaussian, FullGaussian, Pool
from zmixfw.testing import labelled_data, parametrize_checks, starting_models
from zmixfw.trainers import LambdaAveraging

IRIS, SPECIES = load_iris(return_X_y=True)
BLOCKS = [EigenvalueRatio(max_ratio=3), GraphicalLasso(), OrderedMeans(), Covariates(columns=[0])]
PLAIN = FullGaussian(prior_strength=0)


def ratio(params):
    eigenvalues = np.linalg.eigvalsh(params["scales"] if "scales" in params else covariances(params))
    return eigenvalues.max() / eigenvalues.min()


@parametrize_checks(
    *(block & AdaptiveR() & FixedZ(z=[[1, 0], [1, 1], [0, 1]]) & Dirichlet() for block in BLOCKS),
    EigenvalueRatio(max_ratio=3) & OrderedMeans(),
    SparseMeans(),
    VarianceBound(least=0.5),
    max_examples=2,
)
def test_property(check):
    check()


def best_by_slsqp(log_likelihood, start, inequalities):
    constraints = {"type": "ineq", "fun": inequalities}
    options = {"ftol": 1e-12, "maxiter": 500}
    found = optimize.minimize(lambda v: -log_likelihood(v), start, constraints=constraints, options=options)
    assert inequalities(found.x).min() > -1e-7
    return -found.fun


def two_gaussians(X):
    """The mean log-likelihood in two columns, by each kernel's means, log eigenvalues and angle."""

    def log_likelihood(values):
        terms = []
        for (x, y, first, second, angle), sign in zip(values[:10].reshape(2, 5), (1, -1), strict=True):
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            cells = stats.norm(0, np.exp([first / 2, second / 2])).logpdf((X - [x, y]) @ turn)
            terms.append(cells.sum(axis=1) + special.log_expit(sign * values[10]))
        return np.logaddexp(*terms).mean()

    return log_likelihood


def test_the_eigenvalue_bound_reaches_the_optimum_of_a_general_solver():
    X = IRIS[:, [0, 2]]
    fitted = Mixture(2, kernel=PLAIN, constraint=EigenvalueRatio(max_ratio=4), tol=1e-10).fit(X)
    logs = [2, 3, 7, 8]
    start = np.array([5, 1.5, -1, -1.2, 0.3, 6, 5, -1, -1.2, 0.8, 0])
    best = best_by_slsqp(two_gaussians(X), start, lambda v: np.log(4) - (v[logs] - v[logs, None]).ravel())
    assert ratio(fitted.model_.params) == pytest.approx(4)
    assert fitted.score(X) == pytest.approx(best, abs=1e-7)


def test_ordered_means_reach_the_optimum_of_a_general_solver():
    X = IRIS[:, [1, 2]]  # setosa has the widest sepals and the shortest petals, so the order binds
    fitted = Mixture(2, kernel=PLAIN, constraint=OrderedMeans(), tol=1e-10).fit(X)
    start = np.array([3, 1.5, -2, -3, 0, 3, 5, -2, 0, 0, 0])
    best = best_by_slsqp(two_gaussians(X), start, lambda v: v[5:7] - v[:2])
    means = fitted.model_.params["means"]
    assert means[0, 0] == means[1, 0]
    assert fitted.score(X) == pytest.approx(best, abs=1e-7)
    assert fitted.n_parameters_ == 10


@pytest.mark.parametrize("strength", [2, 50])
def test_one_kernel_is_scikit_learns_graphical_lasso(strength):
    X = stats.zscore(load_wine().data)
    fitted = Mixture(kernel=PLAIN, constraint=GraphicalLasso(strength=strength), tol=1e-12).fit(X)
    expected, precisions = graphical_lasso(np.cov(X.T, ddof=0), strength / len(X), tol=1e-10, enet_tol=1e-12)
    np.testing.assert_allclose(fitted.model_.params["covariances"][0], expected, atol=1e-6)
    assert fitted.n_parameters_ == 13 + np.count_nonzero(np.tril(precisions))
    penalty = strength * abs(np.tril(precisions, -1)).sum()
    assert fitted.history_[0][-1] == pytest.approx(fitted.score(X) * len(X) - penalty)


def test_the_lasso_meets_its_optimality_conditions_on_nearly_collinear_columns():
    scatter, margin = np.cov(load_breast_cancer().data.T), 0.01
    (found,) = GraphicalLasso(strength=margin).proximal(scatter[None], np.ones(1))
    precisions, gaps = np.linalg.inv(found), found - scatter
    is_linked = abs(precisions) > 1e-6 * np.sqrt(np.outer(*[precisions.diagonal()] * 2)) + np.diag(
        [np.inf] * 30
    )
    assert abs(gaps).max() < margin * (1 + 1e-6)
    np.testing.assert_allclose(gaps[is_linked], margin * np.sign(precisions[is_linked]), rtol=1e-5)


@pytest.mark.parametrize("kernel", [DiagonalGaussian(prior_strength=0), Normal()], ids=["exact", "estimated"])
def test_an_l1_penalty_is_soft_thresholding(kernel):
    X = np.random.default_rng(0).normal([2, 0.05, -1], size=(100, 3))
    fitted = Mixture(kernel=kernel, constraint=SparseMeans(strength=30), tol=1e-12, preprocess=False).fit(X)
    (means,), (variances,) = (fitted.model_.params[name] for name in ("means", "variances"))
    expected = np.sign(X.mean(axis=0)) * (abs(X.mean(axis=0)) - 30 * variances / 100).clip(0)
    np.testing.assert_allclose(means, expected, atol=1e-4)
    np.testing.assert_allclose(variances, ((X - means) ** 2).mean(axis=0), rtol=1e-4)
    assert (means[1], fitted.n_parameters_) == (0, 5)


def test_a_plugin_family_reaches_the_same_bounded_optimum():
    options = {"constraint": EigenvalueRatio(max_ratio=3), "init": SPECIES, "tol": 1e-10, "preprocess": False}
    plugin, built_in = (
        Mixture(kernel=k, **options).fit(IRIS) for k in (Normal(), DiagonalGaussian(prior_strength=0))
    )
    assert_same_model(plugin.model_, built_in.model_, 1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_keeps_both_its_shape_and_the_bound(form):
    def fit(kernel, max_ratio):
        scheme = EigenvalueRatio(max_ratio=max_ratio)
        return Mixture(kernel=kernel(prior_strength=0), constraint=scheme, init=SPECIES, tol=1e-2).fit(IRIS)

    bounded = fit(FORMS[form], 4)
    assert_never_falls(bounded)
    assert ratio(bounded.model_.params) < 4 + 1e-6
    Mixture(kernel=form, init=bounded.model_, max_iter=1, tol=0).fit(IRIS)  # refuses a start of another form
    assert bounded.score(IRIS) >= fit(FORMS["EII"], 4).score(IRIS) - 1e-2  # each form holds the spheres


def test_a_ratio_of_one_gives_equal_spheres_and_a_loose_one_nothing():
    def fit(kernel, constraint):
        return Mixture(kernel=kernel, constraint=constraint, init=SPECIES, tol=1e-11).fit(IRIS)

    for max_ratio, same in ((1, FORMS["EII"](prior_strength=0)), (1e6, PLAIN)):
        found, expected = fit(PLAIN, EigenvalueRatio(max_ratio=max_ratio)), fit(same, "shared")
        assert_same_model(found.model_, expected.model_, 1e-4)
        assert found.n_parameters_ == expected.n_parameters_


FAMILIES = [
    "full",
    "tied",
    "student-t",
    "VEV",
    "VVI",
    Pool(parts=[("uniform", 1)]),
    "diagonal",
    "spherical",
    Normal(),
]
TRAINERS = [
    "em",
    "gem",
    "hard",
    "squarem",
    "truncated",
    "split",
    "discriminative",
    LambdaAveraging(lams=[0.3]),
]


@settings(max_examples=60)
@given(st.data())
def test_random_compositions_rise_and_stay_feasible(draws):
    kernel, trainer = (draws.draw(st.sampled_from(parts)) for parts in (FAMILIES, TRAINERS))
    on_kernels = [EigenvalueRatio(max_ratio=2), OrderedMeans(), SparseMeans()]
    on_kernels += [GraphicalLasso()] * (FAMILIES.index(kernel) < 6)
    on_kernels += [Covariates(columns=[0])] * (trainer in ("em", "gem", "hard", "squarem", "split"))
    blocks = draws.draw(st.lists(st.sampled_from(on_kernels), min_size=1, max_size=3, unique=True))
    blocks += draws.draw(st.lists(st.sampled_from([AdaptiveR(), Dirichlet()]), unique=True))
    data = draws.draw(labelled_data(PLAIN.supports(3), n_classes=2))
    X = data.X.copy()
    if not isinstance(kernel, Normal):
        X[:, 1:] = with_gaps(X[:, 1:], draws.draw(st.sampled_from([0, 0.1])))
    scheme, models = APRBF(), []
    for block in blocks:
        scheme &= block
    fitted = MixtureClassifier(
        3,
        kernel=kernel,
        constraint=scheme,
        trainer=trainer,
        frozen=draws.draw(st.sampled_from([(), ["means"], ["weights"]])),
        unlabeled=-1,
        n_init=2,
        max_iter=3,
        tol=0,
        random_state=data.seed,
        preprocess=False,
    )
    y = np.where(np.arange(len(X)) % 7 == 6, -1, data.y)
    fitted.fit(X, y, callback=lambda progress: models.append(progress.model))
    assert_never_falls(fitted)
    for model in [*models, fitted.model_]:
        params = {
            name: values[model.kernel.roles(model.n_kernels) >= 0] for name, values in model.params.items()
        }
        assert on_kernels[0] not in blocks or ratio(params) < 2 + 1e-6
        assert on_kernels[1] not in blocks or np.diff(params["means"], axis=0).min() > -1e-8


@pytest.mark.parametrize("kernel", ["full", Normal()])
def test_the_bound_holds_in_a_stream_and_on_dask(kernel):
    X, y = groups([[0, 0], [6, 6]], 3000)
    X = np.random.default_rng(0).permutation(X * np.where(y, 3, 1)[:, None])
    options = {"kernel": kernel, "constraint": EigenvalueRatio(max_ratio=2), "n_init": 1, "random_state": 0}
    whole, stream = Mixture(2, **options).fit(X), Mixture(2, **options)
    for batch in np.split(X, [4200, 4800, 5400]):
        assert ratio(stream.partial_fit(batch).model_.params) < 2 + 1e-9
    assert stream.score(X) > whole.score(X) - 0.01
    assert_same_model(Mixture(2, **options).fit(da.from_array(X, (2500, 2))).model_, whole.model_, 1e-4)


def test_the_searches_keep_the_constraint_and_pass_over_families_without_the_parameter():
    clustering = Mixture("auto", max_kernels=4, constraint=EigenvalueRatio(max_ratio=5), random_state=0)
    assert ratio(clustering.fit(IRIS).model_.params) < 5 + 1e-6
    classifier = MixtureClassifier(constraint=AdaptiveR() & GraphicalLasso(), random_state=0)
    assert classifier.fit(IRIS, SPECIES).score(IRIS, SPECIES) > 0.9


def test_a_constant_column_is_left_out_of_the_bound():
    options = {"constraint": EigenvalueRatio(max_ratio=5), "init": SPECIES, "kernel": "full", "tol": 1e-9}
    plain, padded = (Mixture(**options).fit(X) for X in (IRIS, np.column_stack([IRIS, np.ones(150)])))
    np.testing.assert_allclose(padded.model_.params["means"][:, :4], plain.model_.params["means"], atol=1e-3)


def test_a_saved_model_and_its_refits_keep_the_constraint(tmp_path):
    save(Mixture(3, constraint=OrderedMeans(), random_state=0).fit(IRIS), tmp_path / "model")
    draws = bootstrap(load(tmp_path / "model"), IRIS, n_resamples=5, random_state=0).draws["means"]
    assert np.diff(draws, axis=1).min() >= 0


@pytest.mark.parametrize(
    ("kernel", "scheme", "words"),
    [
        ("factor", EigenvalueRatio(), "EigenvalueRatio needs .*'covariances'.* FactorAnalyser"),
        ("diagonal", GraphicalLasso(), "GraphicalLasso needs .*'covariances'.* DiagonalGaussian"),
        ("categorical", OrderedMeans(), "OrderedMeans needs .*'means'.* Categorical"),
    ],
)
def test_a_family_without_the_parameter_is_refused_by_name(kernel, scheme, words):
    with pytest.raises(ValueError, match=words):
        Mixture(2, kernel=kernel, constraint=scheme).fit(IRIS)


def test_frozen_values_that_break_the_constraint_are_refused():
    start = MixtureModel("spherical", {"means": IRIS[[0, 100]], "variances": [1, 9]}, [0.5, 0.5])
    options = {"kernel": "spherical", "init": start, "frozen": ["variances"]}
    with pytest.raises(ValueError, match="frozen, but EigenvalueRatio"):
        Mixture(constraint=EigenvalueRatio(max_ratio=4), **options).fit(IRIS)


@settings(max_examples=10)
@given(st.data())
def test_starting_models_lie_inside_a_constraint(draws):
    scheme = EigenvalueRatio(max_ratio=1.5) & OrderedMeans()
    model = draws.draw(starting_models("full", draws.draw(labelled_data()), scheme))
    assert ratio(model.params) < 1.5 + 1e-9
    assert (np.diff(model.params["means"], axis=0) >= 0).all()
