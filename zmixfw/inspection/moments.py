"""The kernels' means and covariances in the user's units."""

import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.encoding import EncodedModel, Finding
from zmixfw.encoding.expectations import decoded_moments
from zmixfw.fitting.fitted import Fitted
from zmixfw.inspection.profiles import profiles, rows_from
from zmixfw.kernels import Kernel, Pool, Product, TiedGaussian


def holder(model: EncodedModel, name: str) -> tuple[Kernel, list[int]]:
    """The innermost family of a product that has this parameter, and its columns."""
    family, columns = model.kernel, list(range(model.encoding.n_columns + len(model.encoding.spiked)))
    while isinstance(family, Product) and (
        parts := [part for part in family.parts if name in part[0].domains()]
    ):
        family, columns = parts[0][0], [columns[place] for place in parts[0][1]]
    return family, columns


def gaussian_moments(model: EncodedModel, params: Arrays) -> tuple[list[int], Array, Array] | None:
    """If the kernels have Gaussians: their columns, and their decoded means (M, d) and covariances (M, d, d).

    Those are of the values that lie at no point mass.
    """
    if "means" not in params or not {"covariances", "variances"} & params.keys():
        return None
    means, columns = params["means"], holder(model, "means")[1]
    if means.shape[1:] != (len(columns),):
        return None
    covariances = params.get("covariances")
    if covariances is None:
        covariances = params["variances"].reshape(len(means), -1, 1) * np.eye(len(columns))
    findings = [model.encoding.findings.get(column, Finding()) for column in columns]
    if not all(finding.is_linear for finding in findings):
        means, covariances = decoded_moments(findings, means, covariances)
    return columns, means, covariances


def _numeric(fitted: Fitted) -> list[int]:
    """The numeric columns that the kernels describe."""
    is_numeric = fitted.schema.columns.n_levels == 0
    return [
        c for c, support in enumerate(fitted.model.supports) if is_numeric[c] and support.values != "given"
    ]


def _exact(fitted: Fitted) -> tuple[list[int], Array, Array] | None:
    """The Gaussians' moments, with the point masses counted in."""
    model = fitted.model
    found = gaussian_moments(model, model.params)
    if found is None or isinstance(holder(model, "means")[0], Pool):
        return None
    columns, means, covariances = found[0], np.array(found[1]), np.array(found[2])
    for column, shares in model.encoding.spike_shares(model.params).items():
        values = np.array(list(model.encoding.findings[column].spikes))
        if column in columns:
            place, others = columns.index(column), shares[:, -1]
            centres = np.column_stack([np.tile(values, (len(means), 1)), means[:, place]])
            means[:, place] = (shares * centres).sum(axis=1)
            variances = others * covariances[:, place, place] + (
                shares * (centres - means[:, [place]]) ** 2
            ).sum(axis=1)
            covariances[:, place] *= others[:, None]
            covariances[:, :, place] *= others[:, None]
            covariances[:, place, place] = variances
    return columns, means, covariances


def kernel_moments(fitted: Fitted) -> tuple[Array, Array] | None:
    """Means (M, d) and covariances (M, d, d) of the numeric columns. Only Gaussians' are exact."""
    numeric, exact = _numeric(fitted), _exact(fitted)
    if exact and exact[0] == numeric:
        return exact[1:]
    if not numeric:
        return None
    each = np.eye(fitted.model.n_kernels)
    try:
        draws, found = np.array(rows_from(fitted, each, None)), profiles(fitted, each)
    except NotImplementedError:
        return None
    means = np.where(np.isnan(found.spreads), draws.mean(axis=1), found.centres)
    cells = draws - draws.mean(axis=1, keepdims=True)
    covariances = cells.mT @ cells / draws.shape[1]
    if exact:
        columns = np.array(exact[0])
        means[:, columns], covariances[:, columns[:, None], columns] = exact[1:]
    return means[:, numeric], covariances[:, numeric][:, :, numeric]


def compact_covariances(fitted: Fitted) -> Array | None:
    """Shaped as scikit-learn's are for tied, diagonal and spherical kernels, where that loses nothing."""
    if (moments := kernel_moments(fitted)) is None:
        return None
    model, covariances = fitted.model, moments[1]
    if isinstance(holder(model, "covariances")[0], TiedGaussian) and (covariances == covariances[0]).all():
        return np.asarray(covariances[0])
    if "variances" not in model.params:
        return covariances
    variances = covariances.diagonal(0, 1, 2)
    is_round = model.params["variances"].ndim == 1 and (variances == variances[:, :1]).all()
    return np.array(variances[:, 0] if is_round else variances)
