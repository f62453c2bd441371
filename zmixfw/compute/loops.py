"""Numba versions of the hot loops. Import this through `zmixfw.compute.compiled` only."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from zmixfw.arrays import Array


def compile_for(signature: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """In the signature, "real" stands for both precisions."""
    signatures = sorted({signature.replace("real", precision) for precision in ("f4", "f8")})
    options: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}

    def compiled(function: Callable[..., Any]) -> Any:
        # With a signature, Numba compiles and caches now, so trouble with its cache cannot surface in a fit.
        try:
            return numba.njit(signatures, cache=True, **options)(function)
        except Exception:  # the cache is damaged, the disk is full, or there is nowhere to write
            return numba.njit(signatures, **options)(function)

    return compiled


_LANES = 16  # running sums side by side, so that none waits for the one before
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))


@compile_for("(f8,)")
def _exp(x: float) -> Any:
    """exp on [-700, 0] in plain arithmetic, which the compiler vectorises; the C library's does not."""
    shifted = x * 1.4426950408889634 + _ROUNDER
    twos = shifted - _ROUNDER
    rest = x - twos * _LN2_HIGH - twos * _LN2_LOW
    # Estrin's scheme: its products are independent, where each of Horner's waits for the last.
    c, square = _TAYLOR, rest * rest
    low = c[0] + c[1] * rest + (c[2] + c[3] * rest) * square
    middle = c[4] + c[5] * rest + (c[6] + c[7] * rest) * square
    high = c[8] + c[9] * rest + (c[10] + c[11] * rest) * square
    fourth = square * square
    series = low + fourth * (middle + fourth * (high + fourth * c[12]))
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


_SINGLES = tuple(map(np.float32, [1.442695, 1.5 * 2.0**23, 0.693359375, -2.1219444e-4, *_TAYLOR[:7]]))


@compile_for("(f4,)")
def _single_exp(x: Any) -> Any:
    """The same on [-80, 0] in single precision."""
    log2_e, rounder, ln2_high, ln2_low, c0, c1, c2, c3, c4, c5, c6 = _SINGLES
    shifted = x * log2_e + rounder
    twos = shifted - rounder
    rest = x - twos * ln2_high - twos * ln2_low
    square = rest * rest
    series = c0 + c1 * rest + square * (c2 + c3 * rest + square * (c4 + c5 * rest + square * c6))
    return series * np.int32((np.float32(shifted).view(np.int32) + 127) << 23).view(np.float32)


@compile_for("(real[:, ::1], f8)")
def softmax(values: Array, floor: float) -> tuple[Array, Array]:
    m, n = values.shape
    peaks, totals, least = values[0].copy(), np.zeros(n, values.dtype), values.dtype.type(floor)
    for j in range(1, m):
        row = values[j]
        for i in range(n):
            peaks[i] = np.maximum(peaks[i], row[i])
    for j in range(m):
        row = values[j]
        for i in range(n):
            gap = row[i] - peaks[i]
            value = values.dtype.type(_single_exp(np.float32(gap)) if values.itemsize == 4 else _exp(gap))
            value = values.dtype.type(0) if gap <= least else value
            row[i] = value
            totals[i] += value
    scales = values.dtype.type(1) / totals
    for j in range(m):
        row = values[j]
        for i in range(n):
            row[i] *= scales[i]
    return peaks, totals


@compile_for("(real[:, ::1], intp)")
def fill_products(terms: Array, d: int) -> None:
    place = d + 1
    for a in range(1, d + 1):
        for b in range(a, d + 1):
            left, right, out = terms[a], terms[b], terms[place]
            for i in range(len(out)):
                out[i] = left[i] * right[i]
            place += 1


@compile_for("(real[:, ::1], intp)")
def _nonzero(weights: Array, limit: int) -> tuple[Array, Array, Array]:
    """The weights that are not 0, their rows, and where each kernel's end. No ends if they exceed `limit`."""
    m, n = weights.shape
    values, places = np.empty(limit + 2 * n, weights.dtype), np.empty(limit + 2 * n, np.uint32)
    ends, count = np.zeros(m + 1, np.uint32), 0
    for j in range(m):
        for i in range(n):
            values[count], places[count] = weights[j, i], i
            count += weights[j, i] != 0
        if count > limit * (j + 1) // m + n // 2:
            return values, places, ends[:0]
        ends[j + 1] = count
    return values, places, ends


