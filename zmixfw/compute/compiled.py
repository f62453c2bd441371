"""The switch between NumPy and the optional Numba loops.

Compiling them takes seconds, once for each installation. Until a large job has done that, NumPy serves.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

MIN_CELLS = 8192  # smaller blocks gain too little to repay loading Numba
LARGE_JOB = 10**6  # pairs of a row and a kernel in one pass

_may_compile = False
_lock = threading.RLock()


def allow_compiling() -> None:
    global _may_compile
    _may_compile = True


@contextmanager
def _from_cache_only() -> Iterator[None]:
    event, thread = import_module("numba.core.event"), threading.current_thread()

    def refuse(*_: Any) -> None:
        if threading.current_thread() is thread:
            raise ImportError("The loops are not compiled yet.")

    listener = type("Refusal", (event.Listener,), {"on_start": refuse, "on_end": lambda *_: None})
    with event.install_listener("numba:compile", listener()):
        yield


@cache
def _load(module: str, may_compile: bool) -> Any:
    try:
        with _lock, nullcontext() if may_compile else _from_cache_only():
            return import_module(f"zmixfw.compute.{module}")
    except ImportError:
        return None


def loops_for(cells: int, module: str = "loops") -> Any:
    """The compiled loops, or None if the block is small, they are not at hand, or `ZMIXFW_NUMBA=0`."""
    is_wanted = cells >= MIN_CELLS and os.environ.get("ZMIXFW_NUMBA") != "0"
    return _load(module, _may_compile) if is_wanted else None
