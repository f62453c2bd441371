"""Numba versions of the loops over missing cells. Import this through `zmixfw.compute.compiled` only.

Pairs of a row and a kernel lie side by side in the last axis, so that one instruction serves several. All the
rows in one call miss k cells, whose columns are in `gaps` (rows, k).
"""

import numpy as np

from zmixfw.arrays import Array
from zmixfw.compute.loops import compile_for

LANES = 64


@compile_for("(f8[:, :, ::1], intp[:, ::1], intp[::1], intp[::1], intp, f8[:, :, ::1])")
def _gather(matrices: Array, gaps: Array, places: Array, kernels: Array, count: int, out: Array) -> None:
    """The lower triangles of each pair's block of its kernel's matrix."""
    for lane in range(count):
        j, place = np.uintp(kernels[lane]), np.uintp(places[lane])
        for a in range(gaps.shape[1]):
            row = np.uintp(gaps[place, a])
            for b in range(a + 1):
                out[a, b, lane] = matrices[j, row, np.uintp(gaps[place, b])]


@compile_for("(f8[:, :, ::1], f8[:, ::1], f8[::1])")
def _invert(blocks: Array, work: Array, log_volumes: Array) -> None:
    """Sweep lower triangles to their whole inverses, in place, and give the log-determinants."""
    k, scales, products = len(blocks), work[-1], work[-2]
    log_volumes[:], products[:] = 0, 1
    for p in range(k):
        pivots = blocks[p, p]
        for i in range(LANES):
            scales[i] = 1 / pivots[i]
            products[i] *= pivots[i]
        if p == k - 1 or not 1e-50 < products.min() <= products.max() < 1e50:
            for i in range(LANES):
                log_volumes[i] += np.log(products[i])
            products[:] = 1
        for a in range(k):
            line, kept = blocks[max(a, p), min(a, p)], work[a]
            for i in range(LANES):
                kept[i] = line[i]
                line[i] *= scales[i]
        for a in range(k):
            scaled = blocks[max(a, p), min(a, p)]
            for b in range(a + 1 if a != p else 0):
                if b != p:
                    target, other = blocks[a, b], work[b]
                    for i in range(LANES):
                        target[i] -= scaled[i] * other[i]
        for i in range(LANES):
            pivots[i] = -scales[i]
    for a in range(k):
        for b in range(a + 1):
            lower, upper = blocks[a, b], blocks[b, a]
            for i in range(LANES):
                upper[i] = lower[i] = -lower[i]


@compile_for(
    "(f8[:, :, ::1], f8[:, :, ::1], intp[::1], intp[:, ::1], f8[:, :, ::1], f8[:, :, ::1], f8[:, :, ::1])"
)
def condition(
    precisions: Array,
    rounding_curvatures: Array,
    rows: Array,
    gaps: Array,
    pulls: Array,
    deviations: Array,
    out: Array,
) -> None:
    """Fill the gaps in `deviations` (m, d, n), and `out` (2, m, n) with log |P[m, m]| and tr(C B[m, m])."""
    k, n_pairs = gaps.shape[1], len(rows) * len(precisions)
    blocks, others, work = np.zeros((k, k, LANES)), np.zeros((k, k, LANES)), np.zeros((k + 2, LANES))
    places, kernels, sums = np.zeros(LANES, np.intp), np.zeros(LANES, np.intp), np.zeros((3, LANES))
    kernel = place = 0
    for start in range(0, n_pairs, LANES):
        count = min(LANES, n_pairs - start)
        for lane in range(count):
            kernels[lane], places[lane] = kernel, place
            kernel, place = (kernel, place + 1) if place + 1 < len(rows) else (kernel + 1, 0)
        _gather(precisions, gaps, places, kernels, LANES, blocks)
        _invert(blocks, work, sums[0])
        unobserved_penalty, guesses = sums[1], sums[2]
        if len(rounding_curvatures):
            _gather(rounding_curvatures, gaps, places, kernels, count, others)
            unobserved_penalty[:] = 0
            for a in range(k):
                for b in range(a + 1):
                    left, right, times = blocks[a, b], others[a, b], 1.0 if a == b else 2.0
                    for i in range(LANES):
                        unobserved_penalty[i] += times * left[i] * right[i]
        for lane in range(count):
            j, row = kernels[lane], rows[places[lane]]
            out[0, j, row], out[1, j, row] = sums[0, lane], unobserved_penalty[lane]
            for a in range(k):
                work[a, lane] = pulls[j, gaps[places[lane], a], row]
        for a in range(k):
            guesses[:] = 0
            for b in range(k):
                left, right = blocks[a, b], work[b]
                for i in range(LANES):
                    guesses[i] -= left[i] * right[i]
            for lane in range(count):
                deviations[kernels[lane], gaps[places[lane], a], rows[places[lane]]] = guesses[lane]


@compile_for("(f8[:, :, ::1], f8[:, :, ::1], f8[:, :, ::1], f8[:, :, ::1])")
def _sandwich(outer: Array, inner: Array, half: Array, out: Array) -> None:
    """The lower triangles of outer @ inner @ outer, from those of `inner`."""
    k = len(outer)
    half[:], out[:] = 0, 0
    for a in range(k):
        for b in range(k):
            for c in range(k):
                target, left, right = half[a, b], outer[a, c], inner[max(b, c), min(b, c)]
                for i in range(LANES):
                    target[i] += left[i] * right[i]
        for b in range(a + 1):
            for c in range(k):
                target, left, right = out[a, b], half[a, c], outer[c, b]
                for i in range(LANES):
                    target[i] += left[i] * right[i]


@compile_for(
    "(f8[:, :, ::1], f8[:, :, ::1], intp[:, ::1], intp[::1], intp[::1], f8[::1], f8[::1], f8[:, :, :, ::1])"
)
def add_covariances(
    precisions: Array,
    rounding_curvatures: Array,
    gaps: Array,
    places: Array,
    kernels: Array,
    resp: Array,
    weights: Array,
    out: Array,
) -> None:
    """Add these pairs' resp · C + weights · C B C, and weights · C, to the lower triangles of `out`."""
    k = gaps.shape[1]
    space = np.zeros((4, k, k, LANES))
    blocks, others, half, blurred = space[0], space[1], space[2], space[3]
    work, volumes, lanes = np.zeros((k + 2, LANES)), np.zeros(LANES), np.arange(LANES)
    for start in range(0, len(places), LANES):
        pairs = np.minimum(start + lanes, len(places) - 1)
        _gather(precisions, gaps, places[pairs], kernels[pairs], LANES, blocks)
        _invert(blocks, work, volumes)
        if len(rounding_curvatures):
            _gather(rounding_curvatures, gaps, places[pairs], kernels[pairs], LANES, others)
            _sandwich(blocks, others, half, blurred)
        for lane in range(min(LANES, len(places) - start)):
            pair = start + lane
            j, place = np.uintp(kernels[pair]), np.uintp(places[pair])
            for a in range(k):
                row = np.uintp(gaps[place, a])
                for b in range(a + 1):
                    out[0, j, row, np.uintp(gaps[place, b])] += resp[pair] * blocks[a, b, lane]
                for b in range(a + 1 if len(rounding_curvatures) else 0):
                    out[0, j, row, np.uintp(gaps[place, b])] += weights[pair] * blurred[a, b, lane]
                    out[1, j, row, np.uintp(gaps[place, b])] += weights[pair] * blocks[a, b, lane]
