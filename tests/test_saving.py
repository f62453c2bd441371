import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.exceptions import NotFittedError

from tests.helpers import Logistic, assert_same_model, groups, mixed_table, peak_bytes, three_classes
from zmixfw import Mixture, MixtureClassifier, load, register, registry, save
from zmixfw.constraints import FixedZ
from zmixfw.kernels import FactorAnalyser, Product, StudentT

X, y = three_classes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zmix"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": StudentT(dof=3), "constraint": FixedZ(z=np.eye(3)), "n_kernels": np.int64(3)},
        {"kernel": FactorAnalyser(n_factors=1), "constraint": "aprbf", "trainer": "lambda-averaging"},
        {"kernel": Product(parts=[(Logistic(), ["y"])]), "constraint": "shared", "trainer": "split"},
        {
            "class_prior": {"cat": 0.2, "dog": 0.3, "émeu": 0.5},
            "unlabeled": float("nan"),
            "frozen": {"weights"},
        },
        {"random_state": np.random.RandomState(0)},
    ],
)
def test_everything_comes_back(options, path):
    register("logistic", Logistic)
    table, labels = mixed_table()
    fitted = MixtureClassifier(n_init=1, max_iter=3, tol=0, **options).fit(table, labels)
    save(fitted, path)
    loaded = load(path)
    assert vars(loaded).keys() == vars(fitted).keys()
    assert repr(loaded).split(" at 0x")[0] == repr(fitted).split(" at 0x")[0]
    np.testing.assert_array_equal(loaded.predict_proba(table), fitted.predict_proba(table))
    for name in ("classes_", "feature_names_in_", "z_", "r_", "history_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(fitted, name), strict=True)
    assert_same_model(
        loaded.partial_fit(table, labels).model_, fitted.partial_fit(table, labels).model_, 1e-12
    )


@pytest.mark.parametrize(
    "names", [[False, True], np.int8([3, 7]), ["007", "NA"], np.array(["a", "b"], object), [1.0, 2.0]]
)
def test_labels_keep_their_type(names, path):
    fitted = MixtureClassifier(2, random_state=0).fit(X, np.asarray(names)[y % 2])
    save(fitted, path)
    np.testing.assert_array_equal(load(path).predict(X), fitted.predict(X), strict=True)


def test_a_bare_model_and_a_bic_table(path):
    fitted = Mixture("auto", max_kernels=2, random_state=0).fit(X)
    save(fitted.model_, path)
    assert_same_model(load(path), fitted.model_, 0)
    save(fitted, path)
    np.testing.assert_equal(load(path).bic_table_, fitted.bic_table_)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    path.write_text("old")
    with pytest.raises(NotFittedError):
        save(Mixture(), path)
    with pytest.raises(ValueError, match=r"zmixfw\.register"):
        save(Mixture(kernel=Logistic()).fit(X), path)
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        save(Mixture().fit(X), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_missing_plugin_is_named(path):
    register("logistic", Logistic)
    save(Mixture(kernel="logistic").fit(X), path)
    registry.get_registry().entries.pop()
    with pytest.raises(ValueError, match="plugin that provides the kernel 'logistic'"):
        load(path)


def test_any_truncated_or_foreign_file_is_refused(path):
    save(Mixture().fit(X), path)
    whole = path.read_bytes()
    for damaged in [*(whole[:size] for size in range(0, len(whole), 97)), pickle.dumps(Mixture())]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated, damaged or not a zmixfw model"):
            load(path)


def npy(values):
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def declaring(shape):
    np.lib.format.write_array_header_1_0(
        stream := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document, put: document.update(version=4), "format version 4.*newer"),
        (lambda document, put: document["content"].update(name="os.system"), "inconsistent"),
        (lambda document, put: put("means", npy(np.zeros((3, 3)))), "shape"),
        (
            lambda document, put: [
                put("means", npy(np.zeros((2, 4)))),
                put("variances", npy(np.ones((2, 4)))),
            ],
            "3 features",
        ),
        (lambda document, put: put("variances", npy(-np.ones((2, 3)))), "Positive"),
        (lambda document, put: put("means", declaring((10**6, 10**6))), "declares the size"),
        (lambda document, put: put("means", npy(np.array([print], dtype=object))), "not plain data"),
        (
            lambda document, put: document["content"]["fitted"]["data"].update(names=[0] * 9),
            "number of features",
        ),
    ],
)
def test_a_tampered_file_is_refused(edit, message, path):
    save(Mixture(2, kernel="diagonal").fit(X), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["model.json"])
    params = document["content"]["fitted"]["model"]["params"]
    edit(document, lambda name, data: members.update({f"{params[name]['number']}.npy": data}))
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"model.json": json.dumps(document)}).items():
            archive.writestr(name, data)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_an_array_cannot_be_used_over_and_over(path):
    content = {"type": "objects", "items": [{"type": "array", "number": 0}] * 2000}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "model.json", json.dumps({"format": "zmixfw", "version": 1, "arrays": 1, "content": content})
        )
        archive.writestr("0.npy", npy(np.zeros(10**5)))

    def refuse():
        with pytest.raises(ValueError, match="damaged"):
            load(path)

    assert peak_bytes(refuse) < 1e7


