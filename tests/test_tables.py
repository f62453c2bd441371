"""Tables as people save them give the clean result, or a message that names the cause."""

import csv

import numpy as np
import pandas as pd
import pytest

from zmixfw.data.columns import Columns
from zmixfw.tables.limits import LIMITS
from zmixfw.tables.memory import Memory
from zmixfw.tables.options import Layout, Roles
from zmixfw.tables.prediction import for_prediction
from zmixfw.tables.reading import read_table
from zmixfw.tables.training import for_training

rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "width": rng.normal(5, 1, 40).round(2),
        "mass": rng.integers(10, 30, 40).astype(float),
        "côté": rng.choice(["left", "right"], 40),
        "kind": np.repeat(["a", "b"], 20),
    }
)
CLEAN.loc[3, "mass"] = np.nan
CSV = CLEAN.to_csv(index=False)
BODY = CLEAN.to_csv(index=False, header=False)


@pytest.fixture
def read(tmp_path):
    def read(content, label="kind", roles=None, **layout):
        path = tmp_path / "table"
        content(path) if callable(content) else path.write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return for_training(read_table(path, Layout(**layout), [label]), Roles(label, **roles or {}))[0]

    return read


def assert_clean(features):
    pd.testing.assert_frame_equal(
        features.X.reset_index(drop=True).set_axis(CLEAN.columns[:3], axis=1),
        CLEAN.iloc[:, :3],
        check_dtype=False,
    )
    assert features.y.tolist() == CLEAN["kind"].tolist()


def with_column(name, values):
    return pd.concat([pd.Series(values, name=name), CLEAN], axis=1).to_csv(index=False)


def workbook(path):
    with open(path, "wb") as stream, pd.ExcelWriter(stream) as book:
        pd.DataFrame([["Survey of 2020"]]).to_excel(book, header=False, index=False)
        CLEAN.to_excel(book, index=False, startrow=2, startcol=1)


