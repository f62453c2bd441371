"""What each command does."""

import sys
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from zmixfw import MixtureClassifierCV, MixtureImputer, MixtureModel, list_parts, load, save
from zmixfw.cli import output
from zmixfw.cli.evaluation import evaluation, print_evaluation
from zmixfw.cli.options import Recipe
from zmixfw.cli.recipes import make_estimator, make_part
from zmixfw.registry import get_registry
from zmixfw.saving.files import replacing
from zmixfw.tables.features import Features
from zmixfw.tables.memory import Memory
from zmixfw.tables.options import Layout, Roles
from zmixfw.tables.prediction import for_prediction, known_labels
from zmixfw.tables.reading import read_table
from zmixfw.tables.training import for_training
from zmixfw.text import counted


def _check_output(out: Path | None, *inputs: Path) -> None:
    """Fail before the work, not after it."""
    if out is not None and (out.is_dir() or not out.resolve().parent.is_dir()):
        raise ValueError(f"Cannot write {out}: it must be a file in a folder that exists.")
    if out is not None and out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"Writing {out} would destroy an input. Choose another name.")


def _check_csv_output(out: Path | None, *inputs: Path) -> None:
    _check_output(out, *inputs)
    if out is not None and out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv"):
        raise ValueError(f"This command writes CSV. Give --out {out.with_suffix('.csv')}.")


def _is_terminal(out: Path | None) -> bool:
    return out is None and sys.stdout.isatty()


def _write(text: str, out: Path | None) -> None:
    if out is None:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    else:
        with replacing(out) as stream:
            stream.write(text.encode())


def _load(path: Path) -> Any:
    if isinstance(estimator := load(path), MixtureModel):
        raise ValueError(f"{path} holds a bare MixtureModel. Save the fitted estimator instead.")
    return getattr(estimator, "estimator_", estimator)


def _training_set(path: Path, layout: Layout, roles: Roles, recipe: Recipe) -> tuple[Any, Features, Memory]:
    estimator = make_estimator(recipe, labelled=roles.label is not None)
    if roles.label is not None and roles.unlabeled is not None:
        estimator.set_params(unlabeled=np.nan)
    named = [*filter(None, [roles.label]), *roles.drop, *roles.numeric, *roles.categorical]
    return estimator, *for_training(read_table(path, layout, named), roles)


def fit(path: Path, out: Path, layout: Layout, roles: Roles, recipe: Recipe, as_json: bool) -> None:
    _check_output(out, path)
    estimator, features, memory = _training_set(path, layout, roles, recipe)
    used = output.report(features)
    output.note("Fitting…")
    estimator.set_params(verbose="slow").fit(features.X, features.y).set_params(verbose=0)
    output.report_findings(estimator.findings_)
    if hasattr(estimator, "choice_"):
        output.note(f"Chose {estimator.choice_}.")
    schema = attrs.evolve(estimator.fitted_.schema, table=memory.to_plain())
    estimator = estimator.holding(attrs.evolve(estimator.fitted_, schema=schema))
    save(estimator, out)
    if as_json:
        print(output.as_json({**used, "out": str(out), "model": _description(estimator)}))
    else:
        output.say(f"Saved {_headline(estimator)} to {out}.")


def predict(
    model: Path,
    path: Path,
    out: Path | None,
    layout: Layout,
    keep: list[str],
    proba: bool,
    typical: bool,
    as_json: bool,
) -> None:
    _check_csv_output(out, model, path)
    estimator = _load(model)
    memory = Memory.from_plain(estimator.fitted_.schema.table)
    table = read_table(path, layout, estimator.columns_.names, memory)
    features = for_prediction(table, estimator.columns_, memory)
    kept = {name: table.texts(name) for name in (table.find(column, "--keep") for column in keep)}
    used, predictions = output.report(features), estimator.predict(features.X).tolist()
    probabilities = estimator.predict_proba(features.X) if proba else np.empty((len(predictions), 0))
    outcomes = (
        np.asarray(getattr(estimator, "classes_", range(probabilities.shape[1]))).tolist() if proba else []
    )
    scores = (
        {"typicality": np.where(features.has_new_level, 0, estimator.typicality(features.X))}
        if typical
        else {}
    )
    if as_json:
        extra = {"classes": outcomes, "probabilities": probabilities} if proba else {}
        text = output.as_json({**used, "kept": kept, "predictions": predictions, **extra, **scores}) + "\n"
    else:
        header = [
            *kept,
            "prediction" if hasattr(estimator, "classes_") else "cluster",
            *(f"P({k})" for k in outcomes),
            *scores,
        ]
        columns = [
            *kept.values(),
            predictions,
            *(map("{:.8g}".format, column) for column in (*probabilities.T, *scores.values())),
        ]
        text = output.as_csv(header, zip(*columns, strict=True), _is_terminal(out))
    _write(text, out)