def test_a_sparse_matrix_cannot_be_huge(path):
    places, values = {"type": "array", "number": 0}, {"type": "array", "number": 1}
    content = {"type": "sparse", "shape": [10**5, 10**5], "fill": 1, "places": places, "values": values}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "model.json", json.dumps({"format": "zmixfw", "version": 2, "arrays": 2, "content": content})
        )
        archive.writestr("0.npy", npy(np.zeros(1, int)))
        archive.writestr("1.npy", npy(np.zeros(1)))
    with pytest.raises(ValueError, match="would become more than"):
        load(path)


@pytest.mark.parametrize("constraint", ["adaptive", "separate", "shared"])
def test_a_file_grows_with_the_model(constraint, path):
    sizes = []
    for n_classes in (100, 400):
        rows, labels = groups(30 * np.arange(n_classes)[:, None] * [1, 0], 8)
        options = {"constraint": constraint, "init": "class-kmeans", "n_init": 1, "max_iter": 8, "tol": 0}
        fitted = MixtureClassifier(n_classes, **options).fit(rows, labels)
        save(fitted, path)
        sizes.append(path.stat().st_size)
        assert_same_model(
            load(path).partial_fit(rows, labels).model_, fitted.partial_fit(rows, labels).model_, 0
        )
    assert sizes[1] < 5 * sizes[0]  # kernels × classes would give 16 times


