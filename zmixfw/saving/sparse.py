"""Matrices in which most entries are alike, as those of kernels by classes are with many classes."""

import math
from typing import Any

import numpy as np

from zmixfw.arrays import Array

MIN_VALUES = 1024
MAX_VALUES = 2**24  # what the sparse matrices of one file may become. Past that, they are written in full


def packed(array: Array) -> dict[str, Any] | None:
    """The fields of a sparse matrix, or None if that would save little."""
    if array.ndim != 2 or array.size < MIN_VALUES or array.dtype.kind not in "biuf":
        return None
    flat = array.ravel()
    for fill in (flat.min(), flat.max()):
        if len(places := np.flatnonzero(flat != fill)) < flat.size / 4:
            return {"shape": list(array.shape), "fill": fill.item(), "places": places, "values": flat[places]}
    return None


def unpacked(fields: dict[str, Any], allowance: int) -> Array:
    shape, values = fields["shape"], fields["values"]
    if len(shape) != 2 or min(shape) < 1 or math.prod(shape) > allowance or values.dtype.itemsize > 8:
        raise ValueError(f"it is damaged: its sparse matrices would become more than {MAX_VALUES:,} numbers.")
    array = np.full(shape, fields["fill"], values.dtype)
    array.put(fields["places"], values)
    return array
