"""Let a Dask worker reuse the memory of one block for the next.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set. The GNU C library then maps fresh pages for every
array above 128 KiB, which makes a pass two to three times slower.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
DEFAULT_MMAP, LARGEST_MMAP = 2**17, 2**25

_lock = threading.Lock()
_users: set[int] = set()


def _set_thresholds(mmap: int, trim: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_THRESHOLD, mmap)
    mallopt(M_TRIM_THRESHOLD, trim)


@contextmanager
def reuse_memory() -> Iterator[None]:
    """Use the thresholds that an untuned process reaches. The last thread to leave restores the worker's."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdigit() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        yield
        return
    with _lock:
        _users.add(threading.get_ident())
        _set_thresholds(LARGEST_MMAP, 2 * LARGEST_MMAP)
    try:
        yield
    finally:
        with _lock:
            _users.discard(threading.get_ident())
            if not _users:
                _set_thresholds(DEFAULT_MMAP, min(int(trim), 2**31 - 1))
