"""Dask collections give the in-memory model, on the local scheduler and on a cluster."""

import os
import platform
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster, wait

from tests.helpers import Logistic, assert_same_model, mixed_table, three_classes, with_gaps
from zmixfw import Mixture, MixtureClassifier
from zmixfw.compute.rows import cut
from zmixfw.data.opening import open_source
from zmixfw.trainers import LambdaAveraging

pytestmark = pytest.mark.xdist_group("dask")
X, y = three_classes(1200)
X, y = X[y.argsort()], np.sort(y)
CHUNKS = (300, 0, 1, 499, 400)  # the first holds one class, and the last class starts late
QUICK = {"n_kernels": 4, "n_init": 2, "max_iter": 3, "tol": 0, "random_state": 0}


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


MEMORY_PROBE = """
import resource, numpy
from zmixfw.data.allocator import reuse_memory

def fresh_pages():
    before = resource.getrusage(0).ru_minflt
    for _ in range(100):
        numpy.ones(2**17)
    return (resource.getrusage(0).ru_minflt - before) * resource.getpagesize() / 2**20

with reuse_memory():
    print(fresh_pages())
print(fresh_pages())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only the GNU C library has these settings.")
def test_a_pass_reuses_memory_and_restores_the_workers_setting():
    environment = {**os.environ, "MALLOC_TRIM_THRESHOLD_": "65536"}
    output = subprocess.check_output([sys.executable, "-c", MEMORY_PROBE], env=environment)
    during, after = map(float, output.split())
    assert during < 10 < after  # of 100 arrays of 1 MiB


def lazy(values):
    return da.from_array(values, chunks=(CHUNKS, *[2] * (values.ndim - 1)))


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "full"},
        {"kernel": "tied", "constraint": "shared", "trainer": "split"},
        {"kernel": "diagonal", "constraint": "separate", "trainer": "hard"},
        {
            "kernel": "spherical",
            "constraint": "aprbf",
            "trainer": LambdaAveraging(lams=[0, 0.5], trainer="em"),
        },
        {"kernel": "student-t", "constraint": "bayesian", "trainer": "em"},
        {"kernel": "factor", "constraint": "shared", "trainer": "gem"},
        {"kernel": Logistic(), "constraint": "separate", "trainer": "gem"},
    ],
    ids=str,
)
def test_a_cluster_gives_the_in_memory_model(client, options):
    rows = X if isinstance(options["kernel"], Logistic) else with_gaps(X, 0.1)
    data = rows, np.where(np.arange(1200) % 5, y, -1), np.arange(1200) % 3
    expected = MixtureClassifier(unlabeled=-1, **QUICK, **options).fit(*data)
    found = MixtureClassifier(unlabeled=-1, **QUICK, **options).fit(*map(lazy, data))
    assert_same_model(found.model_, expected.model_, 1e-8)


@pytest.mark.parametrize("persisted", [False, True])
def test_a_killed_worker_changes_nothing(client, persisted):
    rows = lazy(X) + 0
    if persisted:
        wait(rows := rows.persist())
    killed = []

    def kill(progress):
        if progress.iteration == 2:
            address, pid = min(client.run(os.getpid).items())
            os.kill(pid, 9)
            killed.append(address)

    found = MixtureClassifier(4, random_state=0).fit(rows, lazy(y), callback=kill)
    assert killed[0] not in client.scheduler_info()["workers"]
    assert_same_model(found.model_, MixtureClassifier(4, random_state=0).fit(X, y).model_, 1e-8)


def test_frames_of_unknown_length_with_a_late_class_and_level(tmp_path):
    table, labels = mixed_table(600)
    table = table.assign(label=labels)
    table.loc[590:, ["colour", "label"]] = "violet", "yak"
    for number, rows in enumerate([slice(100), slice(100, 100), slice(100, 550), slice(550, None)]):
        table.iloc[rows].to_parquet(tmp_path / f"{number}.parquet")
    frame = dd.read_parquet(tmp_path)
    frame, table = frame[frame["y"] > -3], table[table["y"] > -3]
    expected = MixtureClassifier(**QUICK).fit(table.drop(columns="label"), table["label"])
    found = MixtureClassifier(**QUICK).fit(frame.drop(columns="label"), frame["label"])
    assert_same_model(found.model_, expected.model_, 1e-8)
    predicted = found.predict(frame.drop(columns="label"))
    assert isinstance(predicted, da.Array)
    np.testing.assert_array_equal(predicted.compute(), expected.predict(table.drop(columns="label")))
    assert found.score(frame.drop(columns="label"), table["label"]) == np.mean(
        predicted.compute() == table["label"]
    )


@pytest.mark.parametrize("labels", [y, da.from_array(y, 77), dd.from_pandas(pd.Series(y), 3)], ids=type)
def test_labels_may_be_cut_differently(labels):
    found = MixtureClassifier(**QUICK).fit(lazy(X), labels)
    assert_same_model(found.model_, MixtureClassifier(**QUICK).fit(X, y).model_, 1e-8)


def test_a_tree_of_many_partitions_and_a_sample_of_many_rows():
    rows = three_classes(20_000)[0]
    found, expected = (Mixture(**QUICK).fit(data) for data in (da.from_array(rows, (1000, -1)), rows))
    assert_same_model(found.model_, expected.model_, 1e-8)
    assert found.bic(da.from_array(rows, 3000)) == pytest.approx(expected.bic(rows))


def test_prediction_is_lazy():
    broken = lazy(X).map_blocks(lambda block: block * np.inf, meta=X[:0])
    chances = Mixture(**QUICK).fit(X).predict_proba(broken)
    assert chances.shape == (1200, 4)
    with pytest.raises(ValueError, match="infinity"):
        chances.compute()


def test_labels_that_dask_has_parted_from_their_rows_are_refused():
    table = pd.DataFrame(X).sample(frac=1, random_state=0)
    labels = pd.Series(y)[table.index]
    with pytest.raises(ValueError, match="sorted by its index"):
        MixtureClassifier().fit(dd.from_pandas(table, 3), labels)
    expected = MixtureClassifier(**QUICK).fit(X, y).model_
    for data in (
        (dd.from_pandas(table, 3, sort=False), labels),
        (dd.from_pandas(table, 3), labels.sort_index()),
    ):
        assert_same_model(MixtureClassifier(**QUICK).fit(*data).model_, expected, 1e-8)


def test_bad_collections_are_refused():
    with pytest.raises(ValueError, match="compute"):
        MixtureClassifier().fit(X, lazy(y))
    with pytest.raises(ValueError, match="1200 rows, but y has 1199"):
        MixtureClassifier().fit(lazy(X), y[1:])
    with pytest.raises(ValueError, match="no rows"):
        Mixture().fit(lazy(X)[:0])


def test_dask_knows_the_size_of_prepared_rows():
    # Were they thought small, the scheduler would move them between workers, and never spill them.
    assert X.nbytes <= sizeof(list(cut(X, y, None))) < 2 * X.nbytes


def test_values_and_a_column_of_one_parquet_frame(tmp_path):
    table = pd.DataFrame(np.tile(X, 3)).add_prefix("x").assign(y=y, w=np.arange(1200) % 3)
    for number in range(6):
        table[200 * number : 200 * number + 200].to_parquet(tmp_path / f"{number}.parquet")
    frame, expected = dd.read_parquet(tmp_path), MixtureClassifier(**QUICK).fit(X[:, :2], y, table["w"])
    for labels, weights in ((frame.y, frame.w), (frame.y.values, frame.w.values)):
        found = MixtureClassifier(**QUICK).fit(frame[["x0", "x1"]].values, labels, weights)
        assert_same_model(found.model_, expected.model_, 1e-8)


def test_unknown_categories_are_no_level():
    table, labels = mixed_table()
    frame = dd.from_pandas(table, 3).astype({"colour": "category"})
    fitted = MixtureClassifier(**QUICK).partial_fit(frame, labels, classes=np.unique(labels))
    assert fitted.columns_.levels[1] == ["blue", "green", "red"]


def test_only_rows_that_are_on_the_cluster_are_kept_there(client):
    array, frame = (lazy(X) + 0).persist(), dd.from_pandas(pd.DataFrame(X), 3).persist()
    small, same_shape = da.ones(3).persist(), (0 * lazy(X)[:, :1]).persist()
    assert all(open_source(own).in_memory for own in (array, array + 1, frame, frame.drop(columns=[0])))
    assert not any(open_source(lazy(X) - own).in_memory for own in (1, small, same_shape))
