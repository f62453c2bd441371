"""Parquet and xlsx: cells keep their types, and a small file cannot become a huge table."""

import datetime
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from zmixfw.tables.limits import LIMITS
from zmixfw.tables.options import Layout, Roles
from zmixfw.tables.reading import read_table
from zmixfw.tables.training import for_training

X = np.random.default_rng(0).normal(5, 1, 60).round(3).tolist()
Y = ["a"] * 30 + ["b"] * 30


def train(path, drop=(), numeric=(), **layout):
    return for_training(read_table(path, Layout(**layout), ["y"]), Roles("y", drop, numeric))[0]


@pytest.fixture
def parquet(tmp_path):
    def write(cells, **options):
        pq.write_table(pa.table({"x": X, "c": cells, "y": Y}), tmp_path / "t.parquet", **options)
        return tmp_path / "t.parquet"

    return write


@pytest.fixture
def xlsx(tmp_path):
    def write(cells=None, merge=(), replace=(b"", b""), cut=None):
        book = openpyxl.Workbook()
        for row in [("x", "y"), *zip(X, Y, strict=True)]:
            book.active.append(row)
        for address, value in (cells or {}).items():
            book.active[address] = value
        for own in merge:
            book.active.merge_cells(own)
        book.save(tmp_path / "draft.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "draft.xlsx") as old,
            zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new,
        ):
            for name in old.namelist():
                part = old.read(name).replace(b"<v></v>", b"<v />")
                new.writestr(name, part.replace(*replace)[:cut] if name.endswith("sheet1.xml") else part)
        return tmp_path / "t.xlsx"

    return write


def third(cells):
    return {f"C{row}": cell for row, cell in enumerate(["c", *cells], 1)}


PLAIN = {"use_dictionary": False}
PAGES = [{}, PLAIN, {"row_group_size": 7}, {**PLAIN, "column_encoding": {"c": "DELTA_BYTE_ARRAY"}}]


@pytest.mark.parametrize("options", PAGES)
@pytest.mark.parametrize("cells", [["NA", "02139", "01", "1", "null", None] * 10, ["1", "2"] * 30])
def test_parquet_strings_stay_text(parquet, cells, options):
    found = train(parquet(cells, **options)).X["c"]
    assert found.where(found.notna(), None).tolist() == cells


def test_parquet_strings_are_parsed_on_request(parquet):
    path = parquet(list(map(str, X)))
    with pytest.raises(ValueError, match="--drop c or --numeric c"):
        train(path)
    assert train(path, numeric=["c"]).X["c"].tolist() == X


@pytest.mark.parametrize("cells", [X, pa.array(X, pa.float32()), [Decimal(str(own)) for own in X]])
def test_parquet_numbers_ignore_the_decimal_mark(parquet, cells):
    assert train(parquet(cells), decimal=",").X["c"].tolist() == X


def test_other_parquet_types(parquet):
    assert train(parquet([True, False] * 30)).roles["c"] == "categorical"
    assert train(parquet([datetime.date(2020, 1, 1 + i % 2) for i in range(60)])).roles["c"] == "date"
    assert train(parquet([None] * 60)).roles["c"] == "empty"
    assert train(parquet([-999.0, *X[1:]]), missing=["-999"]).X["c"].isna().sum() == 1
    with pytest.raises(ValueError, match="row 1, column 'c': 'inf'"):
        train(parquet([np.inf, *X[1:]]))


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, b"\xff\xfe"])
def test_nested_and_binary_columns_can_be_dropped(parquet, cell):
    with pytest.raises(ValueError, match=r"column 'c'.*--drop"):
        train(parquet([cell] * 60))
    assert train(parquet([cell] * 60), drop=["c"]).X["x"].tolist() == X


@pytest.mark.parametrize(
    "index", [pd.Index([7, 3] * 30), pd.RangeIndex(10, 130, 2), pd.Index(["p", "q"] * 30), pd.Index(X)]
)
def test_a_stored_index_is_left_out_but_can_be_kept(tmp_path, index):
    pd.DataFrame({"x": X, "y": Y}, index.rename("patient")).to_parquet(path := tmp_path / "t")
    assert list(train(path).X) == ["x"]
    table = read_table(path, Layout())
    assert table.texts("patient") == list(map(str, index))
    assert table.find("last", "--label") == "y"


