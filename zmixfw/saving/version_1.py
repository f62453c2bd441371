"""The migration to format 2 from format 1, whose "record" objects mirrored the attributes of 0.1.0."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from zmixfw.constraints import Shared
from zmixfw.encoding import EncodedModel, Finding
from zmixfw.fitting.training import count_parameters
from zmixfw.kernels import Kernel, Product, ScaledKernel, StudentT
from zmixfw.model import MixtureModel
from zmixfw.registry import resolve
from zmixfw.saving import values
from zmixfw.saving.fields import Fields, read_model
from zmixfw.saving.version_2 import OldModel, read_estimator
from zmixfw.trainers import Trainer

FAR = np.array([1e150, 1e-13])


def _part(fields: Fields) -> Any:
    part = values.part(fields)
    if isinstance(part, ScaledKernel) and (part.is_round or isinstance(part, StudentT)):
        return part.replace(constant_columns=())  # these took a constant column as any other
    return part


def _record(fields: Fields) -> Any:
    return read_model(fields["fields"]) if fields["name"] == "MixtureModel" else fields["fields"]


def _estimator(fields: Fields) -> Any:
    restate = _tuned if fields["name"] == "MixtureClassifierCV" else _fitted
    return read_estimator(
        {**fields, "fitted": restate(fields["fitted"], fields["options"]) if fields["fitted"] else None}
    )


def _data(old: Fields, totals: Any, ranges: Any) -> Fields:
    schema, columns = old["_schema"], old["_schema"]["columns"]
    return {
        "names": columns["names"],
        "levels": columns["levels"].items(),
        "frame": "pandas" if columns["from_frame"] else None,
        "classes": schema["classes"],
        "unlabeled": schema["unlabeled"],
        "weights": [int(np.ceil(totals.sum())), float(totals.sum()), 0],
        "table": old.get("table_"),
        "totals": totals,
        "range": np.array(ranges),
        "ends": np.array([np.where(ranges[0] >= 0, 0, -np.inf), np.where(ranges[1] <= 0, 0, np.inf)]),
        "grid": np.zeros(np.shape(ranges)),
        "findings": [],
    }


def _fitted(old: Fields, options: Fields) -> Fields:
    training, model, attempt = old["_training"], old["model_"], old["_unfinished"]
    trainer = options["trainer"]
    while hasattr(trainer, "trainer"):  # a stream goes on as the innermost trainer did
        trainer = trainer.trainer
    counted = MixtureModel(_counting_constants(model.kernel), model.params, model.weights)
    if attempt and options["n_kernels"] != "auto":
        attempt |= {"n_kernels": old["n_kernels_"]}
    return {
        "data": _data(old, training["totals"], [training["low"], training["high"]]),
        "model": OldModel(model.fields()),
        "members": [
            {
                **member,
                **member["state"],
                "r": member["state"]["point"]["r"],
                "learned_r": member["r"],
                "trainer": resolve(Trainer, trainer) if trainer is not options["trainer"] else None,
            }
            for member in training["members"]
        ],
        "n_kernels": old["n_kernels_"],
        "n_parameters": count_parameters(
            counted, [], training["frozen"], training["totals"], options.get("class_prior") is None
        ),
        "frozen": training["frozen"],
        "history": old["history_"],
        "n_iter": old["n_iter_"],
        "refined": None,
        "choice": _choice(old["bic_table_"], options["kernel"], model) if "bic_table_" in old else None,
        "checkpoint": attempt,
    }


def _choice(table: Fields, kernel: Any, model: MixtureModel) -> Fields:
    family = resolve(Kernel, kernel)
    return {
        "description": f"{model.n_kernels} of {family.in_words()}; best of {len(table['bic'])} by bic",
        "kernel": family,
        "constraint": Shared(),
        "trials": {"kernel": np.full(len(table["bic"]), family.in_words()), **table},
        "temperature": None,
        "error": None,
    }


def _counting_constants(kernel: Kernel) -> Kernel:
    if isinstance(kernel, Product):
        return kernel.replace(
            parts=[(_counting_constants(family), columns) for family, columns in kernel.parts]
        )
    return kernel.replace(constant_columns=()) if isinstance(kernel, ScaledKernel) else kernel


def _on_scores(estimator: Any, knots: dict[int, Any]) -> Any:
    """The tuner mapped the columns itself, and clipped them. Nearly flat outer pieces do the same."""
    flat = {
        c: np.column_stack([pairs_of_column[:, 0] - FAR, pairs_of_column, pairs_of_column[:, -1] + FAR])
        for c, pairs_of_column in knots.items()
    }
    model = estimator.model_
    encoding = attrs.evolve(
        model.encoding,
        findings={column: Finding(knots=pairs_of_column) for column, pairs_of_column in flat.items()},
    )
    return estimator.holding(attrs.evolve(estimator.fitted_, model=EncodedModel.of(model, encoding)))


def _tuned(old: Fields, options: Fields) -> Fields:
    pairs = zip(old["estimators_"], old["scales_"], strict=True)
    estimators = [
        _on_scores(estimator, old["ranks_"]["knots"]) if scale == "ranks" else estimator
        for estimator, scale in pairs
    ]
    seen, names = old["estimators_"][0].fitted_.seen, ("estimator", "scale", "temperature", "weight")
    voters = zip(estimators, old["scales_"], old["temperatures_"], old["weights_"].tolist(), strict=True)
    return {
        "data": _data(old, np.append(old["class_totals_"], seen.totals[-1]), [seen.low, seen.high]),
        "voters": [dict(zip(names, voter, strict=True)) for voter in voters],
        "temperature": old["temperature_"],
        "class_prior": old["class_prior_"],
        "trials": old["cv_results_"],
        "error": old["error_"],
        "brier": old["brier_"],
    }


READERS: dict[str, Callable[[Fields], Any]] = {"part": _part, "record": _record, "estimator": _estimator}
