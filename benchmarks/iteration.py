"""Time one EM iteration beside scikit-learn, pomegranate and Armadillo, in float64, on all cores.

An iteration's time is the median gap between the M-steps of one call of the public `fit`, from one start.
"""

import importlib.util
import os
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import gmean
from sklearn.mixture import GaussianMixture

from benchmarks.common import blobs, interleaved, print_header, print_row, seconds
from zmixfw import Mixture, MixtureModel
from zmixfw.engine import Problem

SHAPES = [
    ("full", 500_000, 2, 8),
    ("full", 100_000, 16, 32),
    ("full", 50_000, 36, 24),
    ("full", 20_000, 128, 8),
    ("diagonal", 300_000, 16, 32),
    ("diagonal", 100_000, 64, 64),
]


def ours(form, X, count, iterations):
    d = X.shape[1]
    spread = {"covariances": np.tile(np.diag(X.var(0)), (count, 1, 1))}
    spread = spread if form == "full" else {"variances": np.tile(X.var(0), (count, 1))}
    start = MixtureModel(form, {"means": X[:count].reshape(count, d), **spread}, np.full(count, 1 / count))
    return partial(Mixture(kernel=form, trainer="em", init=start, max_iter=iterations, tol=0).fit, X)


def scikit_learn(form, X, count, iterations):
    precision = np.diag(1 / X.var(0)) if form == "full" else 1 / X.var(0)
    start = {
        "init_params": "random_from_data",  # or it would run k-means, whose time varies, and discard that
        "means_init": X[:count],
        "precisions_init": np.array([precision] * count),
        "weights_init": np.full(count, 1 / count),
    }
    return partial(
        GaussianMixture(count, covariance_type=form[:4], max_iter=iterations, tol=0, **start).fit, X
    )


def pomegranate(form, X, count, iterations):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    spread = torch.tensor(np.diag(X.var(0)) if form == "full" else X.var(0))
    kernels = [Normal(torch.tensor(mean), spread.clone(), covariance_type=form[:4]) for mean in X[:count]]
    weights = torch.full((count,), 1 / count, dtype=torch.float64)
    model = GeneralMixtureModel(kernels, weights, max_iter=iterations)
    model.tol = -np.inf
    return partial(model.fit, torch.from_numpy(X))


def build_armadillo(folder):
    program, source = Path(folder, "armadillo_em"), Path(__file__).with_name("armadillo_em.cpp")
    flags = ["-O3", "-march=native", "-fopenmp", "-DARMA_NO_DEBUG"]
    try:
        subprocess.run(["g++", *flags, source, "-o", program, "-larmadillo"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        print("Armadillo is skipped: it needs g++ and libarmadillo-dev.")
        return None
    return program


def armadillo_seconds(program, shape):
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # it has threads of its own
    return float(subprocess.check_output([program, *map(str, shape)], env=environment)) / 1e3


def product_rate():
    """Operations a second in a large matrix product, on all cores."""
    matrix = np.random.default_rng(0).random((2000, 2000))
    return 2 * len(matrix) ** 3 / min(seconds(lambda: matrix @ matrix) for _ in range(5))


def operations(form, n_rows, d, count):
    """Those of two dense products with each row's (1, x, products of x)."""
    return 4 * n_rows * count * ((d + 1) * (d + 2) // 2 if form == "full" else 2 * d + 1)


def peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round(peak / 1e6)


def step_seconds(fit, owner, method):
    """The median time between the calls that `fit` makes of a method."""
    stamps, original = [], getattr(owner, method)

    def stamped(*arguments, **options):
        stamps.append(time.perf_counter())
        return original(*arguments, **options)

    with mock.patch.object(owner, method, stamped):
        fit()
    return np.median(np.diff(stamps))


def time_shape(shape, with_pomegranate, armadillo):
    form, n_rows, d, count = shape
    X = blobs(n_rows, d, count)[0]
    ours(form, X, count, 1)()  # compiles

    def own():
        return step_seconds(ours(form, X, count, 11), Problem, "maximise")

    def in_pomegranate():
        fit = pomegranate(form, X, count, 3)
        return step_seconds(fit, type(fit.func.__self__), "from_summaries")

    measures = {
        "zmixfw": own,
        "no Numba": mock.patch.dict(os.environ, ZMIXFW_NUMBA="0")(own),
        "scikit-learn": lambda: step_seconds(scikit_learn(form, X, count, 11), GaussianMixture, "_m_step"),
        **({"pomegranate": in_pomegranate} if with_pomegranate else {}),
        **({"Armadillo": partial(armadillo_seconds, armadillo, shape)} if armadillo else {}),
    }
    memory = [peak_megabytes(prepare(form, X, count, 1)) for prepare in (ours, scikit_learn)]
    return interleaved(measures), [round(X.nbytes / 1e6), *memory]


def main():
    warnings.simplefilter("ignore")
    if not (with_pomegranate := bool(importlib.util.find_spec("pomegranate"))):
        print("pomegranate is skipped: it is not installed.")
    if not importlib.util.find_spec("numba"):
        print("Numba is not installed, so both of our columns use NumPy alone.")
    with tempfile.TemporaryDirectory() as folder:
        armadillo, rate, ratios = build_armadillo(folder), product_rate(), []
        names = [
            "zmixfw",
            "no Numba",
            "scikit-learn",
            *["pomegranate"] * with_pomegranate,
            *["Armadillo"] * bool(armadillo),
        ]
        extras = "Lead", "Lead, no Numba", "Share of product rate", "Peak MB: X, ours, scikit-learn"
        print_header("Form, rows, d, M", *(f"{name} ms" for name in names), *extras)
        for shape in SHAPES:
            times, memory = time_shape(shape, with_pomegranate, armadillo)
            fastest = min(times[name] for name in names[2:])
            ratios.append(
                [peer / times[own] for peer in (fastest, times["scikit-learn"]) for own in names[:2]]
            )
            print_row(
                ", ".join(map(str, shape)),
                *(round(1e3 * times[name]) for name in names),
                *(f"{ratio:.1f}×" for ratio in ratios[-1][:2]),
                f"{operations(*shape) / times['zmixfw'] / rate:.0%}",
                ", ".join(map(str, memory)),
            )
    print(f"\nMatrix products run at {rate / 1e9:.0f} GFLOP/s. Geometric mean of the lead:")
    print(
        "over the fastest peer {:.1f}× ({:.1f}× without Numba), over scikit-learn {:.1f}× ({:.1f}×).".format(
            *gmean(ratios)
        )
    )


if __name__ == "__main__":
    main()