@pytest.mark.parametrize("options", PAGES)
def test_long_text_counts_as_it_unpacks(parquet, monkeypatch, options):
    monkeypatch.setitem(LIMITS, "bytes of unpacked text", 100_000)
    path = parquet(["a" * 5000, "b" * 5000] * 30, compression="zstd", **options)
    with pytest.raises(ValueError, match="column 'c' is too large"):
        train(path)
    with pytest.raises(ValueError, match="column 'c' is too large"):
        read_table(path, Layout()).texts("c")
    assert len(train(path, drop=["c"]).X) == 60


@pytest.mark.parametrize("decimal", [",", None])
def test_only_text_is_parsed_in_a_sheet(xlsx, decimal):
    found = train(xlsx(third(["3,3", 4.641, "NA"] * 20)), decimal=decimal).X
    assert found["x"].tolist() == X
    np.testing.assert_array_equal(found["c"], [3.3, 4.641, np.nan] * 20)


def test_codes_and_dates_in_a_sheet(xlsx):
    assert train(xlsx(third(["01", "1"] * 30))).X["c"].tolist() == ["01", "1"] * 30
    assert train(xlsx(third([datetime.date(2020, 1, 1 + i % 2) for i in range(60)]))).roles["c"] == "date"


@pytest.mark.parametrize("stored", [b"<v />", b"", b"<v>0</v>"])
@pytest.mark.parametrize("cells", [["=A2*2"] * 60, ["=A2*2", *X[1:]]])
def test_formulas_with_no_value(xlsx, cells, stored):
    path = xlsx(third(cells), replace=(b"<v />", stored))
    with pytest.raises(ValueError, match="row 2, column 'c' is a formula with no stored value"):
        train(path)
    assert len(train(path, drop=["c"]).X) == 60


def test_formulas_with_values_or_in_a_total(xlsx):
    assert train(xlsx({"A2": "=1+1.5"}, replace=(b"<v />", b"<v>2.5</v>"))).X["x"].tolist() == [2.5, *X[1:]]
    assert train(xlsx({"A62": "=SUM(A2:A61)", "B62": "Total"})).X["x"].tolist() == X


def test_merged_cells(xlsx):
    assert train(xlsx(merge=["B2:B31", "B32:B61"])).y.tolist() == Y
    assert train(xlsx({"A63": "Source: us"}, merge=["A63:B63"])).X["x"].tolist() == X
    huge = b'</sheetData><mergeCells><mergeCell ref="B32:XFD1048576"/></mergeCells>'
    assert train(xlsx(replace=(b"</sheetData>", huge))).y.tolist() == Y
    with pytest.raises(ValueError, match="B5:C5 merged across columns"):
        train(xlsx(third(X), merge=["B5:C5"]))


@pytest.mark.parametrize("cut", [100, 2000, -5])
def test_a_sheet_that_is_cut_short(xlsx, cut):
    with pytest.raises(ValueError, match="damaged or cut short"):
        train(xlsx(cut=cut))


@pytest.mark.parametrize(
    "cells", [{"XFD1": "note"}, {"XFD9": "note"}, {"F3": "a", "H3": "b", "F9": "c"}, {"Z1048576": "end"}]
)
def test_stray_notes(xlsx, cells):
    found = train(xlsx(cells)).X
    assert found.to_dict("list") == {"x": X}


def test_far_cells_cost_nothing(xlsx, monkeypatch):
    monkeypatch.setitem(LIMITS, "cells", 200)
    assert len(train(xlsx(replace=(b"</row>", b'<c r="XFD1" s="0"/></row>'))).X) == 60
    with pytest.raises(ValueError, match="row 2,000,000,000"):
        train(xlsx(replace=(b'<row r="61"', b'<row r="2000000000"')))


@pytest.mark.parametrize(("unit", "limit"), [("bytes of unpacked text", 10_000), ("XML elements", 300)])
def test_a_sheet_counts_as_it_unpacks(xlsx, monkeypatch, unit, limit):
    monkeypatch.setitem(LIMITS, unit, limit)
    with pytest.raises(ValueError, match=f"too large.*{unit}"):
        train(xlsx(third(["x" * 1000] * 60)))


def test_entities_are_refused(xlsx):
    with pytest.raises(ValueError, match="document type"):
        train(xlsx(replace=(b"<worksheet", b'<!DOCTYPE w [<!ENTITY a "aaaa">]><worksheet')))
