"""Inputs that once went wrong in silence, or raised another library's error."""

import io
import json

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.utils import estimator_checks, get_tags

from tests.helpers import blobs, mixed_table, with_gaps
from zmixfw import Mixture, MixtureClassifier, MixtureImputer, load
from zmixfw.cli.app import run
from zmixfw.plots import plot_kernels


def call(capsys, *words):
    status = run([str(word) for word in words])
    return status, *capsys.readouterr()


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_a_formulas_error_is_a_missing_cell(suffix, tmp_path, capsys):
    X, y = blobs()
    rows = [["u", "v", "kind"], *([*cells, "pq"[label]] for cells, label in zip(X.tolist(), y, strict=True))]
    rows[3][2], rows[4][2], rows[5][0] = "#REF!", "#N/A", "#DIV/0!"
    if suffix == "xlsx":
        rows[6][2], book = "p_x000D_", openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / "rows.xlsx")
    else:
        (tmp_path / "rows.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    words = "fit", tmp_path / f"rows.{suffix}", "--label", "kind", "--kernels", 2, "--out", tmp_path / "model"
    status, _, report = call(capsys, *words)
    assert (status, load(tmp_path / "model").classes_.tolist()) == (0, ["p", "q"])
    assert "Using 398 rows, with 1 missing" in report
    assert "In 'kind', 2 cells hold errors" in report


def test_dask_rows_and_labels_in_different_orders_are_refused():
    X, y = blobs()
    table = pd.DataFrame(X, columns=["u", "v"]).assign(y=y).sample(frac=1, random_state=0)
    features, labels, fitted = table[["u", "v"]], table["y"], MixtureClassifier(2, n_init=1)

    def lazy(values, sort):
        return dd.from_pandas(values, 2, sort=sort)

    for pair in [
        (lazy(features, True), labels.to_numpy()),
        (lazy(features, False), lazy(labels, True)),
        (lazy(features, True) * 2, lazy(labels, False)),
    ]:
        with pytest.raises(ValueError, match="same order"):
            fitted.fit(*pair)
    for pair in [
        (lazy(features, False), labels.to_numpy()),
        (lazy(features, True), lazy(labels, True)),
        (lazy(features, True), labels.sort_index()),
    ]:
        assert fitted.fit(*pair).score(features, labels) > 0.99


def test_a_marker_that_a_meta_estimator_recodes_is_reported(recwarn):
    X, y = blobs()
    y[::2], classifier = -1, MixtureClassifier(3, unlabeled=-1)
    classifier.fit(X, y)
    assert not recwarn
    with pytest.warns(UserWarning, match="No row has the label -1"):
        VotingClassifier([("only", classifier)]).fit(X, y)


def test_a_polars_column_has_only_its_own_levels():
    other = pl.Series([f"level {i}" for i in range(500)], dtype=pl.Categorical)
    table = pl.DataFrame(
        {"x": blobs()[0][:, 0], "side": pl.Series(["p", "q", "q", None] * 100, dtype=pl.Categorical)}
    )
    fitted = Mixture(2, random_state=0).partial_fit(table).partial_fit(table)
    assert list(fitted.columns_.levels[1]) == ["p", "q"]
    assert set(fitted.sample(200)[0]["side"]) == set(fitted.impute(table)["side"]) == {"p", "q"}
    assert len(other) == 500


def arrow_dictionaries(table):
    arrow = pa.Table.from_pandas(table)
    return arrow.set_column(1, "colour", arrow["colour"].dictionary_encode()).to_pandas(
        types_mapper=pd.ArrowDtype
    )


def string_views(table):
    arrow = pa.Table.from_pandas(table)
    return arrow.set_column(1, "colour", pa.array(arrow["colour"].to_pylist(), pa.string_view()))


@pytest.mark.parametrize(
    "form", [arrow_dictionaries, string_views, lambda table: table.set_axis([0, "colour", 2, "tame"], axis=1)]
)
def test_frames_in_unusual_forms_are_fitted_and_filled(form):
    table, weights = mixed_table()[0], np.arange(300) % 3
    expected = Mixture(2, random_state=0).fit(table, sample_weight=weights).impute(table)
    filled = Mixture(2, random_state=0).fit(form(table), sample_weight=weights).impute(form(table))
    assert type(filled) is type(form(table))
    assert (
        np.array(filled["colour"].to_pylist() if isinstance(filled, pa.Table) else filled["colour"]).tolist()
        == expected["colour"].tolist()
    )


def test_an_empty_dask_partition_is_filled():
    table = mixed_table()[0]
    fitted, lazy = Mixture(2, random_state=0).fit(table), dd.from_pandas(table, 3)
    later = lazy.map_partitions(lambda part: part[part.index >= 100])
    for rows, kept in ((lazy, slice(None)), (later, slice(100, None))):
        np.testing.assert_allclose(
            rows.map_partitions(fitted.impute, meta=rows._meta).compute()["x"],
            fitted.impute(table)["x"][kept],
        )
    numbers = later[["x", "y"]]
    assert not np.isnan(Mixture(2).fit(numbers).impute(numbers).compute()).any()


@pytest.mark.parametrize("as_frame", [False, True])
def test_an_empty_column_is_dropped_or_kept_as_scikit_learn_does(as_frame):
    X = with_gaps(blobs()[0], 0.1)
    holed = np.insert(X, 1, np.nan, axis=1)
    holed, imputer = (
        pd.DataFrame(holed, columns=[*"abc"]) if as_frame else holed,
        MixtureImputer(Mixture(2), random_state=0),
    )
    expected = imputer.fit_transform(X)
    with pytest.warns(UserWarning, match=r"no value in fit: \[1\]"):
        np.testing.assert_allclose(imputer.fit_transform(holed), expected, atol=0.01)
    assert list(imputer.get_feature_names_out()) == (["a", "c"] if as_frame else ["x0", "x2"])
    kept = imputer.set_params(keep_empty_features=True).fit_transform(holed)
    np.testing.assert_allclose(kept, np.insert(expected, 1, 0, axis=1), atol=0.01)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_the_imputers_output_checks(check):
    getattr(estimator_checks, check)("MixtureImputer", MixtureImputer(Mixture(1)))


def test_a_list_of_kernels_allows_gaps():
    assert get_tags(Mixture(kernel=["VVV", "EEE"])).input_tags.allow_nan


@pytest.mark.parametrize("decimals", [0, 2])
def test_a_measurement_is_refused_as_a_label(decimals, tmp_path, capsys):
    rng = np.random.default_rng(0)
    wages = rng.lognormal(4.5, 0.6, 3000).round()
    pd.DataFrame({"x": rng.normal(size=3000), "wage": (wages / 10**decimals)}).to_csv(
        tmp_path / "t.csv", index=False
    )
    words = "fit", tmp_path / "t.csv", "--label", "wage", "--out", tmp_path / "model"
    status, _, message = call(capsys, *words)
    assert (status, "look like measurements" in message) == (1, True)
    assert call(capsys, *words, "--categorical", "wage", "--kernels", 1, "--constraint", "shared")[0] == 0


def test_evaluate_gives_the_base_rate_log_loss_and_auc(tmp_path, capsys):
    rng = np.random.default_rng(0)
    y = np.arange(2000) < 60
    pd.DataFrame({"x": rng.normal(2 * y), "y": y}).to_csv(tmp_path / "t.csv", index=False)
    words = "evaluate", tmp_path / "t.csv", "--label", "y", "--kernels", 2, "--constraint", "separate"
    result = json.loads(call(capsys, *words, "--json")[1])
    assert result["base_error"] == pytest.approx(0.03)
    assert result["base_log_loss"] == pytest.approx(log_loss(y, np.full(2000, 0.03)))
    assert result["auc"] == pytest.approx(0.921, abs=0.04)  # Φ(2 / √2)
    assert result["log_loss"] < 0.7 * result["base_log_loss"]
    assert "base rates" in call(capsys, *words)[1]


def test_impute_fills_the_gaps_and_copies_the_rest(tmp_path, capsys):
    table = mixed_table(90)[0].round(2)
    table.insert(0, "id", [f"00{i}" for i in range(90)])
    table.to_csv(tmp_path / "t.csv", index=False, na_rep="NA")
    given = pd.read_csv(tmp_path / "t.csv", dtype=str)
    filled = pd.read_csv(io.StringIO(call(capsys, "impute", tmp_path / "t.csv")[1]), dtype=str)
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given)
    assert set(filled["colour"]) == {"red", "green", "blue"}
    assert np.isfinite(filled["x"].astype(float)).all()


