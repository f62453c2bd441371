"""The migration from format 2, in which families that wrapped others did the work of the encoding."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from zmixfw.arrays import Array, Arrays
from zmixfw.encoding import EncodedModel, Encoding, Finding
from zmixfw.kernels import Contaminated, Kernel, Pool, Product, Spikes, Transformed
from zmixfw.kernels.contaminated import WILD
from zmixfw.model import MixtureModel
from zmixfw.saving import fields, values
from zmixfw.saving.fields import Fields

SENTINEL_SHARE = 1e-12  # these models never drew a sentinel, nor counted it in a mean


class _Screened(Kernel):
    """A family that saw spikes, sentinels and wild cells as gaps. `findings` has each column's fields."""

    family: Any = "full"
    findings: Any = None
    spike_prior: float | None = None


class OldModel(NamedTuple):
    """A model's fields, until its estimator gives the number of columns and their ends."""

    fields: Fields


def _part(f: Fields) -> Any:
    return _Screened(**f["options"]) if (f["kind"], f["name"]) == ("kernel", "screened") else values.part(f)


def _unscreened(option: Any) -> Any:
    """An option without `Screened`, which estimators now replace by themselves."""
    if isinstance(option, _Screened):
        return _unscreened(option.family)
    if isinstance(option, OldModel):
        return migrated(option)
    if isinstance(option, list | tuple):
        return type(option)(map(_unscreened, option))
    if isinstance(option, Kernel):
        return option.replace(
            **{name: _unscreened(value) for name, value in option.get_params(deep=False).items()}
        )
    return option


def _unwrapped(kernel: Any, columns: list[int], knots: dict[int, Array]) -> Any:
    """A bound family without `Transformed`, whose knots are collected by column."""
    if isinstance(kernel, Transformed):
        knots |= {columns[place]: np.array(pairs) for place, pairs in kernel.knots.items()}
        return _unwrapped(kernel.family, columns, knots)
    if isinstance(kernel, Product):
        parts = [
            (_unwrapped(family, [columns[c] for c in places], knots), places)
            for family, places in kernel.parts
        ]
        return kernel.replace(parts=parts)
    if isinstance(kernel, Pool):
        parts = [(_unwrapped(family, columns, knots), count) for family, count in kernel.parts]
        return kernel.replace(parts=parts, rest=_unwrapped(kernel.rest, columns, knots))
    return kernel


def _width(kernel: Kernel, params: Arrays) -> int:
    """The number of columns of a model that has no estimator."""
    if isinstance(kernel, Product):
        return sum(len(columns) for _, columns in kernel.parts)
    if isinstance(kernel, Transformed):
        return _width(kernel.family, params)
    return int(kernel.sample(params, np.zeros(1, dtype=int), np.random.default_rng(0)).shape[1])


def _with_sentinels(old: Mapping[int, Fields], by_spike: Array | None, totals: Array) -> Array:
    """The probabilities or counts (M, any) of spikes, with sentinels as spikes that favour no kernel."""
    parts, first = [], 0
    for finding in old.values():
        size = len(finding["spikes"]) + 1
        if by_spike is None or size == 1:
            known = totals[:, None]
        else:
            known = by_spike[:, first : (first := first + size)]
        shares = np.full(len(finding["sentinels"]), SENTINEL_SHARE)
        if size > 1 or len(shares):
            parts += [np.outer(known.sum(axis=1), shares), known * (1 - shares.sum())]
    return np.hstack(parts)


def _finding(old: Fields) -> Finding:
    spikes = dict([*old["sentinels"], *old["spikes"]])
    return Finding(spikes=spikes, tolerance=1e-7 * max(map(abs, spikes), default=0))