VARIANTS = {
    "clean": CSV,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "spaces": CLEAN.to_string(index=False),
    "comma and space": CSV.replace(",", ", "),
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "windows lines": CSV.replace("\n", "\r\n"),
    "old mac lines": CSV.replace("\n", "\r"),
    "trailing commas": CSV.replace("\n", ",\n"),
    "titles": "Survey of 2020\nMade by us, with care\n\n" + CSV,
    "padded titles": "Survey,,,\nExported,2020-01-01,,\n,,,\n" + CSV,
    "empty rows": CSV.replace("a\n", "a\n\n,,,\n"),
    "upper case": CSV.replace("kind", "KIND "),
    "question marks": CLEAN.to_csv(index=False, na_rep="?"),
    "pandas index": CLEAN.to_csv(),
    "r row names": CLEAN.set_axis([f"r{i}" for i in range(40)]).to_csv(
        sep=" ", na_rep="NA", index_label=False
    ),
    "row numbers": with_column("n", range(1, 41)),
    "shuffled pandas index": CLEAN.set_axis(rng.permutation(999)[:40]).to_csv(),
    "an index within classes": with_column("index", np.arange(40) % 20),
    "named identifiers": with_column("PatientID", rng.integers(9999, size=40)),
    "text identifiers": with_column("tag", [f"x{i}" for i in range(40)]),
    "dates": with_column("when", [f"0{i % 3 + 1}/02/2020" for i in range(40)]),
    "free text": with_column("remarks", [f"seen {i} days after the first" for i in range(40)]),
    "parquet": CLEAN.set_axis(rng.permutation(40)).to_parquet,
    "xlsx": workbook,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_same_table_however_it_is_saved(read, variant):
    assert_clean(read(VARIANTS[variant]))


@pytest.mark.parametrize("content", [BODY, "Survey\n" + BODY, BODY.replace(",", ";").replace(".", ",")])
def test_a_first_data_row_is_kept(read, content):
    assert_clean(read(content, label="last"))


def test_a_sparse_first_data_row_is_kept(read):
    assert len(read("1.5,,,a\n" + BODY, label="4").X) == 41


def test_numbers_as_column_names(read):
    assert_clean(read("400,410,side,kind\n" + BODY))


STRAY = CSV.replace("4.87,", "n.d.,")
GROUPED = CLEAN.assign(mass=CLEAN["mass"].map("1,{:03.0f}".format, "ignore")).to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "label", "message", "remedy"),
    [
        (STRAY, "kind", r"row 3, column 'width': 'n.d.'.*--missing", {"missing": ["n.d."]}),
        (CSV.replace("4.87,", '"4,87",'), "kind", r"row 3, column 'width': '4,87'", None),
        (CSV.replace("4.87,", "inf,"), "kind", r"row 3, column 'width'", None),
        (
            with_column("share", [f"{i % 7}%" for i in range(40)]),
            "kind",
            r"row 2, column 'share': '0%'",
            None,
        ),
        (with_column("debt", [f"{i}.5-" for i in range(40)]), "kind", r"row 2, column 'debt'", None),
        (GROUPED, "kind", r"row 2, column 'mass'.*--decimal", {"decimal": "."}),
        ("mass;kind\n" + "365;a\n1.393;b\n" * 20, "kind", r"row 3.*'1.393'.*--decimal", {"decimal": ","}),
        ("mass\tkind\n" + "365\ta\n1.393\tb\n" * 20, "kind", r"row 3.*--decimal", {"decimal": ","}),
        (CSV.encode("cp1252"), "kind", "line 1.*--encoding", {"encoding": "cp1252"}),
        ("oops,12,left,a\n" + BODY, "last", "--header or --no-header", {"header": True}),
        ("0,1,2,3\n" + BODY, "last", "--header or --no-header", {"header": True}),
        (BODY, "kind", "no header.*'last'", None),
        (CSV + "1.5,2\n", "kind", "2 cells in row 42", None),
        (CSV.replace("4.87,", '"4.87,'), "kind", "quotation mark in row 3", None),
        (CSV.replace("mass", "width"), "kind", "more than one column named 'width'", None),
        (
            f"% a\n@RELATION a\n@DATA\n{BODY}%\n",
            "last",
            "ARFF.*--skip-rows 3",
            {"skip_rows": 3, "header": False},
        ),
        ("\n \n", "kind", "is empty", None),
        ("width,kind\n", "kind", "no rows", None),
        (b"PK\x03\x04 cut short", "kind", "damaged", None),
        (b"PAR1 cut short", "kind", "damaged", None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_doubt_is_named_with_its_remedy(read, content, label, message, remedy):
    with pytest.raises(ValueError, match=message):
        read(content, label)
    if remedy:
        assert len(read(content, label, **remedy).X) == 40


def test_spaces_may_group_thousands(read):
    assert read(with_column("pay", ["1\u00a0234.5", "12 000"] * 20)).X["pay"].tolist()[:2] == [1234.5, 12_000]


def test_skipped_rows_are_reported(read):
    assert read("Survey\n\n" + CSV.replace("a\n", "a\n,,,\n", 1)).notes == [
        "Skipped titles in rows [1].",
        "Skipped the empty rows just above rows [6].",
    ]


@pytest.mark.parametrize("label", ["Total", ""])
def test_a_row_of_totals_is_skipped(read, label):
    features = read(CSV + f"{CLEAN['width'].sum():.1f},{CLEAN['mass'].sum()},,{label}\n")
    assert_clean(features)
    assert "row 42" in features.notes[0]
    assert len(read(CSV + f"{CLEAN['width'].sum():.1f},20,,a\n").X) == 41


def test_a_missing_mark_is_a_label_unless_it_is_named(read):
    content = CSV + "5.5,20,left,NA\n5.5,20,left,0\n"
    assert "['NA'] count as classes" in read(content).notes[0]
    assert set(read(content, missing=["NA", "0"]).y) == {"a", "b", "0"}


def test_labels_that_look_alike(read):
    assert set(read(CSV.replace(",a\n", ",é\n", 5).replace(",a\n", ",e\u0301\n")).y) == {"é", "b"}
    for typo in ("A", "a.", "\uff41"):
        assert "look alike" in read(CSV.replace(",a\n", f",{typo}\n", 2)).notes[0]
    assert "one row each" in read(CSV.replace(",a\n", ",aa\n", 1)).notes[0]


def test_parquet_categories_stay_categories(read):
    table = CLEAN.assign(grade=pd.Categorical([10, 30] * 20))
    assert read(table.to_parquet).roles["grade"] == "categorical"
    assert_clean(
        read(CLEAN.assign(tag=pd.Categorical(range(40)), id=pd.Categorical(CLEAN["kind"])).to_parquet)
    )


DOUBTS = {
    "sorted amounts": ("income", np.sort(rng.choice(90_000, 40, replace=False)), "numeric"),
    "falling amounts": ("debt", np.sort(rng.choice(999, 40, replace=False))[::-1], "numeric"),
    "years": ("year", range(1980, 2020), "numeric"),
    "ranks": ("n", rng.permutation(40), "numeric"),
    "counts within classes": ("n", np.arange(40) % 20, "numeric"),
    "long codes": ("patient", rng.integers(10**7, 10**8, 40), "numeric"),
    "named as a code": ("key", rng.choice(9999, 40, replace=False), "numeric"),
    "leading zeros": ("zip", [f"{i:05}" for i in rng.choice(9999, 40, replace=False)], "numeric"),
    "an inner diameter": ("ID", rng.normal(size=40).round(2), "numeric"),
    "dates as numbers": ("Visit date", rng.integers(40_000, 40_020, 40), "numeric"),
    "spreadsheet dates": ("seen", 44_000 + np.arange(40) * 7 % 25, "numeric"),
    "comments": ("remarks", ["seen at dusk", "shy"] * 20, "categorical"),
    "text that seldom repeats": ("town", [f"t{i % 30}" for i in range(40)], "categorical"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_column_that_may_be_an_identifier_needs_an_answer(read, doubt):
    name, values, role = DOUBTS[doubt]
    content = with_column(name, values)
    with pytest.raises(ValueError, match=f"--drop '?{name}'? or --{role} '?{name}"):
        read(content)
    assert_clean(read(content, roles={"drop": [name]}))
    assert read(content, roles={role: [name]}).roles[name] == role


def test_every_doubt_is_in_one_message(read):
    with pytest.raises(ValueError, match=r"--drop year .* --drop rank "):
        read(CLEAN.assign(year=range(1980, 2020), rank=rng.permutation(40)).to_csv(index=False))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("key", rng.integers(12, size=40)),
        ("key", ["C", "G"] * 20),
        ("note", ["do", "re"] * 20),
        ("NO", rng.normal(size=40)),
        ("index", rng.normal(size=40)),
        ("income", rng.integers(20_000, 90_000, 40)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_name_alone_does_not_drop_a_feature(read, name, values):
    assert name in read(with_column(name, values)).X


def summary(statistic, word, rows=CLEAN):
    return f"{rows['width'].agg(statistic):.2f},{rows['mass'].agg(statistic):.2f},,{word}\n"


HEAD, *LINES = CSV.splitlines(keepends=True)
SUMMARIES = {
    "total and average": CSV + summary("sum", "Total") + summary("mean", "Average"),
    "average alone": CSV + summary("mean", "MEAN:"),
    "another language": CSV + summary("mean", "Mittelwert") + summary("sum", "Summe"),
    "many": CSV + "".join(summary(own, own) for own in ("count", "mean", "std", "min", "median", "max")),
    "stale": CSV + "100,200,,Total\n",
    "a word among numbers": CSV + f"Total,{CLEAN['mass'].sum()},,\n",
    "at the top": HEAD + summary("sum", "Total") + BODY,
    "subtotals": "".join(
        [
            *(HEAD, *LINES[:20], summary("sum", "a Total", CLEAN[:20])),
            *(*LINES[20:], summary("sum", "b Total", CLEAN[20:]), summary("sum", "Grand Total")),
        ]
    ),
}


@pytest.mark.parametrize("variant", SUMMARIES)
def test_summary_rows_are_skipped_and_reported(read, variant):
    features = read(SUMMARIES[variant])
    assert_clean(features)
    assert "summaries" in features.notes[0]
    assert len(read(SUMMARIES[variant], label=None, roles={"drop": ["kind"]}).X) == 40


@pytest.mark.parametrize("word", ["average", "total"])
def test_a_class_may_be_named_like_a_summary(read, word):
    assert list(read(CSV.replace(",b\n", f",{word}\n")).y).count(word) == 20


@pytest.mark.parametrize("delimiter", "\t,; ")
@pytest.mark.parametrize("marks", [('"left', 'left"'), ('"', '"')])
@pytest.mark.parametrize("distance", [1, 21])
def test_lone_quotation_marks_do_not_swallow_rows(read, delimiter, marks, distance):
    table = CLEAN.copy()
    table.loc[[5, 5 + distance], "côté"] = marks
    with pytest.raises(ValueError, match="quotation mark in row 7"):
        read(table.to_csv(index=False, sep=delimiter, na_rep="NA", quoting=csv.QUOTE_NONE, quotechar="'"))


@pytest.mark.parametrize("delimiter", "\t,")
def test_lone_quotation_marks_in_unlike_rows(read, delimiter):
    rows = ["code,size,kind", "A1,s,a", 'B2,"s,a', "3,m,b", "4,m,b", '5,m",b', "6,s,b"]
    with pytest.raises(ValueError, match="quotation mark in row 3"):
        read("\n".join(rows).replace(",", delimiter))


@pytest.mark.parametrize("cell", ["two\nlines, with a comma", "x" * 300_000, "a, b " * 600_000], ids=len)
def test_long_cells(read, cell):
    assert_clean(read(with_column("story", [cell, *"y" * 39]), roles={"drop": ["story"]}))


@pytest.mark.parametrize("row", ["," * 30_000, "ab," * 2_000_000], ids=len)
def test_a_row_may_not_be_endless(read, row):
    with pytest.raises(ValueError, match="20,000 columns"):
        read(CSV + row)


def test_long_cells_count_together(read, monkeypatch):
    monkeypatch.setitem(LIMITS, "bytes of unpacked text", 10**6)
    with pytest.raises(ValueError, match="too large"):
        read(with_column("story", ["x" * 50_000] * 40), roles={"drop": ["story"]})


def test_a_guess_can_be_overruled(read):
    features = read(
        with_column("n", range(40)), roles={"numeric": ["N"], "categorical": ["mass"], "drop": ["width"]}
    )
    assert list(features.roles.values()) == ["numeric", "dropped", "categorical", "categorical", "label"]


def test_several_sheets_need_a_choice(read):
    def write(path):
        with open(path, "wb") as stream, pd.ExcelWriter(stream) as book:
            CLEAN.head().to_excel(book, sheet_name="old")
            CLEAN.to_excel(book, sheet_name="new")

    with pytest.raises(ValueError, match=r"'old', 'new'.*--sheet"):
        read(write)
    assert_clean(read(write, sheet="New"))


@pytest.mark.parametrize("limit", ["bytes", "cells", "rows", "columns"])
@pytest.mark.parametrize("variant", ["clean", "parquet", "xlsx"])
def test_the_size_limit(read, monkeypatch, limit, variant):
    monkeypatch.setitem(LIMITS, limit, 3)
    with pytest.raises(ValueError, match="too large"):
        read(VARIANTS[variant])


@pytest.mark.parametrize("rows", [CLEAN, CLEAN.iloc[:, :3], CLEAN.head(1), CLEAN.iloc[3:4, :3]], ids=len)
@pytest.mark.parametrize("header", [True, False])
def test_rows_to_predict_may_lack_the_label_or_the_header(tmp_path, rows, header):
    columns = Columns(["width", "mass", "côté"], {2: ["left", "right"]}, from_frame=True)
    rows.to_csv(tmp_path / "new.csv", index=False, header=header)
    table = read_table(tmp_path / "new.csv", Layout(), columns.names)
    found = for_prediction(table, columns, Memory(dict.fromkeys(columns.names, "") | {"kind": "label"})).X
    np.testing.assert_array_equal(columns.encode(found), columns.encode(rows.iloc[:, :3]))
