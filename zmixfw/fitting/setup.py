"""From an estimator's options and a survey of the data, to the parts of a training problem."""

from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays, take
from zmixfw.data.columns import Columns
from zmixfw.data.schema import Schema
from zmixfw.data.source import Source
from zmixfw.domains import Chart, Domain
from zmixfw.encoding import EncodedModel, EncodedSurvey, Encoding
from zmixfw.init.kmeans import rough_groups
from zmixfw.init.methods import KINDS
from zmixfw.kernels.base import Kernel
from zmixfw.kernels.categorical import Spikes
from zmixfw.kernels.contaminated import WILD
from zmixfw.model import MixtureModel
from zmixfw.survey import Survey
from zmixfw.survey.sketch import SAMPLE_ROWS, sketch

MAX_KERNELS = SAMPLE_ROWS // 2


def bind(kernel: Kernel, survey: Survey, n_kernels: int, groups: Array | None = None) -> Kernel:
    """Fix the family's prior. Its scale comes from `groups` (s,), or else from a rough clustering."""
    if n_kernels > MAX_KERNELS:
        raise ValueError(f"n_kernels is {n_kernels}, and the limit is {MAX_KERNELS}.")
    kernel.check_data(survey, n_kernels)
    bound = kernel.bind(survey, _rough_groups(kernel, survey) if groups is None else groups)
    if not bound.domains():
        raise ValueError(
            f"{type(kernel).__name__} needs a parameter. If none is trained, give one as Fixed()."
        )
    for name in (name for name, domain in bound.domains().items() if not isinstance(domain, Domain)):
        raise ValueError(f"{type(kernel).__name__}.domains must give {name!r} an instance, such as Real().")
    return bound


def _rough_groups(kernel: Kernel, survey: Survey) -> Array:
    """A search binds many families, and most of them measure distance alike."""
    points = kernel.embed(survey)
    if (key := ("rough groups", hash(points.tobytes()))) not in survey.memo:
        survey.memo[key] = rough_groups(points, survey)
    return np.asarray(survey.memo[key])


def is_labels(init: Any) -> bool:
    return not isinstance(init, str | MixtureModel | Seeds) and np.ndim(init) == 1


def check_init(init: Any) -> None:
    if not (
        is_labels(init)
        or isinstance(init, MixtureModel)
        or (isinstance(init, str) and init in ("auto", *KINDS))
    ):
        got = f"an array of shape {np.shape(init)}" if np.ndim(init) else repr(init)
        raise ValueError(
            f"init must be a MixtureModel, a label for each row, or one of {['auto', *KINDS]}; got {got}."
        )


class Seeds(NamedTuple):
    """A sample of the rows (s, d), and their weights (s, M) in the kernels that their labels name."""

    X: Array
    resp: Array

    @classmethod
    def of(cls, source: Source, columns: Columns) -> "Seeds":
        """From rows whose labels are kernels. A row with a missing label is in none."""
        schema = attrs.evolve(Schema.discover(source, np.nan), columns=columns)
        found = sketch(rows := source.rows(schema.batches), len(schema.classes))
        survey = found.survey(rows, columns.names, columns.n_levels)
        return cls(
            survey.X, (survey.labels[:, None] == np.arange(len(schema.classes))) * survey.weights[:, None]
        )

    def model(self, kernel: Kernel, encoding: Encoding, n_kernels: int, n_classes: int) -> MixtureModel:
        if (count := self.resp.shape[1]) != n_kernels:
            raise ValueError(f"init has {count} different labels, but n_kernels is {n_kernels}.")
        shares = self.resp.sum(axis=0) / self.resp.sum()
        return MixtureModel(
            kernel, kernel.init(encoding.encode(self.X), self.resp), np.tile(shares[:, None], n_classes)
        )


def _spikes(encoding: Encoding) -> dict[int, list[float]]:
    return {column: list(encoding.findings[column].spikes) for column in encoding.spiked}


def checked_start(start: MixtureModel, kernel: Kernel, survey: EncodedSurvey) -> MixtureModel:
    """A model to start from must fit the family, classes and columns. It may lack spikes and wild cells."""
    n_classes, n_features = len(survey.totals) - 1, len(survey.names)
    if start.n_classes != n_classes:
        raise ValueError(f"The starting model has {start.n_classes} classes, but the data has {n_classes}.")
    params, template = dict(start.params), kernel.init(survey.X, survey.weights[:, None])
    if not isinstance(start, EncodedModel) or _spikes(start.encoding) != _spikes(survey.encoding):
        params.pop(Spikes.parameter, None)
    for name in (Spikes.parameter, WILD):
        if name in template:
            params.setdefault(name, template[name].repeat(start.n_kernels, axis=0))
        else:
            params.pop(name, None)
    try:
        start = MixtureModel(kernel, params, start.weights, start.class_prior, start.z, start.parents)
    except ValueError as error:
        raise ValueError(f"The starting model does not fit the kernel option: {error}") from None
    for name, values in take(start.params, slice(1)).items():
        if values.shape != template[name].shape:
            raise ValueError(
                f"In the starting model, each kernel's {name!r} has shape {values.shape[1:]}, but this data "
                f"({n_features} features) needs {template[name].shape[1:]}."
            )
    return start


def check_ties(start: MixtureModel) -> None:
    """A starting model must share between its kernels whatever its family does."""
    for name, domain in start.kernel.domains().items():
        if domain.is_shared and not _keeps_ties(name, domain, start.params):
            part = "" if domain.tied else ", as far as its form shares it,"
            raise ValueError(
                f"{type(start.kernel).__name__} needs the same {name!r}{part} in every starting kernel."
            )


def _keeps_ties(name: str, domain: Domain, params: Arrays) -> bool:
    chart = Chart({name: domain}, params)
    rebuilt = chart.from_free(np.where(chart.tied, chart.origin[0], chart.origin))[name]
    return np.allclose(rebuilt, params[name], 1e-6, 1e-9 * abs(params[name]).max())


def frozen_names(frozen: Any, kernel: Kernel) -> frozenset[str]:
    known = [*kernel.domains(), "weights"]
    names = [frozen] if isinstance(frozen, str) else frozen
    if not isinstance(names, list | tuple | set | frozenset) or not all(name in known for name in names):
        raise ValueError(f"frozen must list some of {known}; got {frozen!r}.")
    return frozenset(names)


def class_prior(given: Any, classes: Array, totals: Array) -> Array:
    if isinstance(given, str) and given == "balanced":
        return np.asarray((totals[:-1] > 0) / np.count_nonzero(totals[:-1]))
    if given is None:
        shares: Array = totals[:-1] / totals[:-1].sum()
        return shares
    listed = [given.get(label) for label in classes.tolist()] if hasattr(given, "keys") else given
    try:
        prior = np.array(listed, dtype=float)
    except (TypeError, ValueError):
        prior = np.empty(0)
    if prior.shape != classes.shape or not (prior >= 0).all() or abs(prior.sum() - 1) > 1e-6:
        raise ValueError(
            f"class_prior must give a probability for each of {classes.tolist()}, summing to 1, "
            f"or be 'balanced'; got {given!r}."
        )
    return np.asarray(prior / prior.sum())
