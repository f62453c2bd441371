"""Rows in single precision, and when the compiled loops are used."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import assert_never_falls, groups, peak_bytes, with_gaps
from zmixfw import Mixture, MixtureClassifier, load, save
from zmixfw.backends import Backend, MemoryRows
from zmixfw.softmax import UNDERFLOW, softmax


class Watched(MemoryRows):
    def reduce(self, function, merge):
        sums = super().reduce(function, merge)
        IN_SINGLE.append(sums.error > 0)
        return sums


class Watching(Backend):
    def prepare(self, rows):
        return Watched(rows.batches)


IN_SINGLE = []


def both(X, y=None, weights=None, **options):
    """Fits to the same numbers, in single and in double precision."""
    IN_SINGLE.clear()
    make, X = Mixture if y is None else MixtureClassifier, X.astype(np.float32)
    options = {"random_state": 0, "n_init": 1, "backend": Watching(), **options}
    return [make(**options).fit(rows, y, weights) for rows in (X, X.astype(float))]


@pytest.mark.parametrize("numba", ["1", "0"])
@pytest.mark.parametrize(
    ("kernel", "d"), [("full", 2), ("full", 12), ("full", 70), ("diagonal", 5), ("diagonal", 200)]
)
def test_steps_in_single_precision_follow_those_in_double(kernel, d, numba, monkeypatch):
    monkeypatch.setenv("ZMIXFW_NUMBA", numba)
    X, y = groups(2 / np.sqrt(d) * np.random.default_rng(1).normal(size=(5, d)), 1500)
    weights = 1 + np.arange(len(X)) % 2
    single, double = both(
        X + 1000, y % 2, weights, n_kernels=5, kernel=kernel, trainer="em", max_iter=3, tol=0
    )
    assert any(IN_SINGLE)
    np.testing.assert_allclose(single.history_, double.history_, 0, 1e-4 * weights.sum())
    np.testing.assert_allclose(single.model_.params["means"], double.model_.params["means"], 0, 1e-3)


@pytest.mark.parametrize("trainer", ["em", "auto"])
def test_a_slow_fit_neither_stops_early_nor_crawls(trainer):
    X, _ = groups([[0, 0], [1.5, 0], [60, 0]], 3000)
    single, double = both(
        X, n_kernels=3, trainer=trainer, tol=1e-8, init=np.repeat([0, 1, 2], 3000), max_iter=5000
    )
    assert any(IN_SINGLE)
    assert single.converged_
    assert_never_falls(single)
    assert single.score(X) == pytest.approx(double.score(X), abs=1e-7)
    assert single.n_iter_ < 2 * double.n_iter_


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: X * np.where(y, 1e-2, 1)[:, None] + 3e4 * y[:, None],
        lambda X, y: (X + 9 * y[:, None]) * 1e-20,
        lambda X, y: (X + 9 * y[:, None]) * 1e19,
        lambda X, y: np.vstack([[1e25, 0], X[1:] + 9 * y[1:, None]]),
        lambda X, y: with_gaps(X + 9 * y[:, None], 0.1),
    ],
    ids=["tight and distant", "tiny", "huge", "one wild cell", "gaps"],
)
def test_what_single_precision_cannot_hold_stays_right(change):
    X = change(*groups([[0, 0], [0, 0]], 5000)).astype(np.float32)
    single, double = both(X, n_kernels=2)
    assert single.score(X) == pytest.approx(double.score(X), abs=1e-5)


def test_single_rows_take_half_the_memory():
    X, _ = groups([[0] * 32, [3] * 32], 200_000)
    fit = Mixture(2, kernel="diagonal", n_init=1, max_iter=2, tol=0).fit
    single = X.astype(np.float32)
    assert (
        peak_bytes(lambda: fit(X)) - peak_bytes(lambda: fit(single)) > X.nbytes / 2 - 16e6
    )  # for a few batches


def test_the_compiled_exponential_is_accurate_in_single_precision():
    logs = np.vstack([np.zeros(9000), np.linspace(-36, 0, 9000)]).astype(np.float32)
    expected = 1 / (1 + np.exp(-logs[1].astype(float)))
    trimmed = logs.copy()
    softmax(logs, UNDERFLOW)
    np.testing.assert_allclose(logs[1], expected, 1e-6)
    softmax(trimmed)  # by default, what a sum with 1 would lose may be 0
    np.testing.assert_allclose(trimmed[1], expected, 1e-6, np.finfo(np.float32).eps / 50)


def test_a_back_end_is_not_saved(tmp_path):
    save(Mixture(backend=Watching()).fit([[0.0], [1.0]]), tmp_path / "model")
    assert load(tmp_path / "model").backend is None


def test_small_work_does_not_wait_for_a_compiler(tmp_path):
    program = """
import numpy as np, zmixfw
X = np.random.default_rng(0).normal(size=(9000, 6))
X[::5, 0] = np.nan
zmixfw.Mixture(4, n_init=1, max_iter=2, tol=0).fit(X).predict(X)
"""
    subprocess.run(
        [sys.executable, "-c", program], env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}, check=True
    )
    assert not list(tmp_path.rglob("*.nbc"))