def test_show_colours_rows_by_their_true_classes(tmp_path, capsys, monkeypatch):
    X, y = blobs(gap=1)
    table = pd.DataFrame(X, columns=["u", "v"]).assign(kind=np.array(["p", "q"])[y])
    table.to_csv(tmp_path / "t.csv", index=False)
    table.drop(columns="kind").to_csv(tmp_path / "new.csv", index=False)
    call(capsys, "fit", tmp_path / "t.csv", "--label", "kind", "--kernels", 2, "--out", tmp_path / "model")
    given = []
    monkeypatch.setattr("zmixfw.plots.kernels._scatter", lambda ax, estimator, rows, y, *_: given.append(y))
    for name in ("t.csv", "new.csv"):
        call(capsys, "show", tmp_path / "model", tmp_path / name, "--plot", tmp_path / "picture.png")
    assert given[0].tolist() == table["kind"].tolist()
    assert given[-1] is None


@pytest.mark.parametrize("step", [1, 0.5])
def test_nine_clusters_on_rounded_columns_do_not_hide_each_other(step):
    rng = np.random.default_rng(0)
    centres = np.array([[a, b, c] for a in (0, 5) for b in (0, 5) for c in (0, 5)] + [[0, 0, 10]])
    X = step * rng.normal(np.repeat(centres, 60, axis=0), 0.7).round()
    fitted = Mixture(kernel="diagonal", init=np.repeat(np.arange(9), 60)).fit(X)
    ax = plot_kernels(fitted, X, columns=[0, 1], ax=Figure().subplots())
    points = ax.collections[0].get_offsets().data
    assert len(np.unique(points, axis=0)) == len(X)
    assert sorted(map(tuple, (points / step).round())) == sorted(map(tuple, X[:, :2] / step))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 9


def test_options_that_would_undo_a_command(tmp_path, capsys):
    X, y = blobs()[:2]
    pd.DataFrame(X, columns=["a", "b"]).assign(c=np.nan, k=y).to_csv(path := tmp_path / "t.csv", index=False)
    assert run(["evaluate", str(path), "--label", "k", "--compare", "--set", "constraint=shared"])
    assert "--compare sets the constraint" in capsys.readouterr().err
    assert run(["impute", str(path), "--numeric", "c", "--drop", "k"]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["c"].isna().all()
