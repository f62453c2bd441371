"""Any data frame gives the model that pandas gives, and comes back as its own kind."""

import decimal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.helpers import assert_same_model, mixed_table, three_classes
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, load, save

TABLE, LABELS = mixed_table(150)
TABLE["count"] = pd.array(np.where(np.arange(150) % 13, np.arange(150) % 9, None), "Int64")
X, y = three_classes()
QUICK = {"n_kernels": 3, "n_init": 1, "random_state": 0}


def arrow(table):
    return pa.Table.from_pandas(table, preserve_index=False)


KINDS = {
    "polars": pl.from_pandas,
    "polars categorical": lambda table: pl.from_pandas(table).cast({"colour": pl.Categorical}),
    "polars enum": lambda table: pl.from_pandas(table).cast(
        {"colour": pl.Enum(["red", "grey", "green", "blue"])}
    ),
    "polars nan": lambda table: pl.from_pandas(table, nan_to_null=False).with_columns(
        pl.col("x").fill_null(np.nan)
    ),
    "arrow": arrow,
    "arrow dictionary": lambda table: arrow(table.astype({"colour": "category"})),
    "arrow chunks": lambda table: pa.concat_tables([arrow(table[:70]), arrow(table[70:])]),
    "pandas on arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "pandas sparse": lambda table: table.astype(
        {"x": pd.SparseDtype(float, 0), "tame": pd.SparseDtype(bool)}
    ),
    "pandas objects": lambda table: table.astype(object).set_axis(np.arange(150) % 7),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_gives_the_model_of_pandas(kind, tmp_path):
    frame, expected = KINDS[kind](TABLE), MixtureClassifier(**QUICK).fit(TABLE, LABELS)
    save(MixtureClassifier(**QUICK).fit(frame, LABELS), tmp_path / "model")
    found = load(tmp_path / "model")
    assert_same_model(found.model_, expected.model_, 0)
    assert found.feature_names_in_.tolist() == list(TABLE)
    for fitted in (found, expected):
        np.testing.assert_array_equal(fitted.predict_proba(frame), expected.predict_proba(TABLE))
        with pytest.raises(ValueError, match="order"):
            fitted.predict(nw.from_native(frame).select(list(TABLE)[::-1]).to_native())

    filled, drawn = found.impute(frame, LABELS), found.sample(20)[0]
    assert type(filled) is type(drawn) is type(frame)
    assert nw.from_native(filled).to_dict(as_series=False) == expected.impute(TABLE, LABELS).to_dict("list")
    assert nw.from_native(filled)["colour"].dtype == nw.from_native(frame)["colour"].dtype
    assert nw.from_native(drawn).to_dict(as_series=False) == expected.sample(20)[0].to_dict("list")


@pytest.mark.parametrize("convert", [pl.from_pandas, arrow, lambda table: arrow(table).to_batches()[0]])
def test_numeric_frames_are_matched_by_name(convert):
    table = pd.DataFrame(np.tile(X, (20, 1)), columns=list("abc"))
    for estimator in (Mixture(2, n_init=1), MixtureClassifier(**QUICK)):
        fitted = estimator.fit(convert(table), np.tile(y, 20), sample_weight=pl.Series(np.arange(6000) % 3))
        np.testing.assert_array_equal(fitted.predict(convert(table)), fitted.predict(table))
        with pytest.raises(ValueError, match="order"):
            fitted.predict(convert(table[["c", "b", "a"]]))


def test_the_tuned_classifier_takes_any_frame():
    found, expected = (
        MixtureClassifierCV(cv=2, random_state=0).fit(own, LABELS) for own in (arrow(TABLE), TABLE)
    )
    np.testing.assert_array_equal(found.predict_proba(pl.from_pandas(TABLE)), expected.predict_proba(TABLE))


def test_impute_leaves_its_input_and_the_index_alone():
    table = TABLE.set_axis(np.arange(150)[::-1] % 40)
    before = table.copy()
    filled = Mixture(**QUICK).fit(table).impute(table)
    pd.testing.assert_frame_equal(table, before)
    assert filled.index.equals(table.index)
    np.testing.assert_array_equal(filled["x"][table["x"].notna().to_numpy()], table["x"].dropna())


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_decimals_are_numbers(library):
    frame = library({"price": [decimal.Decimal("1.25"), None, decimal.Decimal("2.75")]})
    assert Mixture().fit(frame).model_.params["means"].item() == pytest.approx(2)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.LazyFrame({"a": [1.0, 2.0]}), "collect"),
        (pl.DataFrame({"a": [1.0, 2.0], "odd": [[1], [2]]}), "'odd' holds list"),
        (pa.table({"a": [1.0, 2.0], "odd": [b"x", b"y"]}), "'odd' holds binary"),
        (pd.DataFrame({"odd": ["a"] * 300 + [1.5]}), "'odd' holds float and str"),
        (pd.DataFrame([[1.0, 2.0]], columns=["odd", "odd"]), "odd"),
    ],
)
def test_a_frame_that_cannot_be_read_says_why(frame, message):
    with pytest.raises(ValueError, match=message):
        Mixture().fit(frame)


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.masked_array(y, np.arange(300) % 10 == 0),
        np.ma.masked_array(np.array(["a", "b", "c"])[y], np.arange(300) % 10 == 0),
        pl.Series([None if i % 10 == 0 else int(k) for i, k in enumerate(y)]),
        pa.chunked_array([[None if i % 10 == 0 else "abc"[k] for i, k in enumerate(y)]]),
    ],
    ids=type,
)
def test_a_masked_label_is_no_class(labels):
    with pytest.raises(ValueError, match="unlabeled="):
        MixtureClassifier().fit(X, labels)
    fitted = MixtureClassifier(unlabeled=np.nan, **QUICK).fit(X, labels)
    assert fitted.classes_.tolist() in ([0, 1, 2], ["a", "b", "c"])
    assert fitted.classes_.dtype.kind != "f"


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "b", "c"], np.dtypes.StringDType())[y],
        pd.cut(y, 3),
        pd.Series(pd.cut(y, [-1, 0, 1, 2])),
        pl.Series(np.array(["a", "b", "c"])[y]).cast(pl.Categorical),
        pa.array(np.array(["a", "b", "c"])[y]).dictionary_encode(),
    ],
    ids=type,
)
def test_labels_of_any_type_fit_and_save(labels, tmp_path):
    expected = MixtureClassifier(**QUICK).fit(X, y)
    save(MixtureClassifier(**QUICK).fit(X, labels), tmp_path / "model")
    found = load(tmp_path / "model")
    assert found.score(X, labels) == np.mean(found.predict(X) == np.asarray(labels)) == expected.score(X, y)
