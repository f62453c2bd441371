"""Expectations in the user's units, which are not the decoded expectations in Z."""

from collections.abc import Sequence

import numpy as np
from scipy.special import factorial

from zmixfw.arrays import Array, Arrays, slices, take
from zmixfw.encoding.finding import Finding
from zmixfw.encoding.table import Encoding
from zmixfw.kernels import Kernel
from zmixfw.kernels.shortcuts import evaluator_for

NODES, MASSES = np.polynomial.hermite_e.hermegauss(15)
MASSES = MASSES / MASSES.sum()
NEGLIGIBLE_SHARE = 1e-4
PROBED_CELLS = 2**16


def expected_cells(encoding: Encoding, kernel: Kernel, params: Arrays, X: Array, resp: Array) -> Array:
    """(n, d): each cell's expectation given its row's other cells, and the posteriors `resp` (n, M)."""
    Z = encoding.encode(X)
    expected = np.array(kernel.impute(params, Z, resp)[:, : X.shape[1]])
    columns = [c for c, finding in encoding.changed.items() if finding.spikes or not finding.is_linear]
    gaps = np.isnan(X) & np.isin(np.arange(X.shape[1]), columns)
    shares = np.where(resp > NEGLIGIBLE_SHARE, resp, 0) * gaps.any(axis=1, keepdims=True)
    totals = np.zeros(X.shape)
    for j in np.flatnonzero(shares.any(axis=0)):
        rows = np.flatnonzero(shares[:, j])
        means = _kernel_means(encoding, kernel, take(params, slice(j, j + 1)), Z[rows], gaps[rows])
        totals[rows] += shares[rows, j, None] * means
    return np.asarray(np.divide(totals, shares.sum(axis=1, keepdims=True), out=expected, where=gaps))


def _kernel_means(encoding: Encoding, kernel: Kernel, params: Arrays, Z: Array, gaps: Array) -> Array:
    """The same under one kernel, for the cells that `gaps` (n, d) marks."""
    means = np.array(kernel.impute(params, Z, np.ones((len(Z), 1))))
    for column, finding in encoding.changed.items():
        if not finding.is_linear and len(rows := np.flatnonzero(gaps[:, column])):
            deviations = _deviations(kernel, params, Z[rows], column, means[rows, column])
            nodes = means[rows, column, None] + deviations[:, None] * NODES
            cells = finding.decoded(nodes, to_values=False)
            means[rows, column] = (cells if finding.heaps else cells.clip(*encoding.ends[:, column])) @ MASSES
    for column, ((*at_spikes, elsewhere),) in encoding.spike_shares(params).items():
        spikes = list(encoding.findings[column].spikes)
        means[:, column] = np.dot(at_spikes, spikes) + elsewhere * means[:, column]
    return means[:, : gaps.shape[1]]


def _deviations(kernel: Kernel, params: Arrays, Z: Array, column: int, means: Array) -> Array:
    """The deviation of a missing cell that the curvature of the log-density at its mean implies."""
    evaluator, curvatures = evaluator_for(kernel, params), np.zeros(len(Z))
    nudge = 1e-3 * max(abs(means).max(), 1)  # for a Gaussian, any size gives the same curvature
    for rows in slices(0, len(Z), max(PROBED_CELLS // Z.shape[1], 1)):
        probes = np.array(Z[rows], order="F")
        for offset, factor in ((-nudge, -1), (0, 2), (nudge, -1)):
            probes[:, column] = means[rows] + offset
            curvatures[rows] += factor * evaluator(probes, slice(None))[0][0] / nudge**2
    return np.asarray(np.where(curvatures > 0, curvatures, np.inf) ** -0.5)


def decoded_moments(findings: Sequence[Finding], means: Array, covariances: Array) -> tuple[Array, Array]:
    """The means (M, d) and covariances (M, d, d) of Gaussians in Z once decoded, by Mehler's expansion."""
    deviations = np.sqrt(covariances.diagonal(0, 1, 2))
    nodes = means[..., None] + deviations[..., None] * NODES
    cells = np.stack([finding.decoded(nodes[:, c], to_values=False) for c, finding in enumerate(findings)], 1)
    orders = np.arange(len(NODES))
    terms = (
        cells * MASSES @ np.polynomial.hermite_e.hermevander(NODES, orders[-1]) / np.sqrt(factorial(orders))
    )
    correlations = covariances / deviations[:, None] / deviations[:, :, None]
    products = (correlations**k * terms[:, None, :, k] * terms[:, :, None, k] for k in orders[1:])
    return terms[..., 0], np.asarray(sum(products))
