"""The commands, run as a user would."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import mixed_table, three_classes
from tests.test_kit_catches_faults import NoConstant
from zmixfw import MixtureClassifier, load, register, save
from zmixfw.cli.app import run

TABLE, LABELS = mixed_table(150)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(kind=LABELS).to_csv("pets.csv", index=False)

    def call(line, status=0):
        found = run(line.split())
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return call


def rows(text):
    return list(csv.reader(io.StringIO(text)))


def test_from_a_table_to_predictions_and_a_picture(cli, tmp_path):
    report = cli("fit pets.csv --label KIND --out m").err
    assert "Using 150 rows" in report
    assert "Numeric: x, y" in report
    assert "Categorical: colour, tame" in report
    TABLE.iloc[:, ::-1].rename(columns=str.upper).assign(tag=range(150)).to_csv("new.csv", index=False)
    header, *body = rows(cli("predict m new.csv --proba --keep tag").out)
    expected = MixtureClassifier(random_state=0).fit(TABLE, LABELS)
    assert header == ["tag", "prediction", "P(cat)", "P(dog)", "P(émeu)"]
    assert [row[:2] for row in body] == [[str(i), label] for i, label in enumerate(expected.predict(TABLE))]
    np.testing.assert_allclose(np.array(body)[:, 2:].astype(float), expected.predict_proba(TABLE), atol=1e-6)
    assert "'émeu'" in cli("show m --plot m.png").out
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


def test_clustering_with_parts_and_their_options(cli):
    cli("fit pets.csv --drop kind --kernel student-t:dof=4,prior_strength=2 --set n_init=1 --out m")
    fitted = load("m")
    assert (fitted.kernel.dof, fitted.kernel.prior_strength, fitted.n_init, fitted.n_kernels) == (
        4,
        2,
        1,
        "auto",
    )
    assert rows(cli("predict m pets.csv").out)[0] == ["cluster"]


def test_the_report_names_a_point_mass(cli):
    TABLE.assign(y=TABLE["y"].mask(TABLE.index % 25 == 0, -9999), kind=LABELS).to_csv("old.csv", index=False)
    assert "In y: a point mass at -9999 in 4% of cells" in cli("fit old.csv --label kind --out m").err
    assert "point mass at -9999" in cli("show m").out


def test_tuned_classifier(cli, tmp_path):
    cli("fit pets.csv --label kind --tune --out m")
    assert "weight" in cli("show m --plot m.svg").out
    assert len(json.loads(cli("predict m pets.csv --json").out)["predictions"]) == 150


def test_evaluate(cli):
    line = "evaluate pets.csv --label kind --folds 2 --kernels 3 --compare --set n_init=1 --json"
    result = json.loads(cli(line).out)
    confusion = np.array(result["confusion"])
    np.testing.assert_array_equal(confusion.sum(axis=1), np.unique(LABELS, return_counts=True)[1])
    assert result["error"] == pytest.approx(1 - confusion.trace() / 150)
    assert result["schemes"]["adaptive"]["error"] == result["error"] < 0.4
    assert "true \\ predicted" in cli("evaluate pets.csv --label last --folds 2").out


def test_models_saved_from_python_predict(cli):
    fitted = MixtureClassifier(random_state=0).fit(TABLE, LABELS)
    save(fitted, "frame")
    assert (
        json.loads(cli("predict frame pets.csv --json").out)["predictions"] == fitted.predict(TABLE).tolist()
    )
    X, y = three_classes()
    save(fitted.fit(X, y), "array")
    np.savetxt("array.txt", X)
    assert json.loads(cli("predict array array.txt --json").out)["predictions"] == fitted.predict(X).tolist()


def test_rows_with_no_label(cli):
    TABLE.assign(kind=np.where(np.arange(150) % 3, LABELS, "")).to_csv("some.csv", index=False)
    assert "Left out 50 rows" in cli("fit some.csv --label kind --out m").err
    assert "Using 150 rows" in cli("evaluate some.csv --label kind --folds 2 --unlabeled ?").err


@pytest.mark.parametrize(
    ("line", "message", "status"),
    [
        ("fit absent.csv --out m", "absent.csv: No such file", 1),
        ("fit . --out m", "directory", 1),
        ("fit pets.csv", "--out", 2),
        ("fit pets.csv --out m --kernels many", "valid integer", 2),
        ("fits", "No such command", 2),
        ("fit pets.csv --label kid --out m", "no column 'kid'", 1),
        ("fit pets.csv --label y --out m", "holds no classes", 1),
        ("fit pets.csv --label kind --out m --kernel ful", "Did you mean 'full'", 1),
        ("fit pets.csv --label kind --out m --constraint aprbf:lamb=1", "Its options: lam, sizes", 1),
        ("fit pets.csv --label kind --out m --constraint aprbf:lam=high", "lam must be a number", 1),
        ("fit pets.csv --out m --tune", "--label", 1),
        ("fit pets.csv --label kind --out nowhere/m", "folder", 1),
        ("fit pets.csv --label kind --out pets.csv", "destroy an input", 1),
        ("predict pets.csv pets.csv --out m", "not a zmixfw model", 1),
        ("predict m pets.csv --out p.xlsx", "writes CSV", 1),
        ("verify kernels full", "KIND must be", 1),
    ],
)
def test_a_mistake_is_one_line_and_spares_the_output(cli, tmp_path, line, message, status):
    (tmp_path / "m").write_text("old")
    (complaint,) = cli(line, status).err.splitlines()
    assert message in complaint
    assert (tmp_path / "m").read_text() == "old"


def test_labels_come_back_as_typed_and_stay_text(cli):
    names = ["007", "NA", "-1", "=HYPERLINK(1)", "\x1b[31m[bold]$x^$", "_a"]
    X = np.arange(60) // 10 * 10 + np.random.default_rng(0).normal(size=(2, 60))
    with open("odd.csv", "w", newline="") as stream:
        csv.writer(stream).writerows(
            [["a", "\x1b]0;b", "label"], *zip(*X, np.repeat(names, 10), strict=True)]
        )
    printed = [
        cli(line)
        for line in (
            "fit odd.csv --label label --out m",
            "show m --plot m.png",
            "evaluate odd.csv --label label",
        )
    ]
    assert "\x1b" not in "".join(text for streams in printed for text in streams)
    assert "[bold]" in printed[2].out
    assert json.loads(cli("predict m odd.csv --json").out)["predictions"][::10] == names
    assert [row[0] for row in rows(cli("predict m odd.csv").out)[1::10]] == [
        *names[:3],
        "'=HYPERLINK(1)",
        *names[4:],
    ]


def test_plugins_and_verify(cli):
    register("wrong", NoConstant)
    assert any(
        line.split()[:3] == ["kernel", "wrong", "register()"] for line in cli("plugins").out.splitlines()
    )
    assert (
        "FAIL  NoConstant fails density_is_normalised"
        in cli("verify kernel wrong --examples 1", status=1).out
    )
    assert json.loads(cli("verify constraint aprbf:lam=0.2 --examples 2 --json").out)["passed"]


def test_help_has_examples_and_imports_no_numerics():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "zmixfw", "fit", "--help"], capture_output=True, text=True
    )
    assert "zmixfw fit birds.csv" in done.stdout
    assert "numpy" not in done.stderr


def test_codes_and_preprocessing_are_the_users_to_name(cli):
    TABLE.assign(y=TABLE["y"].mask(TABLE.index % 25 == 0, -9999), kind=LABELS).to_csv("old.csv", index=False)
    assert "give --missing" in cli("fit old.csv --label kind --kernels 3 --out m").err
    for option in ("--missing-values -9999", "--set missing_values=-9999", "--no-preprocess"):
        assert "point mass" not in cli(f"fit old.csv --label kind --kernels 3 --out m {option}").err
        assert (load("m").model_.params["means"].min() < -100) == (option == "--no-preprocess")
