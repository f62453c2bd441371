"""Cross-validate a classifier, and report how it did."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from zmixfw.arrays import Array
from zmixfw.cli import output
from zmixfw.cli.options import Recipe
from zmixfw.cli.recipes import make_estimator
from zmixfw.estimators.progress import progress_bar
from zmixfw.tables.features import Features

SCHEMES: dict[str, dict[str, Any]] = {
    "adaptive": {"constraint": "adaptive"},
    "shared": {"constraint": "shared"},
    "separate": {"constraint": "separate"},
    "bayesian": {"constraint": "bayesian"},
    "lambda-averaging": {"constraint": "aprbf", "trainer": "lambda-averaging"},
}


def evaluation(
    estimator: Any, features: Features, recipe: Recipe, folds: int, compare: bool
) -> dict[str, Any]:
    """The model's figures, those of a constant guess, and with `compare` those of each scheme."""
    X, y = features.X, features.y
    known = np.flatnonzero(y == y)
    classes, truth, counts = np.unique(y[known], return_inverse=True, return_counts=True)
    if folds > counts.max():
        raise ValueError(f"--folds is {folds}, but no class has more than {counts.max()} rows.")
    splitter = StratifiedKFold(folds, shuffle=True, random_state=recipe.seed)
    tests = [test for _, test in splitter.split(known, truth)]

    def cross_validate(name: str, candidate: Any) -> Array:
        output.note(f"Cross-validating {name}…")
        probabilities = np.zeros((len(known), len(classes)))
        for test in progress_bar("Folds", "slow", tests):
            train = np.setdiff1d(np.arange(len(y)), known[test])
            seen = X.columns[X.iloc[train].notna().any()]
            fitted = clone(candidate).fit(X.iloc[train][seen], y[train])
            places = np.ix_(test, classes.searchsorted(fitted.classes_))
            probabilities[places] = fitted.predict_proba(X.iloc[known[test]][seen])
        return probabilities

    plain = recipe._replace(tune=False, constraint=None)
    others = {  # made first, so that an option which they lack is refused before any fit
        name: make_estimator(plain._replace(**scheme), True).set_params(unlabeled=estimator.unlabeled)
        for name, scheme in (SCHEMES.items() if compare else ())
    }
    if others and len({repr(other) for other in others.values()}) < len(others):
        raise ValueError("--compare sets the constraint and the trainer itself. Leave them out of --set.")
    probabilities = cross_validate("the model", estimator)
    rivals = {name: _figures(cross_validate(name, other), truth, tests) for name, other in others.items()}
    shares = counts / counts.sum()
    return {
        **_figures(probabilities, truth, tests),
        "base_error": 1 - shares.max(),
        "base_log_loss": -shares @ np.log(shares),
        "classes": classes,
        "confusion": confusion_matrix(truth, probabilities.argmax(axis=1)),
        "schemes": rivals,
    }


def _figures(probabilities: Array, truth: Array, tests: list[Array]) -> dict[str, Any]:
    """The AUC is the mean over the classes, each against the rest."""
    is_wrong = probabilities.argmax(axis=1) != truth
    return {
        "error": is_wrong.mean(),
        "fold_errors": [is_wrong[test].mean() for test in tests],
        "log_loss": -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-15)).mean(),
        "auc": np.mean([roc_auc_score(truth == k, column) for k, column in enumerate(probabilities.T)]),
    }


def print_evaluation(result: dict[str, Any]) -> None:
    output.say(f"Error over {len(result['fold_errors'])} folds: {_error(result)}")
    output.say(f"Log loss: {result['log_loss']:.3f}. AUC: {result['auc']:.3f}.")
    output.say(
        f"Guessing by the base rates alone gives an error of {result['base_error']:.2%}, "
        f"a log loss of {result['base_log_loss']:.3f} and an AUC of 0.5."
    )
    output.say("")
    rows = zip(result["classes"], result["confusion"], strict=True)
    output.print_table(["true \\ predicted", *result["classes"]], ([label, *row] for label, row in rows))
    if rivals := result["schemes"]:
        output.say("")
        output.print_table(
            ["scheme", "error", "log loss"],
            ([name, _error(rival), f"{rival['log_loss']:.3f}"] for name, rival in rivals.items()),
        )


def _error(result: dict[str, Any]) -> str:
    return (
        f"{result['error']:.2%} (folds {min(result['fold_errors']):.1%} to {max(result['fold_errors']):.1%})"
    )