@compile_for("(real[:, ::1], real[:, ::1], intp)")
def sparse_gram(weights: Array, terms: Array, limit: int) -> Array | None:
    """The weighted sums of the products of each pair of terms, or None if over `limit` weights are not 0."""
    (values, places, ends), size = _nonzero(weights, limit), len(terms)
    if not len(ends):
        return None
    sums, space = np.zeros((len(weights), size * (size + 1) // 2)), np.empty((2, terms.size), terms.dtype)
    for j in range(len(weights)):
        rows, shares = places[ends[j] : ends[j + 1]], values[ends[j] : ends[j + 1]]
        plain = space[0, : size * len(rows)].reshape((size, len(rows)))
        weighted = space[1, : size * len(rows)].reshape((size, len(rows)))
        for a in range(size):
            for k in range(len(rows)):
                plain[a, k] = cell = terms[a, rows[k]]
                weighted[a, k] = cell * shares[k]
        gram, place = np.dot(weighted, plain.T), 0
        for a in range(size):
            for b in range(a, size):
                sums[j, place] = gram[a, b]
                place += 1
    return sums


@compile_for("(real[:, ::1], real[:, ::1], intp)")
def sparse_product(weights: Array, terms: Array, limit: int) -> Array | None:
    """weights @ terms.T over the weights that are not 0, or None if there are more than `limit`."""
    (values, places, ends), m = _nonzero(weights, limit), len(weights)
    if not len(ends):
        return None
    sums, last = np.empty((m, len(terms))), len(terms) - 1
    for p in range(0, len(terms), 4):  # four sums at a time, so that none waits for the one before
        rows = p, min(p + 1, last), min(p + 2, last), min(p + 3, last)
        first, second, third, fourth = terms[rows[0]], terms[rows[1]], terms[rows[2]], terms[rows[3]]
        for j in range(m):
            a = b = c = d = 0.0
            for k in range(ends[j], ends[j + 1]):
                value, i = values[k], places[k]
                a, b, c, d = (
                    a + value * first[i],
                    b + value * second[i],
                    c + value * third[i],
                    d + value * fourth[i],
                )
            sums[j, rows[0]], sums[j, rows[1]], sums[j, rows[2]], sums[j, rows[3]] = a, b, c, d
    return sums


@compile_for("(real[::1], real[::1], real[::1])")
def _objective(peaks: Array, totals: Array, weights: Array) -> float:
    """The weighted sum of peaks + log(totals). Without weights, a few logarithms of products serve."""
    if len(weights):
        return float((weights * (peaks + np.log(totals))).sum())
    sums, products = np.zeros(_LANES), np.ones(_LANES)
    for start in range(0, len(totals), _LANES):
        some_peaks, some_totals = peaks[start : start + _LANES], totals[start : start + _LANES]
        for i in range(len(some_totals)):
            sums[i] += some_peaks[i]
            products[i] *= some_totals[i]
    return float(sums.sum() + np.log(products).sum())


@compile_for("(Array(real, 2, 'A', readonly=True), real[:, ::1], real[:, ::1], real[::1], f8, intp)")
def block_step(
    columns: Array, centre: Array, coefficients: Array, weights: Array, floor: float, tile: int
) -> tuple[float, Array]:
    """A Gaussian pass over `columns` (d, n), in tiles that stay in the cache. `centre` (2, d) is a sum.

    Returns Σ weights · log Σ_j exp(coefficients_j · terms), and the terms' sums (m, T) under the posteriors.
    """
    d, (m, n_terms), total = len(columns), coefficients.shape, 0.0
    sums, part = np.zeros((m, n_terms)), np.empty_like(coefficients)
    buffer = np.empty((m + n_terms) * tile, columns.dtype)
    for first in range(0, columns.shape[1], tile):
        n = min(tile, columns.shape[1] - first)
        terms, resp = buffer[: n_terms * n].reshape((n_terms, n)), buffer[-m * n :].reshape((m, n))
        terms[0] = 1
        for a in range(d):
            cells, linear, square = columns[a, first : first + n], terms[1 + a], terms[1 + d + a]
            high, low = centre[0, a], centre[1, a]
            for i in range(n):
                linear[i] = cells[i] - high - low
            for i in range(n):
                square[i] = linear[i] * linear[i]
        if n_terms > 2 * d + 1:
            fill_products(terms, d)
        np.dot(coefficients, terms, resp)
        peaks, totals = softmax(resp, floor)
        tile_weights = weights[first : first + n]
        total += _objective(peaks, totals, tile_weights)
        if len(tile_weights):
            resp *= tile_weights
        np.dot(resp, terms.T, part)
        sums += part
    return total, sums
