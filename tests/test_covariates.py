"""Weights that depend on the row."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from tests.helpers import assert_never_falls, assert_same_model
from tests.right_parts import Line
from zmixfw import Mixture, MixtureClassifier, load, save
from zmixfw.constraints import Covariates, FixedZ
from zmixfw.kernels import Categorical, DiagonalGaussian, Support

GATE = Covariates(columns=["age", "sex"])
ITEMS = list("abcde")


class Expert(Line):
    def supports(self, n_features):
        return [Support(values="given")] * (n_features - 1) + [Support()]


def survey(n_rows=1500, seed=0):
    """Three latent classes that depend on age and sex, with five yes/no items and one measurement."""
    rng = np.random.default_rng(seed)
    age, is_male = rng.normal(45, 12, n_rows), rng.random(n_rows) < 0.5
    logits = np.outer(age - 45, [0, 0.08, -0.05]) + np.outer(is_male, [0, -1, 1])
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    rates = np.array([[0.1] * 5, [0.9, 0.9, 0.9, 0.15, 0.15], [0.85] * 5])[classes]
    table = pd.DataFrame((rng.random(rates.shape) < rates).astype(int), columns=ITEMS)
    return table.assign(age=age, sex=np.where(is_male, "male", "female"), score=rng.normal(3 * classes))


def slopes_of(fitted, order):
    slopes = fitted.model_.params["logit_slopes"][order]
    return slopes[1:] - slopes[0]


def test_latent_class_regression_agrees_with_flexmix():
    # flexmix 2.3.18: FLXMCmvbinary() with concomitant = FLXPmultinom(~ age + sex), at a tolerance of 1e-13.
    table = survey().drop(columns="score")
    fitted = Mixture(3, kernel=Categorical(prior_strength=0), constraint=GATE, tol=1e-10, random_state=0).fit(
        table
    )
    order = fitted.model_.params["probabilities"][:, 1::2].sum(axis=1).argsort()
    assert fitted.score(table) * len(table) == pytest.approx(-3947.28095, abs=1e-3)
    np.testing.assert_allclose(
        slopes_of(fitted, order), [[0.05884, -1.00107], [-0.04861, 0.88951]], atol=1e-3
    )
    assert fitted.n_parameters_ == 21
    assert_never_falls(fitted)


def test_scores_are_conditional_on_the_covariates():
    table = survey(400)[["age", "score"]]
    fitted = Mixture(3, constraint=Covariates(columns=["age"]), random_state=0).fit(table)
    model = fitted.model_
    logits = np.log(model.weights.T) + np.outer(
        table["age"] - table["age"].mean(), model.params["logit_slopes"]
    )
    kernels = stats.norm(model.params["means"].ravel(), np.sqrt(model.params["covariances"].ravel()))
    joint = special.softmax(logits, axis=1) * kernels.pdf(table[["score"]])
    np.testing.assert_allclose(fitted.score_samples(table), np.log(joint.sum(axis=1)))
    np.testing.assert_allclose(
        fitted.predict_proba(table), joint / joint.sum(axis=1, keepdims=True), atol=1e-12
    )
    filled = fitted.impute(table.assign(score=np.nan))["score"]
    np.testing.assert_allclose(filled, special.softmax(logits, axis=1) @ kernels.mean())
    drawn = [copy["score"] for copy in fitted.draw_missing(table[:5].assign(score=np.nan), n_draws=2000)]
    np.testing.assert_allclose(np.mean(drawn, axis=0), filled[:5], atol=0.2)


@pytest.mark.parametrize("trainer", ["em", "squarem"])
@pytest.mark.parametrize(("slope", "offset", "unit"), [(1, 0, 1), (8, 1.5, 1e4), (-3, -1, 1e-4)])
def test_with_distant_kernels_the_gate_is_a_logistic_regression(slope, offset, unit, trainer):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    is_high = rng.logistic(size=2000) < slope * (x - offset)
    X = np.column_stack([unit * (x + 50), rng.normal(30 * is_high)])
    scheme = Covariates(columns=[0], ridge=0)
    fitted = Mixture(2, constraint=scheme, trainer=trainer, tol=1e-10, random_state=0).fit(X)
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(x[:, None], is_high).coef_
    order = fitted.model_.params["means"].ravel().argsort()
    np.testing.assert_allclose(slopes_of(fitted, order) * unit, expected, rtol=1e-3)
    assert fitted.n_iter_ < 100
    assert_never_falls(fitted)


def test_a_column_serves_both_the_gate_and_an_expert():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 1000)
    table = pd.DataFrame(
        {"site": rng.choice(list("pqr"), 1000), "x": x, "y": abs(x) + 0.1 * rng.normal(size=1000)}
    )
    fitted = Mixture(2, kernel=Expert(), constraint=Covariates(columns=["x", "site"]), random_state=0).fit(
        table
    )
    assert fitted.converged_
    assert fitted.score(table) > -stats.norm(0, 0.1).entropy() - 0.05  # no cost for the choice of a line


def test_a_classifier_gates_within_each_mask():
    table, z = survey(), np.array([[1, 0], [1, 1], [0, 1]])
    y = ((table["score"] / 3).round() + np.arange(len(table)) % 2 > 1).astype(int)
    table = table[["age", "sex", "score"]]
    fitted = MixtureClassifier(kernel=DiagonalGaussian(), constraint=FixedZ(z=z) & GATE, random_state=0)
    model = fitted.fit(table, y).model_
    terms = np.column_stack([table["age"], table["sex"] == "male"])
    weights = model.weights * np.exp((terms - terms.mean(axis=0)) @ model.params["logit_slopes"].T)[..., None]
    densities = stats.norm(model.params["means"].ravel(), model.params["variances"].ravel() ** 0.5).pdf(
        table[["score"]]
    )
    joint = (
        np.einsum("nm,nmk->nk", densities, weights / weights.sum(axis=1, keepdims=True)) * model.class_prior
    )
    np.testing.assert_allclose(
        fitted.predict_proba(table), joint / joint.sum(axis=1, keepdims=True), atol=1e-10
    )
    assert not model.weights[z == 0].any()
    assert fitted.n_parameters_ == 6 + 2 + 4 + 1
    searched = MixtureClassifier(constraint=GATE, random_state=0).fit(table, y)
    assert searched.score(table, y) > fitted.score(table, y) - 0.02


def test_the_search_and_the_summary_treat_covariates_as_such(tmp_path):
    table = survey(800)
    save(Mixture("auto", constraint=GATE, criterion="bic", random_state=0).fit(table), tmp_path / "model")
    fitted = load(tmp_path / "model")
    summary = fitted.summary()
    assert fitted.n_kernels_ == 3
    assert set(summary.profile["column"]) == {*ITEMS, "score"}
    (line,) = (line for line in summary.splitlines() if line.startswith("sex=male"))
    np.testing.assert_allclose(
        np.array(line.split()[1:], float), slopes_of(fitted, [0, 1, 2])[:, 1], rtol=1e-3
    )
    for share in fitted.predict_proba(table).mean(axis=0):
        assert f"{share:.1%}" in summary


def test_weights_dask_and_streams_agree_with_a_plain_fit():
    X = survey(6000)[["age", "score"]].to_numpy()
    options = {"constraint": Covariates(columns=[0]), "init": "kmeans", "n_init": 1, "random_state": 0}
    whole, counts = Mixture(3, **options).fit(X), np.arange(300) % 3
    assert_same_model(Mixture(3, **options).fit(da.from_array(X, (2500, 2))).model_, whole.model_, 1e-5)
    weighted = Mixture(3, **options).fit(X[:300], sample_weight=counts)
    assert_same_model(weighted.model_, Mixture(3, **options).fit(X[:300].repeat(counts, axis=0)).model_, 1e-5)
    stream = Mixture(3, **options)
    for batch in np.split(X, range(4200, 6000, 100)):
        stream.partial_fit(batch)
    assert stream.score(X) > whole.score(X) - 0.003


def test_what_needs_a_distribution_of_the_covariates_is_refused():
    table = survey(200)
    fitted = Mixture(2, constraint=GATE, random_state=0).fit(table)
    for call in (fitted.sample, lambda: fitted.typicality(table)):
        with pytest.raises(ValueError, match="conditional on its covariates"):
            call()
    for changed, name in ((table.assign(age=np.nan), "age"), (table.assign(sex="other"), "sex")):
        with pytest.raises(ValueError, match=f"covariate '{name}' has a missing cell, or a level"):
            fitted.predict(changed)
    for options, words in [
        ({"constraint": Covariates(columns=["height"])}, "'height', which is not among"),
        ({"constraint": Covariates(columns=list(table))}, "none is left"),
        ({"constraint": GATE & GATE}, "only one gate"),
        ({"constraint": GATE, "trainer": "truncated"}, "neither covariates"),
    ]:
        with pytest.raises(ValueError, match=words):
            Mixture(2, **options).fit(table)
