"""One pool of threads for the whole process, with BLAS held to one thread while it is in use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _Cores:
    """BLAS limits are global, so the first user sets them and the last one restores them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.count = 1
        self.limiter: Any = None
        self.pools: dict[int, ThreadPoolExecutor] = {}
        self.local = threading.local()

    def pool(self) -> ThreadPoolExecutor:
        with self.lock:
            if self.count not in self.pools:
                self.pools[self.count] = ThreadPoolExecutor(
                    self.count, "zmixfw", initializer=setattr, initargs=(self.local, "serial", True)
                )
            return self.pools[self.count]

    def forget_threads(self) -> None:
        self.lock, self.pools = threading.Lock(), {}


_cores = _Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cores.forget_threads)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def hold_blas() -> Iterator[None]:
    """Take over the threads that BLAS was allowed, so that limits set by joblib or the user apply to us."""
    with _cores.lock:
        if _cores.users == 0:
            allowed = [library.num_threads for library in _blas().lib_controllers]
            _cores.count = min(allowed, default=os.cpu_count() or 1)
            _cores.limiter = _blas().limit(limits=1)
        _cores.users += 1
    try:
        yield
    finally:
        with _cores.lock:
            _cores.users -= 1
            if _cores.users == 0:
                _cores.limiter.restore_original_limits()


def ordered_map(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Map over threads, in order. Only a few results wait at a time, so memory does not grow with items."""
    with hold_blas():
        if len(items) < 2 or _cores.count < 2 or getattr(_cores.local, "serial", False):
            yield from map(function, items)
            return
        pool = _cores.pool()
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * _cores.count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
