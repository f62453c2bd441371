"""Data, folds, timing and tables for the benchmarks."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_score

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def arguments(description, parts=None, data=True):
    """Parse the data folder, and which of the named `parts` to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=data, help="the folder of CSV files")
    if parts:
        parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    return parser.parse_args()


def load(folder, name):
    table = pd.read_csv(folder / f"{name}.csv")
    return table.drop(columns="class").to_numpy(float), table["class"].to_numpy()


def cv_error(estimator, X, y):
    """Mean error in percent over the five folds."""
    return 100 * (1 - cross_val_score(estimator, X, y, cv=FOLDS, n_jobs=-1, error_score="raise").mean())


def blobs(n_rows, n_features, n_kernels, spread=2.0, seed=0):
    """Unit Gaussians about centres drawn with deviation `spread`, and each row's centre."""
    rng = np.random.default_rng(seed)
    centres, labels = spread * rng.normal(size=(n_kernels, n_features)), rng.integers(n_kernels, size=n_rows)
    return centres[labels] + rng.normal(size=(n_rows, n_features)), labels


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def iteration_seconds(fit):
    """The median time between the callbacks of one call of `fit`."""
    stamps = []
    fit(callback=lambda _: stamps.append(time.perf_counter()))
    return np.median(np.diff(stamps))


def interleaved(measures, repeats=3, patience=15):
    """Take each measure in turn, several times, and keep its least value. Noise only ever adds time.

    A measure is not repeated once it has used `patience` seconds.
    """
    values, spent = {name: [] for name in measures}, dict.fromkeys(measures, 0)
    for _ in range(repeats):
        for name, measure in measures.items():
            if spent[name] < patience:
                spent[name] += seconds(lambda found=values[name], measure=measure: found.append(measure()))
    return {name: min(found) for name, found in values.items()}


def print_row(*cells):
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))
