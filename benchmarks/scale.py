"""Beyond memory: a memory map, Parquet on a cluster, a cluster's overhead, and partial_fit.

It writes up to 4.1 GB at a time to the temporary folder.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

from benchmarks.common import FOLDS, arguments, blobs, interleaved, iteration_seconds, load, seconds
from benchmarks.iteration import ours, peak_megabytes
from zmixfw import MixtureClassifier

PARTITION, WIDTH, KERNELS = 500_000, 16, 8


def partition(number):
    centres = 2 * np.random.default_rng(0).normal(size=(KERNELS, WIDTH))
    rng = np.random.default_rng([1, number])
    kernels = rng.integers(KERNELS, size=PARTITION)
    return centres[kernels] + rng.normal(size=(PARTITION, WIDTH)), kernels % 4


def cluster(memory_limit):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": memory_limit}
    return LocalCluster(n_workers=2, threads_per_worker=1, **options)


def memory_map(_):
    with tempfile.TemporaryDirectory() as folder:
        X = np.memmap(Path(folder, "X"), float, "w+", shape=(64 * PARTITION, WIDTH))
        y = np.memmap(Path(folder, "y"), np.int8, "w+", shape=len(X))
        for number in range(64):
            X[number * PARTITION :][:PARTITION], y[number * PARTITION :][:PARTITION] = partition(number)
        classifier, peak = MixtureClassifier(KERNELS, random_state=0), []
        time = seconds(lambda: peak.append(peak_megabytes(partial(classifier.fit, X, y))))
        error = 1 - classifier.score(*partition(64))
        print(f"Map of {X.nbytes / 1e9:.1f} GB: {peak[0]} MB allocated, {time:.0f} s, error {error:.3%}.")


def parquet(_):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(40):
            X, y = partition(number)
            pd.DataFrame(X).add_prefix("x").assign(label=y).to_parquet(Path(folder, f"{number}.parquet"))
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        with cluster("1GB") as running, Client(running):
            frame, classifier = dd.read_parquet(folder), MixtureClassifier(KERNELS, random_state=0)
            time = seconds(partial(classifier.fit, frame.drop(columns="label"), frame["label"]))
        X, y = partition(64)
        error = 1 - classifier.score(pd.DataFrame(X).add_prefix("x"), y)
        print(f"Parquet of {size / 1e9:.1f} GB on two workers of 1 GB each: {time:.0f} s, error {error:.3%}.")


def overhead(_):
    X = blobs(4 * PARTITION, WIDTH, 32)[0]
    with cluster("4GB") as running, Client(running):
        lazy = da.from_array(X, (PARTITION, -1))
        wait(lazy := lazy.persist())
        fit, sources = ours("full", X, 32, 5).func, {"threads": X, "cluster": lazy}
        times = interleaved(
            {name: partial(iteration_seconds, partial(fit, data)) for name, data in sources.items()}
        )
    print(
        f"An iteration on {len(X):,} × {WIDTH}, 32 full kernels: {times['threads']:.2f} s in threads and "
        f"{times['cluster']:.2f} s on two workers, a ratio of {times['cluster'] / times['threads']:.2f}."
    )


def online(folder):
    X, y = load(folder, "pendigits")
    rng, errors = np.random.default_rng(0), []
    for train, test in FOLDS.split(X, y):
        batch, stream = (
            MixtureClassifier(random_state=0).fit(X[train], y[train]),
            MixtureClassifier(random_state=0),
        )
        for _ in range(5):
            for rows in np.array_split(rng.permutation(train), len(train) // 200):
                stream.partial_fit(X[rows], y[rows], classes=np.unique(y))
        errors.append([100 * (1 - one.score(X[test], y[test])) for one in (batch, stream)])
    print(
        "Pendigits: error {:.2f}% from fit, {:.2f}% from five passes in batches of 200.".format(
            *np.mean(errors, 0)
        )
    )


PARTS = {part.__name__: part for part in (memory_map, parquet, overhead, online)}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sending large graph")
    args = arguments(__doc__, PARTS)
    for name in args.only:
        PARTS[name](args.data)
