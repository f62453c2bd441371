"""Format 3, field by field. Each `write` gives what its `read` takes; docs/saving.md lists them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from zmixfw.arrays import take
from zmixfw.data.columns import Columns
from zmixfw.data.schema import Schema, Weighing
from zmixfw.encoding import EncodedModel, Encoding, Finding
from zmixfw.encoding.finding import Heap
from zmixfw.encoding.table import OneHot
from zmixfw.engine import Member, Point, State
from zmixfw.engine.state import Mark
from zmixfw.estimators.average import Tuned, Voter
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.estimators.imputer import MixtureImputer
from zmixfw.estimators.mixture import Mixture
from zmixfw.estimators.tuned_classifier import MixtureClassifierCV
from zmixfw.fitting.fitted import Checkpoint, Choice, Fitted
from zmixfw.fitting.seen import Seen
from zmixfw.model import MixtureModel
from zmixfw.saving.values import is_registered

Fields: TypeAlias = dict[str, Any]
CHOICE = "description", "kernel", "constraint", "trials", "temperature", "error", "typicality_knots"
FINDING = "step", "origin", "is_discrete", "is_categorical", "tolerance", "knots"
ESTIMATORS: dict[str, type[Any]] = {
    "Mixture": Mixture,
    "MixtureClassifier": MixtureClassifier,
    "MixtureClassifierCV": MixtureClassifierCV,
}


def write_estimator(estimator: Any) -> Fields:
    name = next(name for name, cls in ESTIMATORS.items() if cls is type(estimator))
    fitted = getattr(estimator, "fitted_", None)
    write: Callable[[Any], Fields] = _write_tuned if isinstance(fitted, Tuned) else _write_fitted
    options = estimator.get_params(deep=False)
    options.pop("backend", None)  # it belongs to the machine, and the file must open on any
    return {"name": name, "options": options, "fitted": fitted and write(fitted)}


def read_estimator(fields: Fields) -> Any:
    estimator = ESTIMATORS[fields["name"]](**fields["options"])
    read = _read_tuned if isinstance(estimator, MixtureClassifierCV) else _read_fitted
    return estimator if fields["fitted"] is None else estimator.holding(read(fields["fitted"]))


def write_imputer(imputer: MixtureImputer) -> Fields:
    fitted = {
        "estimator": getattr(imputer, "estimator_", None),
        "is_empty": getattr(imputer, "is_empty_", None),
    }
    return {"options": imputer.get_params(deep=False), **fitted}


def read_imputer(f: Fields) -> MixtureImputer:
    imputer = MixtureImputer(**f["options"])
    if f["estimator"] is not None:
        imputer.estimator_ = f["estimator"]
        imputer.is_empty_ = f.get("is_empty", np.zeros(imputer.n_features_in_, dtype=bool))
    return imputer


def write_model(model: MixtureModel) -> Fields:
    return {
        "kernel": model.kernel,
        "params": model.params,
        "weights": model.weights,
        "class_prior": model.class_prior,
        "z": model.z.astype(np.int8),
        "parents": model.parents,
        "encoding": model.encoding if isinstance(model, EncodedModel) else None,
    }


def read_model(f: Fields) -> MixtureModel:
    model = MixtureModel(f["kernel"], f["params"], f["weights"], f["class_prior"], f["z"], f["parents"])
    return EncodedModel.of(model, f["encoding"]) if f.get("encoding") else model


def write_encoding(encoding: Encoding) -> Fields:
    findings = [[column, _write_finding(finding)] for column, finding in encoding.findings.items()]
    return {
        "findings": findings,
        "ends": encoding.ends,
        "is_attained": encoding.is_attained,
        "one_hot": [[*group] for group in encoding.one_hot],
        "n_rows": encoding.n_rows,
    }


def read_encoding(f: Fields) -> Encoding:
    findings = {column: _read_finding(fields) for column, fields in f["findings"]}
    return Encoding(
        findings, f["ends"], f["is_attained"], [OneHot(*group) for group in f["one_hot"]], f["n_rows"]
    )


def _write_finding(finding: Finding) -> Fields:
    return {
        **{name: getattr(finding, name) for name in FINDING},
        "values": np.array(finding.values),
        "spikes": [[*item] for item in finding.spikes.items()],
        "heaps": [[value, *heap] for value, heap in finding.heaps.items()],
    }


def _read_finding(f: Fields) -> Finding:
    heaps = {value: Heap(centre, width) for value, centre, width in f["heaps"]}
    plain = {name: f[name] for name in FINDING}
    return Finding(values=tuple(f["values"].tolist()), spikes=dict(f["spikes"]), heaps=heaps, **plain)


def _write_data(schema: Schema, seen: Seen) -> Fields:
    columns = schema.columns
    return {
        "names": list(columns.names),
        "levels": [[place, list(levels)] for place, levels in columns.levels.items()],
        "frame": columns.library if columns.from_frame else None,
        "missing": [[place, list(values)] for place, values in columns.missing.items()],
        "classes": schema.classes,
        "unlabeled": schema.unlabeled,
        "weights": list(schema.weighed),
        "table": schema.table,
        "are_labels_hard": schema.are_labels_hard,
        "totals": seen.totals,
        "range": np.array([seen.low, seen.high]),
    }


def _read_data(f: Fields) -> tuple[Schema, Seen]:
    library, missing = f["frame"] or "pandas", dict(f["missing"])
    columns = Columns(f["names"], dict(f["levels"]), f["frame"] is not None, library, missing)
    _agree("features", len(columns.names), f["range"].shape[1])
    _agree("classes", len(f["classes"]), len(f["totals"]) - 1)
    schema = Schema(columns, f["classes"], f["unlabeled"], Weighing(*f["weights"]), f["table"])
    schema = attrs.evolve(schema, are_labels_hard=f.get("are_labels_hard", False))
    return schema, Seen(f["totals"], *f["range"])


def _write_fitted(fitted: Fitted) -> Fields:
    return {
        "data": _write_data(fitted.schema, fitted.seen),
        "model": fitted.model,
        "kernel": fitted.kernel,
        "refined": fitted.refined,
        "refined_share": fitted.refined_share,
        "temperatures": list(fitted.temperatures),
        "members": [_write_member(member) for member in fitted.members],
        "n_kernels": fitted.n_kernels,
        "n_parameters": fitted.n_parameters,
        "frozen": sorted(fitted.frozen),
        "history": list(fitted.history),
        "n_iter": fitted.n_iter,
        "choice": fitted.choice
        and dict(zip(CHOICE, attrs.astuple(fitted.choice, recurse=False), strict=True)),
        "checkpoint": fitted.checkpoint and _write_checkpoint(fitted.checkpoint),
    }


def _read_fitted(f: Fields) -> Fitted:
    (schema, seen), model = _read_data(f["data"]), f["model"]
    ends = np.cumsum([len(member["r"]) for member in f["members"]]).tolist()
    _agree("kernels", model.n_kernels, ends[-1])
    for mixture in filter(None, (model, f["refined"])):
        _agree("classes", len(schema.classes), mixture.n_classes)
        _agree("features", len(seen.low), mixture.encoding.n_columns)
        try:
            mixture.kernel_posterior(seen.low[None])
        except ValueError:
            raise ValueError(f"its parameters' shapes do not fit {len(seen.low)} features.") from None
    spans = map(slice, [0, *ends], ends)
    return Fitted(
        schema=schema,
        seen=seen,
        model=model,
        kernel=f["kernel"],
        refined=f["refined"],
        refined_share=f.get("refined_share", 1.0),
        temperatures=tuple(f.get("temperatures", (1.0, 1.0))),
        members=[
            _read_member(member, model, span, len(ends))
            for member, span in zip(f["members"], spans, strict=True)
        ],
        n_kernels=f["n_kernels"],
        n_parameters=f["n_parameters"],
        frozen=frozenset(f["frozen"]),
        history=f["history"],
        n_iter=f["n_iter"],
        choice=f["choice"] and Choice(*(f["choice"][name] for name in CHOICE)),
        checkpoint=f["checkpoint"] and _read_checkpoint(f["checkpoint"]),
    )


def _write_member(member: Member) -> Fields:
    state, trainer = member.state, member.objective and getattr(member.objective.assign, "__self__", None)
    return {
        "constraint": member.constraint,
        "trainer": trainer if is_registered(trainer) else None,
        "r": state.point.r,
        "learned_r": None if np.array_equal(member.r, state.point.r) else member.r,
        "objective": state.objective,
        "statistics": state.statistics,
        "counts": state.counts,
        "labelled_counts": None
        if np.array_equal(state.counts, state.labelled_counts)
        else state.labelled_counts,
        "converged": bool(member.converged),
        "parents": member.parents,
    }


def _read_member(f: Fields, model: MixtureModel, kernels: slice, n_members: int) -> Member:
    point = Point(take(model.params, kernels), model.weights[kernels] * n_members, f["r"])
    learned_r = f["r"] if f["learned_r"] is None else f["learned_r"]
    labelled = f["counts"] if f["labelled_counts"] is None else f["labelled_counts"]
    _agree(
        "kernels and classes",
        *(matrix.shape for matrix in (point.weights, point.r, learned_r, f["counts"], labelled)),
    )
    state = State(point, f["objective"], f["statistics"], f["counts"], labelled)
    return Member(
        f["constraint"],
        state,
        learned_r,
        f["converged"],
        f["parents"],
        f["trainer"] and f["trainer"].objective(),
    )


def _write_checkpoint(checkpoint: Checkpoint) -> Fields:
    runs = [
        {
            "params": mark.point.params,
            "weights": mark.point.weights,
            "r": mark.point.r,
            "history": np.array(mark.history),
            "memory": mark.memory,
            "slowness": mark.slowness,
        }
        for mark in checkpoint.marks
    ]
    return {
        "seed": checkpoint.seed,
        "init": checkpoint.init,
        "n_kernels": checkpoint.n_kernels,
        "parts": checkpoint.parts,
        "runs": runs,
    }


def _read_checkpoint(f: Fields) -> Checkpoint:
    marks = [
        Mark(
            Point(run["params"], run["weights"], run["r"]),
            (*run["history"].tolist(),),
            run["memory"],
            run["slowness"],
        )
        for run in f["runs"]
    ]
    return Checkpoint(f["seed"], f["init"], f["n_kernels"], f["parts"], marks)


def _write_tuned(tuned: Tuned) -> Fields:
    return {
        "data": _write_data(tuned.schema, tuned.seen),
        "voters": [
            {
                "estimator": voter.estimator,
                "scale": voter.scale,
                "temperature": voter.temperature,
                "weight": voter.weight,
            }
            for voter in tuned.voters
        ],
        "temperature": tuned.temperature,
        "class_prior": tuned.class_prior,
        "trials": tuned.trials,
        "error": tuned.error,
        "brier": tuned.brier,
    }


def _read_tuned(f: Fields) -> Tuned:
    schema, seen = _read_data(f["data"])
    voters = [
        Voter(voter["estimator"], voter["scale"], voter["temperature"], voter["weight"])
        for voter in f["voters"]
    ]
    _agree(
        "classes",
        len(schema.classes),
        len(f["class_prior"]),
        *(len(voter.estimator.classes_) for voter in voters),
    )
    _agree("features", len(seen.low), *(voter.estimator.n_features_in_ for voter in voters))
    return Tuned(
        schema=schema,
        seen=seen,
        voters=voters,
        temperature=f["temperature"],
        class_prior=f["class_prior"],
        trials=f["trials"],
        error=f["error"],
        brier=f["brier"],
    )


def _agree(what: str, *sizes: Any) -> None:
    if len(set(sizes)) > 1:
        raise ValueError(
            f"its shapes are inconsistent: the number of {what} is given as {sorted(set(sizes))}."
        )


WRITERS: dict[type, tuple[str, Callable[[Any], Fields]]] = {
    **dict.fromkeys(ESTIMATORS.values(), ("estimator", write_estimator)),
    MixtureImputer: ("imputer", write_imputer),
    EncodedModel: ("model", write_model),
    Encoding: ("encoding", write_encoding),
    MixtureModel: ("model", write_model),
}
READERS: dict[str, Callable[[Fields], Any]] = {
    "estimator": read_estimator,
    "imputer": read_imputer,
    "model": read_model,
    "encoding": read_encoding,
}
