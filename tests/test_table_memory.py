"""The next table is read as the model's was, or a message says why it cannot be."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from zmixfw import load
from zmixfw.cli.app import run
from zmixfw.data.columns import Columns, count_levels
from zmixfw.data.frames import as_frame
from zmixfw.tables.memory import Memory
from zmixfw.tables.options import Layout, Roles
from zmixfw.tables.prediction import for_prediction
from zmixfw.tables.reading import read_table
from zmixfw.tables.training import for_training

SAVED = Path(__file__).parent / "saved" / "1"


@pytest.fixture
def fit(tmp_path):
    def write(content):
        path = tmp_path / "table"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def fit(content, categorical=(), released=False, **layout):
        table = read_table(write(content), Layout(**layout), ["y"])
        features, memory = for_training(table, Roles("last", categorical=categorical))
        plain = memory.to_plain()
        assert json.loads(json.dumps(plain, allow_nan=False)) == plain
        memory = Memory.from_plain({key: plain[key] for key in ("roles", "missing")} if released else plain)
        columns = Columns.of(
            frame := as_frame(features.X),
            {c: rows + rows for c, rows in count_levels(frame, None, {}).items()},
        )

        def predict(content, **layout):
            table = read_table(write(content), Layout(**layout), columns.names, memory)
            return for_prediction(table, columns, memory)

        return predict

    return fit


def first(features):
    return [None if pd.isna(cell) else cell for cell in features.X.iloc[:, 0]]


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet


def xlsx(**sheets):
    def write(path):
        with open(path, "wb") as stream, pd.ExcelWriter(stream) as book:
            for name, columns in sheets.items():
                pd.DataFrame(columns).to_excel(book, sheet_name=name, index=False)

    return write


THOUSANDS = "x\ty\n" + "2.037\ta\n4.960\tb\n" * 5
COMMAS = "x;y\n" + "2,5;a\n4,25;b\n" * 5
POINTS = "x,y\n" + "2.5,a\n4.25,b\n" * 5


@pytest.mark.parametrize(
    ("trained", "decimal", "new", "expected"),
    [
        (THOUSANDS, ",", "x\ty\n2.037\ta\n", [2037]),
        (THOUSANDS, ",", "x\n2.037\n", [2037]),
        (THOUSANDS, ",", "x,y\n2037.5,a\n", [2037.5]),
        (THOUSANDS, ",", parquet(x=[2.037]), [2.037]),
        (THOUSANDS, ",", xlsx(s={"x": [2.037, 1]}), [2.037, 1]),
        (THOUSANDS, ",", "x,y\n2.037,a\n", None),
        (THOUSANDS, ",", "x\ty\n2.037\ta\n0.5\ta\n", None),
        (THOUSANDS, ",", parquet(x=["2.037"]), None),
        (COMMAS, None, "x;y\n1,234;a\n", [1.234]),
        (COMMAS, None, "1,5\n2,5\n", [1.5, 2.5]),
        (COMMAS, None, "x,y\n1.234,a\n0.5,a\n", [1.234, 0.5]),
        (COMMAS, None, "x;y\n1.234;a\n", None),
        (POINTS, None, "x\ty\n1.234\ta\n", [1.234]),
        (POINTS, None, "x;y\n1,234;a\n0,5;a\n", [1.234, 0.5]),
        (POINTS, None, "x;y\n1.234;a\n", None),
        (POINTS, None, 'x,y\n"1,234",a\n', None),
        (POINTS, ".", 'x,y\n"1,234",a\n', [1234]),
        (POINTS, ".", "x;y\n1,234;a\n", None),
    ],
)
def test_the_decimal_mark(fit, trained, decimal, new, expected):
    predict = fit(trained, decimal=decimal)
    if expected is None:
        with pytest.raises(ValueError, match=r"column 'x'.*--decimal"):
            predict(new)
    else:
        assert first(predict(new)) == expected


def test_an_option_wins(fit):
    assert first(fit(THOUSANDS, decimal=",")(THOUSANDS, decimal="."))[:2] == [2.037, 4.96]


def test_another_mark_is_reported(fit):
    assert "decimal mark is ','" in fit(POINTS)(COMMAS).notes[0]


@pytest.mark.parametrize("new", ["x\n-999\n1\n", "x\n-999.0\n1\n", "x\ngone\n1\n", parquet(x=[-999.0, 1])])
def test_missing_words(fit, new):
    assert first(fit(POINTS, missing=["-999", "gone"])(new)) == [None, 1]


def test_a_total_gets_a_prediction_and_a_note(fit):
    found = fit(POINTS)(POINTS + "33.75,Total\n")
    assert len(found.X) == 11
    assert "row 12" in found.notes[0]


def test_the_encoding(fit):
    text = "x,y\n" + "été,a\nhiver,b\n" * 5
    predict = fit(text.encode("cp1252"), encoding="cp1252", header=True)
    assert first(predict(text.encode("cp1252")))[0] == "été"
    assert first(predict(text.encode("utf-8-sig")))[0] == "été"
    with pytest.raises(ValueError, match="--encoding"):
        predict(text)
    assert first(predict(text, encoding="utf-8"))[0] == "été"


def test_the_delimiter_and_the_header(fit):
    text = "0:1:2\n" + "2.5:1.5:7\n4.5:3.5:8\n" * 5
    predict = fit(text, delimiter=":", header=True)
    assert first(predict(text)) == first(predict(text.replace(":", ","))) == [2.5, 4.5] * 5


def test_skipped_rows(fit):
    predict = fit("1,2\n" + POINTS, skip_rows=1)
    assert first(predict("1,2\n" + POINTS)) == first(predict(POINTS)) == [2.5, 4.25] * 5
    with pytest.raises(ValueError, match="--skip-rows"):
        predict("1,2\n2.5,a\n")
    assert first(predict("1,2\n2.5,a\n", skip_rows=0)) == [1, 2.5]


def test_the_sheet(fit):
    book = xlsx(old={"x": [9.5]}, new={"x": [2.5, 4.5] * 5, "y": ["a", "b"] * 5})
    predict = fit(book, sheet="new")
    assert first(predict(book))[:2] == [2.5, 4.5]
    assert first(predict(book, sheet="old")) == first(predict(xlsx(other={"x": [9.5]}))) == [9.5]


def test_levels_across_formats(fit):
    predict = fit(parquet(x=["NA", "01", "1"] * 4, y=["a", "b"] * 6))
    assert first(predict(parquet(x=["1", "NA", "01", None]))) == ["1", "NA", "01", None]
    assert first(predict("x,y\n1,a\nNA,a\n01,a\n,a\n")) == ["1", "NA", "01", None]
    predict = fit(parquet(x=[1.0, 2.5] * 5, y=["a", "b"] * 5), categorical=["x"])
    assert first(predict("x;y\n1,0;a\n2,5;a\n")) == ["1", "2.5"]


@pytest.mark.parametrize(
    ("write", "levels"),
    [(parquet, ["true", "1"]), (lambda **columns: xlsx(s=columns), ["True", "1"])],
)
def test_released_models_hold_typed_cells_as_text(tmp_path, write, levels):
    write(tame=[True, True], grade=[1.0, 1.0], x=[-999, 2.5])(tmp_path / "t")
    columns = Columns(["tame", "grade", "x"], {0: [levels[0]], 1: [levels[1]]}, from_frame=True)
    memory = Memory.from_plain({"roles": {}, "missing": ["-999"]})
    found = for_prediction(read_table(tmp_path / "t", Layout(), columns.names, memory), columns, memory).X
    np.testing.assert_array_equal(columns.encode(found), [[0, 0, np.nan], [0, 0, 2.5]])


def test_released_models_read_text_as_they_did(fit):
    predict = fit(POINTS, missing=["0"], released=True)
    assert first(predict("x\ty\n0\ta\n0.000\ta\n")) == [None, 0]
    assert first(predict("x\ty\n365\ta\n1.393\ta\n")) == [365, 1.393]


def test_a_released_model_predicts_as_it_did(capsys):
    assert run(["predict", str(SAVED / "cli.zmix"), str(SAVED / "rows.csv"), "--proba", "--json"]) == 0
    expected = json.loads((SAVED / "outputs.json").read_text())["cli"]["predict_proba"]
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["probabilities"][:8], expected, atol=1e-9)


def test_the_memory_is_saved_with_the_model(tmp_path, capsys):
    prices = np.tile([2000, 5000], 20) + np.random.default_rng(0).integers(400, size=40)
    rows = (f"{price / 1000:.3f}\t{'ab'[at % 2]}\n" for at, price in enumerate(prices))
    (table := tmp_path / "t.tsv").write_text("price\tkind\n" + "".join(rows))
    model = str(tmp_path / "m")
    assert (
        run(["fit", str(table), "--label", "kind", "--decimal", ",", "--kernels", "2", "--out", model]) == 0
    )
    assert load(model).fitted_.schema.table["decimal"] == ","
    capsys.readouterr()
    assert run(["predict", model, str(table)]) == 0
    assert capsys.readouterr().out.split()[1:] == ["a", "b"] * 20
