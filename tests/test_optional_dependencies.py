"""The contracts of threadpoolctl, Numba and the file system, and limits on the number of classes."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from tests.helpers import peak_bytes, three_classes
from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV, save
from zmixfw.compute import threads

X, y = three_classes()


def blas_limits():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def in_a_process(code, **environment):
    code = f"from tests.test_optional_dependencies import *\n{code}"
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment, text=True)


def fit_in_a_living_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(Mixture(2).fit, X).result()
        with threadpool_limits(3):
            assert blas_limits() == {3}


def overlap_two_fits():
    started, first_ended = threading.Barrier(2, timeout=60), threading.Event()

    def fit(is_first):
        def pause(progress):
            if progress.iteration == 1:
                started.wait()
                assert is_first or first_ended.wait(60)

        Mixture(2, max_iter=2, tol=0).fit(X, callback=pause)
        first_ended.set()

    for order in ([True, False], [False, True]):
        first_ended.clear()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fit, order))


def fail_in_a_pass():
    rows = np.tile(X, (100, 1))
    fitted, rows[-1] = Mixture().fit(rows), np.inf
    with pytest.raises(ValueError, match="infinity") as kept:
        fitted.predict(rows)
    return kept


def test_limits_are_as_they_were():
    code = """
before = blas_limits()
for work in (fit_in_a_living_thread, overlap_two_fits, fail_in_a_pass):
    kept = work()
    assert blas_limits() == before, work
    with threadpool_limits(3):
        assert blas_limits() == {3}, work
"""
    in_a_process(code, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2")


@pytest.mark.parametrize("how", ["threadpoolctl", "environment"])
def test_limits_hold_where_no_blas_is_found(how, monkeypatch):
    real = threads._libraries
    nothing = ThreadpoolController().select(internal_api="none")
    monkeypatch.setattr(threads, "_libraries", lambda api: nothing if api == "blas" else real(api))
    monkeypatch.setattr(threads, "_cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "3" if how == "environment" else "8")
    with threadpool_limits(3 if how == "threadpoolctl" else 8), threads.hold_blas() as count:
        assert count == 3


def test_a_fit_goes_on_when_numba_cannot_write_its_cache(tmp_path):
    pytest.importorskip("numba")
    code = """
from numba.core.caching import IndexDataCacheFile
def full(*_): raise OSError(errno.ENOSPC, "No space left on device")
IndexDataCacheFile.save = full
fitted = Mixture(3, n_init=1, tol=1e-2).fit(three_classes(400_000)[0])  # a small job would not compile
print(fitted.converged_, "zmixfw.compute.loops" in sys.modules)
"""
    assert in_a_process(code, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["True", "True"]


def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "kept.zmix").write_text("old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*kept\.zmix"):
        save(Mixture().fit(X), path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failed_write_names_the_file(step, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, step, full)
    with pytest.raises(OSError, match=r"No space.*wanted\.zmix"):
        save(Mixture().fit(X), tmp_path / "wanted.zmix")
    assert not list(tmp_path.iterdir())


def test_too_many_classes_are_named():
    rows, labels = np.random.default_rng(0).normal(size=(10_000, 2)), np.arange(10_000) // 2
    for estimator in (MixtureClassifier(), MixtureClassifierCV()):
        with pytest.raises(ValueError, match="5,000 classes"):
            estimator.fit(rows, labels)


def test_many_classes_may_share_a_few_kernels():
    labels = np.arange(40_000) // 2
    rows = np.random.default_rng(0).normal(30 * (labels % 8))[:, None]
    classifier = MixtureClassifier(8, n_init=2, max_iter=2, tol=0, random_state=0)
    assert peak_bytes(lambda: classifier.fit(rows, labels).predict(rows)) < 2e8  # rows × classes is 6.4 GB
    np.testing.assert_array_equal(classifier.predict(rows[:99]) % 8, labels[:99] % 8)