def impute(
    path: Path, out: Path | None, layout: Layout, roles: Roles, seed: int, sample_posterior: bool
) -> None:
    _check_csv_output(out, path)
    table = read_table(path, layout, [*roles.drop, *roles.numeric, *roles.categorical])
    features, memory = for_training(table, roles)
    output.report(features)
    output.note("Fitting…")
    imputer = MixtureImputer(random_state=seed, sample_posterior=sample_posterior).fit(features.X)
    given = for_prediction(table, imputer.estimator_.columns_, memory).X
    filled, columns = imputer.transform(given), {name: table.texts(name) for name in table.names}
    for name in filled.columns:  # an empty column is not among them, and stays as it is
        for row in np.flatnonzero(given[name].isna()):
            cell = filled[name].iloc[row]
            columns[name][row] = (
                cell if isinstance(cell, str) else f"{cell:.8g}".replace(".", memory.decimal or ".")
            )
    header = ["" if name in table.unnamed else name for name in table.names] if table.has_header else None
    _write(output.as_csv(header, zip(*columns.values(), strict=True), _is_terminal(out)), out)


def evaluate(
    path: Path, layout: Layout, roles: Roles, recipe: Recipe, folds: int, compare: bool, as_json: bool
) -> None:
    estimator, features, _ = _training_set(path, layout, roles, recipe)
    used, result = output.report(features), evaluation(estimator, features, recipe, folds, compare)
    if as_json:
        print(output.as_json({**used, **result}))
    else:
        print_evaluation(result)


def _headline(estimator: Any) -> str:
    if isinstance(estimator, MixtureClassifierCV):
        models = counted(len(estimator.estimators_), "model")
        return f"an average of {models} for {len(estimator.classes_)} classes"
    n_kernels = estimator.model_.n_kernels
    if hasattr(estimator, "classes_"):
        return f"a classifier with {counted(n_kernels, 'kernel')} for {len(estimator.classes_)} classes"
    return f"a mixture of {counted(n_kernels, 'cluster')}"


def _description(estimator: Any) -> dict[str, Any]:
    columns = estimator.columns_
    common = {
        "estimator": " ".join(repr(estimator).split()),
        "features": columns.names,
        "levels": {columns.names[place]: levels for place, levels in columns.levels.items()},
        "classes": getattr(estimator, "classes_", None),
        "choice": str(getattr(estimator, "choice_", "")),
        "findings": {name: str(finding) for name, finding in estimator.findings_.items()},
    }
    if isinstance(estimator, MixtureClassifierCV):
        return {**common, "candidates": estimator.cv_results_}
    model = estimator.model_
    fitted = {"n_kernels": model.n_kernels, "n_iter": estimator.n_iter_, "converged": estimator.converged_}
    return {**common, **fitted, "class_prior": model.class_prior, "weights": model.weights, "z": model.z}


def show(model: Path, path: Path | None, plot: Path | None, as_json: bool) -> None:
    _check_output(plot, model, *filter(None, [path]))
    estimator, X, y = _load(model), None, None
    if path is not None:
        memory = Memory.from_plain(estimator.fitted_.schema.table)
        table = read_table(path, Layout(), estimator.columns_.names, memory)
        X = for_prediction(table, estimator.columns_, memory).X
        y = known_labels(table, getattr(estimator, "classes_", ()), memory)
    if plot is not None:
        from zmixfw.plots import overview

        figure = overview(estimator, X, y)
        with replacing(plot) as stream:
            figure.savefig(stream, format=plot.suffix[1:].lower() or "png", dpi=120)
    summary = estimator.summary(X)
    if as_json:
        profile = {
            name: [None if value != value else value for value in values]
            for name, values in summary.profile.items()
        }
        print(output.as_json({**_description(estimator), "profile": profile}))
    else:
        print(summary)


def plugins(as_json: bool) -> None:
    parts = [
        {"kind": kind, "name": name, "provider": provider, "options": cls._get_param_names()}
        for kind, name, provider, cls in list_parts()
    ]
    if as_json:
        print(output.as_json({"parts": parts, "failures": get_registry().failures}))
    else:
        output.print_table(
            list(parts[0]), ([*list(part.values())[:3], ", ".join(part["options"])] for part in parts)
        )


def verify(kind: str, name: str, examples: int, as_json: bool) -> bool:
    from zmixfw.testing import checks

    outcomes = []
    for check in checks(make_part(kind, name), max_examples=examples):
        outcomes.append(outcome := check.run())
        for line in str(outcome).splitlines():
            (output.note if as_json else output.say)(line)
    failures = {outcome.name: outcome.reason if outcome.status == "failed" else None for outcome in outcomes}
    if as_json:
        listed = [outcome._asdict() for outcome in outcomes]
        print(output.as_json({"passed": not any(failures.values()), "failures": failures, "checks": listed}))
    return not any(failures.values())
