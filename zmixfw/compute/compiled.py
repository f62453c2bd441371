"""The switch between NumPy and the optional Numba loops."""

import os
from functools import cache
from importlib import import_module
from typing import Any

# Smaller blocks gain too little to repay loading Numba.
MIN_CELLS = 8192


@cache
def _load(module: str) -> Any:
    try:
        return import_module(f"zmixfw.compute.{module}")
    except ImportError:
        return None


def loops_for(cells: int, module: str = "loops") -> Any:
    """The compiled loops, or None if the block is small, Numba is absent or `ZMIXFW_NUMBA=0`."""
    return _load(module) if cells >= MIN_CELLS and os.environ.get("ZMIXFW_NUMBA") != "0" else None
