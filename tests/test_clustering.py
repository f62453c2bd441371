"""The 14 forms against mclust, and clusterings that choose their own count and form."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from tests.helpers import Logistic, assert_never_falls, assert_same_model, groups, public, with_gaps
from zmixfw import Mixture, MixtureClassifier, load, save
from zmixfw.cli.app import run
from zmixfw.kernels import FORMS, Categorical, Pool

# R mclust 6.0, from the true classes: the log-likelihood and the parameter count on iris, then on five
# columns of wine.
MCLUST = {
    "EII": (-401.802, 15, -2483.441, 18),
    "VII": (-384.314, 17, -2395.806, 20),
    "EEI": (-361.426, 18, -1633.788, 22),
    "VEI": (-339.469, 20, -1615.663, 24),
    "EVI": (-340.086, 24, -1592.253, 30),
    "VVI": (-306.860, 26, -1571.301, 32),
    "EEE": (-256.354, 24, -1579.735, 32),
    "VEE": (-237.560, 26, -1562.723, 34),
    "EVE": (-234.140, 30, -1540.270, 40),
    "VVE": (-215.241, 32, -1525.061, 42),
    "EEV": (-214.850, 36, -1555.542, 52),
    "VEV": (-186.073, 38, -1532.477, 54),
    "EVV": (-205.536, 42, -1524.892, 60),
    "VVV": (-180.185, 44, -1496.031, 62),
}
IRIS, WINE = load_iris(return_X_y=True), load_wine(return_X_y=True)


def assert_has_form(covariances, form):
    lengths, d = np.linalg.eigvalsh(covariances), covariances.shape[1]
    volumes = lengths.prod(axis=1, keepdims=True) ** (1 / d)
    shapes = (covariances.diagonal(0, 1, 2) if form[2] == "I" else lengths) / volumes
    assert np.allclose(volumes, volumes[0]) == (form[0] == "E")
    assert np.allclose(shapes, 1 if form[1] == "I" else shapes[0]) == (form[1] != "V")
    partner = np.diag(np.arange(d)) if form[2] == "I" else covariances[0]
    assert np.allclose(covariances @ partner, partner @ covariances, atol=1e-6) == (form[2] != "V")


@pytest.mark.parametrize("form", MCLUST)
@pytest.mark.parametrize("which", [0, 1], ids=["iris", "wine"])
def test_each_form_reaches_mclusts_fit(form, which):
    (X, y), (likelihood, size) = (IRIS, WINE)[which], MCLUST[form][2 * which :][:2]
    fitted = Mixture(3, kernel=form, init=y).set_params(kernel__prior_strength=0).fit(X[:, :5])
    assert fitted.n_parameters_ == size
    assert fitted.score_samples(X[:, :5]).sum() > likelihood - 0.01
    assert_has_form(fitted.model_.params["covariances"], form)


@pytest.mark.parametrize(("form", "trainer"), [*zip(FORMS, ["gem", "hard", "squarem"] * 5, strict=False)])
def test_a_form_holds_with_a_prior_gaps_weights_and_a_constant_column(form, trainer, tmp_path):
    X, y = IRIS
    X, weights = np.column_stack([with_gaps(X, 0.1), np.full(150, 7)]), np.arange(150) % 3 + 0.5
    options = {"kernel": form, "trainer": trainer, "n_init": 1, "max_iter": 6, "tol": 0, "random_state": 0}
    fitted = MixtureClassifier(3, constraint="separate", **options).fit(X, y, weights)
    assert_never_falls(fitted)
    save(fitted, tmp_path / "model")
    covariances = load(tmp_path / "model").partial_fit(X, y).model_.params["covariances"]
    assert_has_form(covariances[:, :4, :4], form)
    assert np.ptp(covariances[:, 4], axis=0).max() < 1e-12


@pytest.mark.parametrize(("name", "form"), [("full", "VVV"), ("tied", "EEE"), ("diagonal", "VVI")])
def test_the_older_names_are_the_same_forms(name, form):
    old, new = (
        Mixture(3, kernel=own, init=IRIS[1]).fit(IRIS[0]).score_samples(IRIS[0]) for own in (name, form)
    )
    np.testing.assert_allclose(new, old, atol=1e-3)


def test_a_start_of_another_form_is_refused():
    with pytest.raises(ValueError, match="VEV needs the same 'covariances'"):
        Mixture(kernel="VEV", init=Mixture(3, init=IRIS[1]).fit(IRIS[0]).model_).fit(IRIS[0])


def grid(side, size, seed):
    rows, y = groups([[a / 0.12, b / 0.12] for a in range(side) for b in range(side)], size, seed)
    return 0.12 * rows, y


def scattered(count, d, size, seed):
    return groups(8 * np.random.default_rng(seed).normal(size=(count, d)), size, seed)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "make",
    [
        lambda seed: scattered(10, 5, 200, seed),
        lambda seed: grid(4, 20, seed),
        lambda seed: grid(5, 20, seed),
        lambda seed: scattered(4, 12, 25, seed),
        lambda seed: groups(4 * np.eye(2, 15)[::-1] * [[0], [1]], 200, seed),
        lambda seed: groups([np.zeros(15), np.full(15, 4 / 15**0.5)], 200, seed),
        lambda seed: groups([[0, 0], [3.5, 0]], 400, seed),
        lambda seed: groups([[0, 0, 0]], 500, seed),
        lambda seed: groups([[0], [7], [14]], 60, seed),
        lambda seed: scattered(3, 150, 30, seed),
    ],
    ids=[
        "ten",
        "4 × 4",
        "5 × 5",
        "100 × 12",
        "400 × 15",
        "the same, turned",
        "touching",
        "one",
        "one column",
        "wide",
    ],
)
def test_the_true_count_is_found(make, seed):
    X, y = make(seed)
    fitted = Mixture("auto", random_state=seed).fit(X)
    assert fitted.n_kernels_ == y.max() + 1
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.8


def test_the_count_is_settled_on_all_rows_of_a_large_table():
    X, y = groups([[0, 0], [9, 0], [0, 9], [40, 40]], [20_000, 15_000, 9_000, 30])
    fitted = Mixture("auto", max_kernels=8, random_state=0).fit(X)
    assert adjusted_rand_score(y, fitted.predict(X)) > 0.999
    assert fitted.bic_table_["bic"][fitted.bic_table_["half-icl"].argmin()] == pytest.approx(fitted.bic(X))


def test_wine_is_clustered_as_well_as_by_mclust():
    assert adjusted_rand_score(WINE[1], Mixture("auto", random_state=0).fit_predict(WINE[0])) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_breast_cancer_is_not_cut_into_a_core_and_a_tail(seed):
    X, y = load_breast_cancer(return_X_y=True)
    assert adjusted_rand_score(y, Mixture(2, random_state=seed).fit_predict(X)) > 0.7


def crabs(seed):
    """Four groups that differ in proportions, which a large spread in size hides."""
    rng, y = np.random.default_rng(seed), np.arange(200) % 4
    shapes = np.array([[1, -1, 0, 0, 0], [-1, 1, 0, 0, 0], [0, 0, 1, -1, 0], [0, 0, -1, 1, 0]])[y]
    return rng.normal(30, 7, (200, 1)) + shapes + 0.25 * rng.normal(size=(200, 5)), y


def test_seeds_agree_and_more_starts_end_no_lower():
    X, y = crabs(0)
    fits = [Mixture(4, random_state=seed).fit(X) for seed in range(3)]
    assert min(adjusted_rand_score(y, own.predict(X)) for own in fits) > 0.95
    many = Mixture(4, n_init=50, random_state=0).fit(X)
    assert many.history_[-1][-1] >= max(own.history_[-1][-1] for own in fits) - 0.01


def test_the_real_crabs():
    table = public("MASS/crabs").drop(columns="index")
    y = table.pop("sp") + table.pop("sex")
    assert min(adjusted_rand_score(y, Mixture(4, random_state=s).fit_predict(table)) for s in range(5)) > 0.79


def slides(seed):
    """Seven pathologists' ratings, coded 1 and 2, drawn from Agresti's three latent classes of slides."""
    chances = [[6, 14, 0, 0, 6, 0, 0], [51, 100, 0, 6, 75, 0, 63], [100, 98, 86, 59, 100, 48, 100]]
    rows = np.repeat(chances, [132, 63, 159], axis=0)
    return pd.DataFrame(
        1 + (100 * np.random.default_rng(seed).random(rows.shape) < rows), columns=[*"ABCDEFG"]
    )


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("options", [[], ["--kernel", "categorical"]])
def test_three_latent_classes_of_slides(seed, options, tmp_path):
    slides(seed).to_csv(tmp_path / "slides.csv", index=False)
    assert run(["fit", str(tmp_path / "slides.csv"), "--out", str(tmp_path / "model"), *options]) == 0
    np.testing.assert_allclose(
        np.sort(load(tmp_path / "model").model_.weights[:, 0]), [0.18, 0.37, 0.45], atol=0.025
    )


def test_polcas_log_likelihood():
    # Stouffer and Toby's 216 people answer four dilemmas. poLCA finds two classes, at -504.4677.
    counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]
    X = np.repeat(list(np.ndindex(2, 2, 2, 2)), counts, axis=0)
    fitted = Mixture("auto", kernel=Categorical(prior_strength=0), criterion="bic", random_state=0).fit(X)
    assert (fitted.n_kernels_, round(fitted.score_samples(X).sum(), 2)) == (2, -504.47)


@pytest.mark.parametrize("n_numeric", [0, 1, 2])
def test_mixed_and_text_tables(n_numeric):
    X, y = groups([[0, 0], [4, 0], [0, 4]], 150)
    rng = np.random.default_rng(0)
    words = {
        f"q{i}": np.array([*"abc"])[np.where(rng.random(450) < 0.85, y, rng.integers(3, size=450))]
        for i in range(5)
    }
    table = pd.DataFrame({**words, **dict(zip("xy", with_gaps(X, 0.05).T[:n_numeric], strict=False))})
    assert adjusted_rand_score(y, Mixture("auto", random_state=0).fit_predict(table)) > 0.9


@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
def test_own_counts_families_and_criterion(criterion):
    X = np.random.default_rng(0).logistic(np.repeat([0, 20], 1000))[:, None]
    families = ["full", Logistic(), Pool(parts=[("uniform", 3)])]
    fitted = Mixture([1, 2], kernel=families, criterion=criterion, random_state=0).fit(X)
    table = pd.DataFrame(fitted.bic_table_)
    assert (type(fitted.choice_.kernel), fitted.n_kernels_, len(table)) == (Logistic, 2, 4)
    assert table[criterion].min() == pytest.approx(getattr(fitted, criterion)(X))


@pytest.mark.parametrize("X", [np.zeros((9, 2)), np.eye(2), np.eye(3).repeat(40, axis=0) * [1, 2, 3.5]])
def test_no_cluster_is_empty(X):
    fitted = Mixture("auto", random_state=0).fit(X)
    assert len(np.unique(fitted.predict(X))) == fitted.n_kernels_


def test_a_warm_start_keeps_the_chosen_form():
    fitted = Mixture("auto", max_kernels=3, warm_start=True, random_state=0).fit(IRIS[0])
    first = fitted.model_
    assert_same_model(fitted.fit(IRIS[0]).model_, first, 1e-3)


def test_labels_start_the_kernels_in_their_own_order():
    X, y = groups([[0, 0], [9, 0], [0, 9]], 4000)
    labels = pd.Series(np.array(["c", "a", "b"])[y]).where(np.arange(len(y)) % 7 == 0)
    assert (Mixture(init=labels).fit_predict(X) == np.array([2, 0, 1])[y]).mean() > 0.999
    for options, message in [({"n_kernels": 2}, "3 different labels"), ({"init": y[1:]}, "each row a label")]:
        with pytest.raises(ValueError, match=message):
            Mixture(**{"init": y, **options}).fit(X)


def test_a_mixture_is_a_step_in_a_pipeline():
    X, y = groups([[0, 0], [9, 9], [0, 9], [9, 0]], 50)
    pipeline = make_pipeline(Mixture(4, random_state=0), LogisticRegression()).set_output(transform="pandas")
    assert pipeline.fit(X, y < 2).score(X, y < 2) == 1
    assert list(pipeline[0].transform(X)) == [f"mixture{j}" for j in range(4)]


def nuisance(name, rng, n_rows):
    words = pd.DataFrame({"t": rng.choice([*"wxyz"], n_rows), "u": rng.choice([*"abc"], n_rows)})
    return {
        "an identifier": pd.DataFrame({"id": [f"row {i}" for i in range(n_rows)]}),
        "rare levels": pd.DataFrame({"town": rng.integers(n_rows // 2, size=n_rows).astype(str)}),
        "one-hot": pd.get_dummies(words),
        "one-hot numbers without the first": pd.get_dummies(words, drop_first=True, dtype=int),
        "income": pd.DataFrame({"income": rng.lognormal(10, 1, n_rows).round()}),
    }[name]


@pytest.mark.parametrize("size", [80, 250])
@pytest.mark.parametrize(
    "name", ["an identifier", "rare levels", "one-hot", "one-hot numbers without the first", "income"]
)
def test_a_column_that_says_nothing_changes_nothing(name, size):
    X, y = groups(10 * np.eye(3), size, size)
    table = pd.DataFrame(X, columns=[*"abc"]).join(nuisance(name, np.random.default_rng(size), len(X)))
    assert adjusted_rand_score(y, Mixture("auto", random_state=0).fit_predict(table)) > 0.98


@pytest.mark.parametrize("most", [5, 3000])
def test_copies_of_rows_make_no_clusters(most):
    X, y = groups(10 * np.eye(3), 40)
    weights = np.random.default_rng(0).integers(most // 2, most, len(X))
    assert adjusted_rand_score(y, Mixture("auto", random_state=0).fit_predict(X, sample_weight=weights)) == 1


@pytest.mark.parametrize(("d", "count"), [(5, 2), (10, 3)])
def test_long_parallel_clusters(d, count):
    rng, y = np.random.default_rng(d), np.arange(600) % count
    X = rng.normal(size=(600, d)) * np.where(np.arange(d), 20, 1) + np.outer(10 * y, np.eye(d)[0])
    X = X @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    assert adjusted_rand_score(y, Mixture("auto", random_state=0).fit_predict(X)) > 0.98


@pytest.mark.parametrize("n_strays", [0, 100])
def test_a_background_takes_the_strays_or_stays_empty(n_strays):
    X, y = groups(12 * np.eye(5), 100)
    rows = np.vstack([X, np.random.default_rng(1).uniform(-30, 30, (n_strays, 5))])
    for count in (6, "auto"):
        fitted = Mixture(count, kernel=Pool(parts=[("uniform", 1)]), random_state=0).fit(rows)
        assert adjusted_rand_score(y, fitted.predict(X)) > 0.97


def test_a_start_does_not_override_the_counts_to_choose_from():
    with pytest.raises(ValueError, match="init or constraint settles"):
        Mixture([2, 3], init=np.arange(70) % 7).fit(np.arange(70)[:, None])


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_columns_cluster_as_their_text_does(drop_first):
    rng, y = np.random.default_rng(0), np.arange(600) % 3
    codes = np.where(rng.random((600, 5)) < 0.85, y[:, None], rng.integers(4, size=(600, 5)))
    table = pd.get_dummies(pd.DataFrame(codes.astype(str)), drop_first=drop_first, dtype=float)
    fitted = Mixture("auto", random_state=0).fit(table := table.assign(noise=rng.normal(size=600)))
    assert adjusted_rand_score(y, fitted.predict(table)) > 0.9
    assert fitted.sample(500)[0].filter(regex="^0_").sum(axis=1).max() == 1


def test_exclusive_columns_are_one_categorical_column():
    X = np.eye(3).repeat([10, 30, 60], axis=0)
    fitted = Mixture(kernel=Categorical(exclusive=True, prior_strength=0)).fit(X)
    np.testing.assert_allclose(
        np.exp(fitted.score_samples([*np.eye(3), [np.nan, 1, 0]])), [0.1, 0.3, 0.6, 0.3]
    )
    assert fitted.impute([[np.nan, 0, 0], [np.nan, np.nan, 0]]).tolist() == [[1, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(fitted.sample(9000)[0].mean(axis=0), [0.1, 0.3, 0.6], atol=0.02)


def test_a_few_exact_patterns_are_clusters():
    rng = np.random.default_rng(0)
    y = rng.integers(6, size=3000)
    assert (
        adjusted_rand_score(y, Mixture("auto", random_state=0).fit_predict(rng.integers(2, size=(6, 30))[y]))
        == 1
    )
