"""One pool of threads for the whole process, with BLAS held to one thread while it is in use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
import sklearn.utils.extmath  # noqa: F401  (and scikit-learn's OpenMP)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _Cores:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.taken: list[int] = []  # what BLAS was allowed, for each limit of ours that is in force
        self.pools: dict[int, ThreadPoolExecutor] = {}
        self.local = threading.local()

    def pool(self, count: int) -> ThreadPoolExecutor:
        with self.lock:
            if count not in self.pools:
                self.pools[count] = ThreadPoolExecutor(
                    count, "zmixfw", initializer=setattr, initargs=(self.local, "serial", True)
                )
            return self.pools[count]

    def forget_threads(self) -> None:
        self.lock, self.pools = threading.RLock(), {}


_cores = _Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cores.forget_threads)


@cache
def _libraries(user_api: str) -> Any:
    return ThreadpoolController().select(user_api=user_api)


def _limits(user_api: str) -> list[int]:
    return [library.num_threads for library in _libraries(user_api).lib_controllers]


_cpu_count = cache(joblib.cpu_count)


def _allowed_without_blas() -> int:
    """Some BLAS libraries, such as Accelerate, cannot be asked. The same limits reach OpenMP."""
    given = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"))
    return max(
        min(_cpu_count(), *_limits("openmp"), *(int(text) for text in given if text.isdecimal()), 2**16), 1
    )


@contextmanager
def hold_blas() -> Iterator[int]:
    """Take over the threads that BLAS was allowed, so that limits set by joblib or the user apply to us.

    threadpoolctl needs each limit to be lifted by the thread that set it. So whoever finds BLAS unlimited
    limits it for a while, and the others leave it alone.
    """
    with ExitStack() as held:
        with _cores.lock:
            allowed = _limits("blas")
            if max(allowed, default=1) > 1:
                limit = ExitStack()
                limit.enter_context(_libraries("blas").limit(limits=1))
                if _limits("blas") == allowed:  # a thread of the user's is in charge of the limits
                    limit.close()
                else:
                    _cores.taken.append(min(allowed))
                    held.callback(_release, limit, min(allowed))
            count = max([*_cores.taken, min(allowed)]) if allowed else _allowed_without_blas()
        yield count


def _release(limit: ExitStack, count: int) -> None:
    with _cores.lock:
        _cores.taken.remove(count)
        limit.close()


def ordered_reduce(function: Callable[[T], R], merge: Callable[[R, R], R], items: Sequence[T]) -> R:
    """Map over threads, and merge in order. Few results wait at a time, so memory stays bounded."""
    with hold_blas() as count:
        if len(items) < 2 or count < 2 or getattr(_cores.local, "serial", False):
            return reduce(merge, map(function, items))
        pool = _cores.pool(count)
        waiting: deque[Future[R]] = deque()

        def results() -> Iterator[R]:
            for item in items:
                waiting.append(pool.submit(_held, function, item))
                if len(waiting) > 2 * count:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

        try:
            return reduce(merge, results())
        finally:
            wait(waiting)


def _held(function: Callable[[T], R], item: T) -> R:
    with hold_blas():  # some libraries' limits apply to one thread only
        return function(item)