def test_a_compression_bomb_is_refused(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json", " " * 10**7)
    with pytest.raises(ValueError, match="declares 10000000"):
        load(path)


VERSION_1 = Path(__file__).parent / "saved" / "1"
OUTPUTS = json.loads((VERSION_1 / "outputs.json").read_text())
ROWS = pd.read_csv(VERSION_1 / "rows.csv")


def rows_for(fitted):
    return ROWS[fitted.columns_.names] if fitted.columns_.from_frame else ROWS.iloc[:, :4].to_numpy()


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_version_1_file_predicts_as_it_did(name, path):
    save(fitted := load(VERSION_1 / f"{name}.zmix"), path)
    for own in (fitted, load(path)):
        for method, expected in OUTPUTS[name].items():
            np.testing.assert_allclose(
                getattr(own, method)(rows_for(own)[:8]), expected, rtol=1e-9, atol=1e-9
            )


@pytest.mark.parametrize("name", [name for name in OUTPUTS if name != "tuned"])
def test_a_version_1_file_goes_on(name):
    fitted = load(VERSION_1 / f"{name}.zmix")
    data = rows_for(fitted), ROWS["kind"]
    before = fitted.predict(data[0])
    fitted.resume(*data) if name == "checkpoint" else fitted.partial_fit(*data)
    assert fitted.converged_ == (name == "checkpoint")
    assert np.mean(fitted.predict(data[0]) == before) > 0.9


def test_version_1_files_open():
    # Both were trained on x = 0, 2, 0, 2 for red cats, and x = 10, 14, 10, 14 for blue dogs.
    table = pd.DataFrame({"x": [1.0, 5.0, 12.0, np.nan], "colour": ["red", None, "blue", "blue"]})
    single, tuned = (
        load(Path(__file__).parent / "saved" / f"version-1-{name}.zmix") for name in ("single", "tuned")
    )
    colour = np.array([[0.9, 0.1], [1, 1], [0.1, 0.9], [0.1, 0.9]])  # 4 rows and half a pseudo-row, out of 5
    joint = np.nan_to_num(stats.norm([1, 12], [1, 2]).pdf(table[["x"]]), nan=1) * colour
    np.testing.assert_allclose(single.predict_proba(table), joint / joint.sum(1, keepdims=True), atol=1e-12)
    assert (single.kernel.prior_strength, single.constraint) == (0, "separate")
    training = pd.DataFrame({"x": [0, 2, 0, 2, 10, 14, 10, 14], "colour": ["red"] * 4 + ["blue"] * 4})
    labels = ["cat"] * 4 + ["dog"] * 4
    assert single.resume(training, labels).partial_fit(training, labels).score(training, labels) == 1
    assert tuned.predict(training).tolist() == labels
    assert "ranks" in tuned.summary()


VERSION_2 = Path(__file__).parent / "saved" / "2"
PROBABILITIES = json.loads((VERSION_2 / "outputs.json").read_text())
UNTIDY = pd.read_csv(VERSION_2 / "rows.csv")
UNTIDY_ARRAY = UNTIDY.iloc[:, :6].to_numpy()


def untidy_rows_for(fitted):
    return UNTIDY[fitted.columns_.names] if fitted.columns_.from_frame else UNTIDY_ARRAY


@pytest.mark.parametrize("name", PROBABILITIES)
def test_a_version_2_file_predicts_as_it_did(name, path):
    save(fitted := load(VERSION_2 / f"{name}.zmix"), path)
    for own in (fitted, load(path)):
        found = (
            own.class_posterior(UNTIDY_ARRAY) if name == "bare" else own.predict_proba(untidy_rows_for(own))
        )
        np.testing.assert_allclose(found[:30], PROBABILITIES[name], atol=1e-9)


@pytest.mark.parametrize("name", [name for name in PROBABILITIES if name not in ("tuned", "bare")])
def test_a_version_2_file_is_whole_and_goes_on(name):
    fitted = load(VERSION_2 / f"{name}.zmix")
    rows = untidy_rows_for(fitted)
    assert np.isfinite(fitted.score_samples(rows)).all()
    assert np.median(fitted.typicality(rows)) > 0.1
    assert "fitted to 180 rows" in fitted.summary()
    assert fitted.sample(5)[0].shape == (5, rows.shape[1])
    before = fitted.predict(rows)
    fitted.resume(rows, UNTIDY["kind"]) if name == "checkpoint" else fitted.partial_fit(rows, UNTIDY["kind"])
    assert np.mean(fitted.predict(rows) == before) > 0.85
    fitted.set_params(max_iter=2, tol=0).fit(rows, UNTIDY["kind"])  # its options still work


def test_a_version_2_model_keeps_its_findings_and_overwrites_nothing():
    imputer = load(VERSION_2 / "imputer.zmix")
    filled, found = imputer.transform(UNTIDY_ARRAY), imputer.estimator_.findings_
    np.testing.assert_array_equal(np.where(np.isnan(UNTIDY_ARRAY), np.nan, filled), UNTIDY_ARRAY)
    assert (found[0].wild > 0, list(found[2].spikes), list(found[4].spikes)) == (True, [0], [-9999])
    assert imputer.transform(np.full((1, 6), np.nan))[0, 4] == pytest.approx(40, abs=1.5)  # the mean age
    # A wild cell and a sentinel still say nothing of the class.
    classifier, odd = load(VERSION_2 / "full.zmix"), UNTIDY_ARRAY[[100, 40]]
    expected = classifier.predict_proba(np.where(abs(odd) > 9000, np.nan, odd))
    np.testing.assert_allclose(classifier.predict_proba(odd), expected, atol=1e-9)