def migrated(model: OldModel, data: Fields | None = None) -> MixtureModel:
    """The same class probabilities, with what the wrappers did moved into an encoding."""
    f, knots = model.fields, dict[int, Array]()
    kernel, params, old = f["kernel"], dict(f["params"]), {}
    if isinstance(kernel, _Screened):
        kernel, old = kernel.family, kernel.findings
    if data is None and not old and not kernel.tags.changes_units:
        return fields.read_model(f)
    n_columns = _width(kernel, params) if data is None else len(data["names"])
    kernel = _unwrapped(kernel, list(range(n_columns)), knots)
    findings = {column: _finding(finding) for column, finding in old.items()}
    for column, pairs in knots.items():
        findings[column] = attrs.evolve(findings.get(column, Finding()), knots=pairs)
    encoding = Encoding.identity(n_columns)
    if data is not None:
        is_attained = data["ends"] == data["range"]
        encoding = attrs.evolve(
            encoding, ends=data["ends"], is_attained=is_attained, n_rows=float(data["totals"].sum())
        )
        rounded = {column for column, finding in data["findings"] if finding["step"]}
        for column in np.flatnonzero(data["grid"][0]).tolist():
            step, origin = data["grid"][:, column].tolist()
            lattice = {"step": step, "origin": origin % step, "is_discrete": column in rounded}
            findings[column] = attrs.evolve(findings.get(column, Finding()), **lattice)
    encoding = attrs.evolve(encoding, findings=dict(sorted(findings.items())))

    old, parts = dict(sorted(old.items())), [(kernel, list(range(n_columns)))]
    if places := list(encoding.spiked.values()):
        levels = [np.arange(len(findings[column].spikes) + 1.0) for column in encoding.spiked]
        shares = np.full(sum(map(len, levels)), f["kernel"].spike_prior)
        parts.append((Spikes(levels=levels, prior_shares=shares), places))
        params["spikes"] = _with_sentinels(old, params.get("spikes"), np.ones(len(f["weights"])))
        kernel = Product(parts=parts, rest=None)
    if any(finding["wild"] for finding in old.values()):
        kernel = _contaminated(parts, old, findings, n_columns + len(places))
        params[WILD] = np.full(len(f["weights"]), kernel.usual_odds)
    return fields.read_model({**f, "kernel": kernel, "params": params, "encoding": encoding})


def _contaminated(
    parts: Any, old: Mapping[int, Fields], findings: Mapping[int, Finding], width: int
) -> Contaminated:
    fences, scales, shares = np.outer([-np.inf, np.inf], np.ones(width)), np.ones(width), np.zeros((2, width))
    for column, finding in old.items():
        if finding["wild"]:
            is_fenced = np.isfinite(finding["fences"])
            mapped = findings[column].mapped
            fences[is_fenced, column] = mapped(np.array(finding["fences"])[is_fenced])
            scales[column] = abs(fences[:, column] - mapped(np.array(finding["middle"]))).min() / 3
            shares[is_fenced, column] = finding["wild"] / is_fenced.sum()
    return Contaminated(parts=parts, rest=None, fences=fences, scales=scales, shares=shares, ranges=fences)


def _member(member: Fields, old: Any, model: EncodedModel) -> Fields:
    """Its statistics under the names that a product gives them."""
    if not isinstance(old, _Screened):
        return member
    stats, rows = dict(member["statistics"]), member["counts"].sum(axis=1)
    by_spike = stats.pop("spikes")
    if model.encoding.spiked or WILD in model.params:
        stats = {f"0:{name}": sums for name, sums in stats.items()}
    if model.encoding.spiked:
        stats["1:counts"] = _with_sentinels(dict(sorted(old.findings.items())), by_spike, rows)
    if isinstance(kernel := model.kernel, Contaminated):
        stats |= {WILD: rows * kernel.shares.sum(), "cells": np.outer(rows, np.ones(len(kernel.scales) + 1))}
    return {**member, "statistics": stats}


def _fitted(f: Fields) -> Fields:
    data = {**f["data"], "missing": []}
    if "voters" in f:
        return {**f, "data": data}
    model = migrated(f["model"], data)
    assert isinstance(model, EncodedModel)
    choice, checkpoint = f["choice"], f["checkpoint"]
    if checkpoint and checkpoint["n_kernels"]:
        # Its runs climbed another objective, so the fit goes on from the model that they had reached.
        checkpoint = {**checkpoint, "init": model, "n_kernels": model.n_kernels}
    if checkpoint:
        parts = [
            type(model.without_wild_cells.kernel).__name__ if name == "Screened" else name
            for name in checkpoint["parts"]
        ]
        checkpoint = {**checkpoint, "init": _unscreened(checkpoint["init"]), "parts": parts, "runs": []}
    return {
        **f,
        "data": data,
        "model": model,
        "kernel": model.kernel,
        "refined": f["refined"] and migrated(f["refined"], data),
        "members": [_member(member, f["model"].fields["kernel"], model) for member in f["members"]],
        "choice": choice and {**choice, "kernel": _unscreened(choice["kernel"]), "typicality_knots": None},
        "checkpoint": checkpoint,
    }


def read_estimator(f: Fields) -> Any:
    options = {name: _unscreened(value) for name, value in f["options"].items()}
    return fields.read_estimator({**f, "options": options, "fitted": f["fitted"] and _fitted(f["fitted"])})


READERS: dict[str, Callable[[Fields], Any]] = {
    "estimator": read_estimator,
    "imputer": fields.read_imputer,
    "model": OldModel,
    "finding": dict,
    "part": _part,
}
