"""The seven laws that default settings keep, on messy tables. docs/real-data.md states them."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.helpers import FAMILIES
from tests.messy import KINDS, messy_tables
from zmixfw import Mixture, MixtureClassifier, MixtureImputer, save
from zmixfw.kernels import FORMS, DiagonalGaussian, Kernel, Product
from zmixfw.registry import resolve

pytestmark = pytest.mark.filterwarnings("ignore:Column .* far outside", "ignore:A run reached")
few = settings(max_examples=12, phases=[Phase.generate])
estimators = st.sampled_from(
    [
        lambda seed: Mixture(2, random_state=seed),
        lambda seed: Mixture("auto", max_kernels=4, random_state=seed),
        lambda seed: MixtureClassifier(4, random_state=seed),
        lambda seed: MixtureClassifier(random_state=seed),
    ]
)


def varied(row, name, cells):
    return row.loc[row.index.repeat(len(cells))].assign(**{name: cells})


@few
@given(messy_tables(), estimators)
def test_no_value_is_thrown_away_on_a_guess(table, make):
    fitted, given_cells = make(table.seed).fit(table.X, table.y), table.X.notna()
    imputer = MixtureImputer(Mixture(2), random_state=0).fit(table.X)
    for filled in (
        fitted.impute(table.X),
        fitted.draw_missing(table.X, n_draws=1)[0],
        imputer.transform(table.X),
    ):
        assert filled.where(given_cells).equals(table.X)
        assert filled.notna().all(axis=None)
    for name in table.numeric:  # however far it lies, a cell counts against its row
        row, cells = table.X[:1], [np.nan, -99_999.5, 1e9]
        missing, *far = fitted.score_samples(varied(row, name, cells))
        assert max(far) < missing - 3


@few
@given(messy_tables())
def test_the_criterion_chooses_among_readings_that_include_the_plain_one(table):
    fitted = Mixture("auto", max_kernels=4, random_state=table.seed).fit(table.X)
    trials = pd.DataFrame(fitted.bic_table_)
    best = trials.loc[trials["chosen"].idxmax()]
    assert best.n_kernels == fitted.n_kernels_
    assert best["half-icl"] < trials["half-icl"].min() + 2
    assert trials["kernel"].str.replace(" without .*", "", regex=True).isin(FORMS).any()


@few
@given(messy_tables(kinds=("measured", "skewed"), faults=("none", "gaps", "typos")), st.integers(1, 3))
def test_wild_cells_are_kept_only_where_they_pay(table, count):
    fitted, plain = (
        Mixture(count, preprocess=on, random_state=table.seed).fit(table.X) for on in ("auto", False)
    )
    if any(finding.wild for finding in fitted.findings_.values()):
        assert fitted.bic(table.X) < plain.bic(table.X)
    else:
        assert "wild" not in fitted.model_.params


@few
@given(messy_tables(), estimators)
def test_probabilities_have_no_cliffs(table, make):
    fitted, row = make(table.seed).fit(table.X, table.y), table.X[:1]
    for name in table.numeric:
        finding = fitted.findings_.get(name)
        if finding and finding.is_categorical:  # all its values are point masses
            continue
        reach = np.geomspace(0.01, 1e4, 300) * np.nanquantile(abs(table.X[name]), 0.9).clip(1)
        cells = np.nanmedian(table.X[name]) + np.pi / 1000 + np.append(-reach[::-1], reach)
        masses = [*finding.spikes, *finding.heaps] if finding else []
        for _ in range(6):  # a steep slope flattens out as it is magnified, and a cliff does not
            cells = cells[~np.isclose(cells[:, None], masses, rtol=1e-5, atol=1e-3).any(axis=1)]
            jumps = abs(np.diff(fitted.predict_proba(varied(row, name, cells)), axis=0)).max(axis=1)
            cells = np.linspace(*cells[jumps.argmax() :][:2], 12)
        assert jumps.max() < 0.01
    single = table.fresh.astype(dict.fromkeys(table.numeric, np.float32))
    np.testing.assert_allclose(fitted.predict_proba(single), fitted.predict_proba(table.fresh), atol=1e-3)


@few
@given(messy_tables(faults=("none", "gaps", "sentinel")), estimators)
def test_scores_draws_and_filled_cells_come_from_one_model(table, make):
    fitted = make(table.seed).fit(table.X, table.y)
    drawn, blank = fitted.sample(20_000)[0], table.X[:1].astype(object).mask([[True] * table.X.shape[1]])
    blank = blank.astype(dict.fromkeys(table.numeric, float))
    for name in table.numeric:
        finding, cells = fitted.findings_.get(name), drawn[name]
        assert fitted.impute(blank)[name].item() == pytest.approx(cells.mean(), abs=0.25 * cells.std()) or (
            finding.is_categorical
        )
        if " counts" in name or " flag" in name:
            shares = cells.value_counts(normalize=True)
            found = np.exp(fitted.score_samples(varied(blank, name, shares.index)))
            np.testing.assert_allclose(found, shares, atol=0.04)
    cells = np.linspace(0, 120, 2401)
    density = np.exp(fitted.score_samples(varied(blank, table.numeric[0], cells)))
    assert np.trapezoid(density, cells) == pytest.approx(1, abs=0.02)
    if not any("identifier" in name for name in table.X) and "background" not in str(
        getattr(fitted, "choice_", "")
    ):
        assert np.mean(fitted.typicality(drawn[:2000]) < 0.2) == pytest.approx(0.2, abs=0.08)


@few
@given(messy_tables(), st.integers(2, 4))
def test_a_fit_ends_no_lower_than_em_from_k_means(table, count):
    simple = Mixture(count, init="kmeans", n_init=1, trainer="em", random_state=table.seed).fit(table.X)
    fitted = Mixture(count, random_state=table.seed).fit(table.X)
    assert fitted.history_[-1][-1] > simple.history_[-1][-1] - 0.01


@few
@given(messy_tables())
def test_the_classifier_is_no_worse_than_a_constant_or_logistic_regression(table):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    ours, logistic = (
        -np.log(
            model.fit(table.X, table.y).predict_proba(table.fresh)[np.arange(len(table.X)), table.fresh_y]
            + 1e-9
        )
        for model in (
            MixtureClassifier(random_state=table.seed),
            make_pipeline(columns, LogisticRegression()),
        )
    )
    for peer in (logistic, np.log(table.y.max() + 1)):
        assert np.mean(ours - peer) < 3 * np.std(ours - peer) / np.sqrt(len(ours)) + 0.02


def families_in(kernel):
    """Each family that a product holds, with its number of columns."""
    for family, columns in kernel.parts:
        yield from families_in(family) if isinstance(family, Product) else [(type(family), len(columns))]


class Watchful(DiagonalGaussian):
    def bind(self, survey, groups):
        Watchful.rows = survey.rows.reduce(lambda batch: batch.X, lambda *both: np.vstack(both))
        return super().bind(survey, groups)


@few
@given(messy_tables(), st.sampled_from(FAMILIES), st.sampled_from([Mixture, MixtureClassifier]))
def test_what_is_named_is_fitted(table, name, estimator):
    options = {"n_init": 1, "max_iter": 3, "tol": 0, "random_state": 0}
    kernel = estimator(3, kernel=name, **options).fit(table.X, table.y).model_.kernel
    found = dict(families_in(Product(parts=[(kernel, table.numeric)])))
    assert found[type(resolve(Kernel, name))] == len(table.numeric)
    numbers = table.X[table.numeric]
    estimator(3, kernel=Watchful(), preprocess=False, **options).fit(numbers, table.y)
    np.testing.assert_array_equal(np.sort(Watchful.rows, axis=0), np.sort(numbers, axis=0))


def numbers_in(path):
    found = []
    with zipfile.ZipFile(path) as archive:
        json.loads(text := archive.read("model.json"), parse_float=lambda word: found.append([float(word)]))
        arrays = (
            np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name != "model.json"
        )
        return np.hstack([*found, *(array.ravel() for array in arrays if array.dtype == float)]), text


@few
@given(
    messy_tables(kinds=[kind for kind in KINDS if kind not in ("rounded", "counts")]),
    estimators,
    st.booleans(),
)
def test_a_saved_model_tells_no_ones_secrets(tmp_path_factory, table, make, is_mapped):
    fitted = make(table.seed).set_params(kernel="transformed" if is_mapped else None).fit(table.X, table.y)
    save(fitted, path := tmp_path_factory.mktemp("law") / "model")
    numbers, text = numbers_in(path)
    assert b"secret" not in text
    sizes = fitted.model_.weights @ fitted.model_.class_prior * len(table.X)
    for name in table.numeric:
        cells = table.X[name].dropna()
        secrets = cells[~cells.duplicated(keep=False) & cells.between(cells.min(), cells.max(), "neither")]
        assert (
            np.isclose(secrets.to_numpy()[:, None], numbers, rtol=1e-13, atol=0).any(axis=1).sum()
            <= (sizes < 2).sum()
        )
