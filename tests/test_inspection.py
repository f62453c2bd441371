"""Summaries, draws, typicality, the imputer and bootstrap intervals."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.helpers import Logistic, groups, mixed_table, public, three_classes, with_gaps
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, MixtureImputer, load, save
from zmixfw.cli.app import run
from zmixfw.diagnostics import bootstrap
from zmixfw.kernels import FullGaussian


def correlated(n_rows, seed):
    X, y = groups([[0, 0, 0], [4, 3, -2], [-3, 5, 1]], n_rows // 3, seed)
    return X @ [[1, 0.6, 0], [0, 1, 0.7], [0, 0, 1]], y


@pytest.mark.parametrize("kernel", ["full", "VEE", "student-t", "factor"])
def test_intervals_cover_removed_cells(kernel):
    fitted = Mixture(3, kernel=kernel, tol=1e-4, random_state=0).fit(with_gaps(correlated(3000, 0)[0], 0.1))
    truth = correlated(3000, 1)[0]
    gaps = np.isnan(holed := with_gaps(truth, 0.3, 1))
    draws = np.array(fitted.draw_missing(holed, n_draws=199))
    low, high = np.quantile(draws, [0.1, 0.9], axis=0, method="weibull")
    assert 0.77 < ((low < truth) & (truth < high))[gaps].mean() < 0.83
    assert (draws[:, ~gaps] == truth[~gaps]).all()


def test_a_label_narrows_the_draws_and_frames_stay_frames():
    table, labels = mixed_table()
    fitted = MixtureClassifier(6, random_state=0).fit(table, labels)
    hidden = table.assign(colour=None, x=np.nan, y=np.nan)
    informed, blind = (pd.concat(fitted.draw_missing(hidden, own, n_draws=5)) for own in (labels, None))
    assert not informed.isna().any(axis=None)
    assert informed["tame"].tolist() == table["tame"].tolist() * 5
    # Cats are red in 80% + 20%/3 of their rows.
    assert (informed["colour"] == "red")[np.tile(labels == "cat", 5)].mean() == pytest.approx(0.87, abs=0.08)
    assert (blind["colour"] == "red")[np.tile(labels == "cat", 5)].mean() < 0.55


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("kernel", ["full", "student-t", "factor"])
def test_typicality_is_uniform_on_fresh_rows(kernel, share):
    fitted = Mixture(3, kernel=kernel, tol=1e-4, random_state=0).fit(correlated(6000, 0)[0])
    rows = with_gaps(correlated(2100, 1)[0], share)
    assert stats.kstest(fitted.typicality(rows[~np.isnan(rows).all(axis=1)]), "uniform").statistic < 0.04


def test_typicality_is_the_tail_of_chi_squared_for_any_gaps():
    X = np.random.default_rng(0).normal(size=(20_000, 14))
    rows = with_gaps(X[:600], 0.4)
    exact = stats.chi2(np.isfinite(rows).sum(axis=1)).sf(np.nansum(rows**2, axis=1))
    fitted = Mixture(kernel="diagonal").fit(X)
    assert abs(fitted.typicality(rows) - exact).mean() < 0.025
    assert (np.diff(fitted.typicality(np.outer([2, 3, 5, 9], np.ones(14)))) < 0).all()


def test_a_new_level_is_atypical():
    table, labels = mixed_table()
    for fitted in (Mixture(3).fit(table), MixtureClassifierCV([MixtureClassifier(3)]).fit(table, labels)):
        assert not fitted.typicality(table.assign(colour="mauve")).any()
        assert fitted.typicality(table.assign(colour=None)).mean() > 0.4
    codes = Mixture(kernel="categorical").fit([[1, 5], [2, 5], [2, 6]])
    assert (codes.typicality([[3, 5], [2, 5], [np.nan, 6]]) > 0).tolist() == [False, True, True]


def bounded(n_sparse, seed):
    rng = np.random.default_rng(seed)
    sparse = rng.lognormal(size=(1500, n_sparse)) * (
        rng.random((1500, n_sparse)) < np.linspace(0.05, 0.7, n_sparse)
    )
    others = (
        rng.poisson(1.5, 1500),
        1 + rng.geometric(0.3, 1500),
        rng.random(1500) < 0.1,
        rng.beta(0.8, 0.8, 1500),
    )
    return np.column_stack([*others, -rng.exponential(size=1500), np.full(1500, 2.5), sparse])


def assert_respects(drawn, X):
    low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
    assert (drawn[:, low >= 0] >= 0).all()
    assert (drawn[:, high <= 0] <= 0).all()
    assert not (drawn[:, ~(X % 1 > 0).any(axis=0)] % 1).any()
    np.testing.assert_allclose((drawn == 0).mean(axis=0), (X == 0).mean(axis=0), atol=0.05)


@pytest.mark.parametrize("n_sparse", [2, 20])
@pytest.mark.parametrize("kernel", ["full", "diagonal", "student-t", "factor", "transformed"])
def test_draws_hold_only_what_the_columns_can(kernel, n_sparse, tmp_path):
    X = bounded(n_sparse, n_sparse)
    save(Mixture(2, kernel=kernel, n_init=1, tol=1e-2, random_state=0).fit(X), tmp_path / "model")
    fitted = load(tmp_path / "model")
    for drawn in (fitted.sample(3000)[0], fitted.draw_missing(np.full(X.shape, np.nan), n_draws=1)[0]):
        assert_respects(drawn, X)
        assert (drawn[:, 1].min(), set(drawn[:, 2]), set(drawn[:, 5])) == (2, {0, 1}, {2.5})
        assert drawn[:, 3].max() <= 1
    assert (np.delete(fitted.impute(with_gaps(X, 0.4)), 4, axis=1) >= 0).all()


@pytest.mark.parametrize(("name", "label"), [("MASS/Pima.te", "type"), ("DAAG/spam7", "yesno")])
def test_draws_for_public_tables(name, label):
    X = public(name)
    y = X.pop(label)
    for fitted in (MixtureClassifier(random_state=0).fit(X, y), Mixture(3, random_state=0).fit(X)):
        assert_respects(fitted.sample(5000)[0].to_numpy(), X.to_numpy(float))


@pytest.mark.parametrize("options", [{"n_kernels": "auto"}, {"kernel": "transformed"}], ids=str)
def test_draws_and_filled_cells_keep_the_mean_of_a_skewed_column(options):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=4000), rng.lognormal(0, 1.2, 4000)])
    fitted, hidden = Mixture(**options, random_state=0).fit(X), X * [1, np.nan]
    for rows in (fitted.sample(20_000)[0], fitted.draw_missing(hidden, n_draws=1)[0], fitted.impute(hidden)):
        assert rows[:, 1].mean() == pytest.approx(X[:, 1].mean(), rel=0.1)
    assert np.median(fitted.sample(20_000)[0][:, 1]) == pytest.approx(1, rel=0.1)
    assert fitted.typicality([[0, -1.0]]) < 1e-3


def test_draws_keep_to_steps_and_percentages():
    rng = np.random.default_rng(0)
    tens, tenths, signs = (
        10 * rng.integers(4, size=900),
        rng.normal(0, 2, 900).round(1),
        rng.choice([-1, 1], 900),
    )
    drawn = Mixture().fit(np.column_stack([tens, tenths, signs, 100 * rng.beta(5, 0.7, 900)])).sample(3000)[0]
    assert (set(drawn[:, 0]), set(drawn[:, 2])) == ({0, 10, 20, 30}, {-1, 1})
    assert (drawn[:, 1] == drawn[:, 1].round(1)).all()
    assert drawn[:, 3].max() <= 100


@pytest.mark.parametrize(("unit", "dtype"), [(1e-6, float), (1e-100, float), (1e100, float), (1, np.float32)])
def test_draws_do_not_depend_on_units_or_precision(unit, dtype):
    X = np.random.default_rng(0).normal(20, 3, (900, 2))
    X[:, 1] = X[:, 1].round(1)
    drawn = Mixture().fit((X * unit).astype(dtype)).sample(3000)[0] / unit
    np.testing.assert_allclose(drawn.std(axis=0), 3, rtol=0.08)
    np.testing.assert_allclose(drawn[:, 1], drawn[:, 1].round(1), atol=1e-5)


def test_a_skewed_column_that_its_row_settles_keeps_its_interval():
    rng = np.random.default_rng(0)
    X = np.column_stack([x := rng.exponential(1, 2000), 2 * x + 5 + 0.05 * rng.normal(size=2000)])
    fitted = Mixture(random_state=0).fit(X)
    draws = np.array(fitted.draw_missing(X * [np.nan, 1], n_draws=99))[:, :, 0]
    low, high = np.quantile(draws, [0.1, 0.9], axis=0, method="weibull")
    assert 0.75 < np.mean((low < x) & (x < high)) < 0.85
    assert fitted.typicality([[1, 7.5]]) < 0.001  # ten deviations off the line


def test_a_tight_class_stays_as_it_is_beside_a_skewed_one():
    rng, y = np.random.default_rng(0), np.arange(3000) % 3 == 0
    X = np.column_stack(
        [np.where(y, rng.normal(3, 0.2, 3000), rng.exponential(2, 3000)), rng.normal(size=3000)]
    )
    drawn = MixtureClassifier(2, constraint="separate").fit(X, y).sample(4000, label=True)[0][:, 0]
    np.testing.assert_allclose(
        np.quantile(drawn, [0.05, 0.95]), stats.norm(3, 0.2).ppf([0.05, 0.95]), atol=0.04
    )


def test_a_price_is_not_overwritten_and_an_identifier_is_no_outlier():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"r{i}" for i in range(400)], "x": rng.normal(size=400)})
    table["price"] = np.where(rng.random(400) < 0.2, 99.99, rng.uniform(5, 30, 400))
    fitted = Mixture("auto", random_state=0).fit(table[:300])
    assert fitted.impute(table).equals(table)
    assert np.median(fitted.typicality(table[300:].assign(id="r0"))) > 0.2
    assert np.median(fitted.typicality(table[300:])) > 0.2


def test_a_declared_sentinel_is_filled():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=600), "age": rng.normal(45, 5, 600).round().astype(int)})
    table.loc[::30, "age"] = -9999
    fitted = Mixture(missing_values=-9999).fit(table)
    for filled in (fitted.impute(table), fitted.draw_missing(table)[0]):
        assert filled["age"].between(20, 70).all()
        assert (filled == table).drop(table.index[::30]).all(axis=None)


def test_intervals_are_printed_by_name():
    table = mixed_table()[0]
    printed = str(bootstrap(Mixture(2).fit(table), table, n_resamples=5))
    assert "means[1, y]" in printed
    assert "probabilities[0, colour=red]" in printed


def test_the_command_line_finds_a_new_level_atypical(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (table := mixed_table()[0]).to_csv("old.csv", index=False)
    table[:2].assign(colour=["red", "mauve"]).to_csv("new.csv", index=False)
    assert run(["fit", "old.csv", "--kernels", "2", "--out", "model"]) == 0
    capsys.readouterr()
    assert run(["predict", "model", "new.csv", "--typicality", "--json"]) == 0
    assert [own > 0 for own in json.loads(capsys.readouterr().out)["typicality"]] == [True, False]


def test_many_kernels_are_summed_up_by_class():
    X, y = three_classes(900)
    summary = MixtureClassifier(45, constraint="separate", n_init=1, tol=0.1).fit(X, y).summary()
    header, first, *_ = next(block for block in summary.blocks if not isinstance(block, str))
    assert (header[0], first[0]) == ("class", "0")
    assert float(first[3].split()[0]) == pytest.approx(X[y == 0, int(first[2])].mean(), abs=0.1)


def test_a_stream_drops_a_limit_that_later_rows_break():
    X = np.random.default_rng(0).normal(size=(12_000, 1))
    stream = Mixture().partial_fit(abs(X[:5000]).round()).partial_fit(0.3 * X[5000:])
    assert (stream.sample(500)[0] < 0).any()
    assert (stream.sample(500)[0] % 1).any()


@parametrize_with_checks([MixtureImputer(Mixture(2, n_init=1, tol=1e-2), random_state=0)])
def test_the_imputer_follows_scikit_learn(estimator, check):
    check(estimator)


def test_the_imputer_nears_the_best_possible_error_and_saves(tmp_path):
    truth = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 1500)
    holed = pd.DataFrame(truth, columns=["a", "b"]).assign(b=lambda own: own["b"].where(own.index % 3 > 0))
    save(MixtureImputer(random_state=0).fit(holed), tmp_path / "model")
    filled = load(tmp_path / "model").transform(holed)
    assert (filled["b"] - truth[:, 1])[::3].std() == pytest.approx(np.sqrt(1 - 0.81), rel=0.08)


def test_bootstrap_intervals_cover_near_their_level():
    covered = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 2)) + 4 * (rng.random((400, 1)) < 0.3)
        found = bootstrap(Mixture(2, kernel="diagonal", n_init=1).fit(X), X, n_resamples=39, level=0.8)
        for name, truth in {"weights": [[0.7], [0.3]], "means": [[0], [4]], "variances": 1}.items():
            covered += [*((found.low[name] < truth) & (truth < found.high[name])).ravel()]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.08)


def test_bootstrap_gives_the_standard_error_of_a_mean():
    X, y = three_classes(900, 1)
    fitted = MixtureClassifier(3, kernel=FullGaussian(prior_strength=0), constraint="separate").fit(X, y)
    found = bootstrap(fitted, X, y, np.full(900, 2), n_resamples=400, random_state=0)
    errors = [stats.sem(X[y == k, 0]) / np.sqrt(2) for k in range(3)]
    np.testing.assert_allclose(found.draws["means"].std(axis=0).ravel(), errors, rtol=0.12)
    assert "means[2, 0]" in str(found)


@pytest.mark.parametrize("kernel", ["full", "transformed", Logistic()], ids=str)
def test_a_summary_is_in_the_users_units_with_the_telling_column_first(kernel):
    rng, y = np.random.default_rng(0), np.arange(600) % 3 == 0
    table = pd.DataFrame({"noise": rng.normal(size=600), "pay": rng.normal(np.where(y, 130, 100), 10)})
    table["town"] = np.where(rng.random(600) < np.where(y, 0.9, 0.2), "Oslo", "Bern")
    summary = MixtureClassifier(2, kernel=kernel, constraint="separate").fit(table, y).summary(table)
    own = pd.DataFrame(summary.profile).query("kernel == 1")
    assert own["column"].tolist() == ["pay", "town", "noise"]
    assert own["value"].iloc[0] == pytest.approx(table["pay"][y].mean(), rel=0.03)
    assert own["level"].iloc[1] == "Oslo"
    assert own["value"].iloc[1] == pytest.approx((table["town"][y] == "Oslo").mean(), abs=0.03)
    assert "33.3%  True 100%" in summary


def test_names_stay_text_in_a_summary():
    X, y = three_classes()
    table = pd.DataFrame(X, columns=["<script>", "a\x1b[2Jb", "line\nbreak"])
    summary = MixtureClassifier(3).fit(table, np.array(["<b>", "x", "y"])[y]).summary()
    assert "\x1b" not in summary
    assert "line\\nbreak" in repr(copy.deepcopy(summary))
    html = summary._repr_html_()
    assert ("&lt;script&gt;" in html, "<script>" in html, "<b>" in html) == (True, False, False)


def test_the_command_line_shows_the_summary_and_writes_typicality(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = load_iris(as_frame=True).data
    table.to_csv("iris.csv", index=False)
    table.iloc[:2].mul([1, 2], axis=0).to_csv("new.csv", index=False)
    assert run(["fit", "iris.csv", "--kernels", "3", "--out", "model"]) == 0
    capsys.readouterr()
    assert run(["show", "model", "iris.csv", "--plot", "model.png"]) == 0
    assert capsys.readouterr().out == load("model").summary() + "\n"
    assert run(["predict", "model", "new.csv", "--typicality", "--json"]) == 0
    usual, odd = json.loads(capsys.readouterr().out)["typicality"]
    assert odd < 0.001 < 0.5 < usual
