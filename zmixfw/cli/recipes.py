"""From text such as `aprbf:lam=0.3` to parts and estimators."""

import ast
import re
from typing import Any

from zmixfw import Mixture, MixtureClassifier, MixtureClassifierCV
from zmixfw.cli.options import Recipe
from zmixfw.constraints import Combined, Constraint
from zmixfw.registry import KINDS, get_registry, resolve


def _options(text: str) -> dict[str, Any]:
    """Each value is a Python literal, or else plain text."""
    options = {}
    for setting in filter(None, re.split(r",\s*(?=\w+=)", text)):
        name, equals, value = map(str.strip, setting.partition("="))
        if not equals:
            raise ValueError(f"{setting!r} must have the form OPTION=VALUE.")
        try:
            options[name] = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
        except (ValueError, SyntaxError):
            options[name] = value
    return options


def _configured(target: Any, name: str, options: dict[str, Any]) -> Any:
    known = list(target.get_params(deep=False))
    for option in options:
        if option.partition("__")[0] not in known:
            raise ValueError(f"{name} has no option {option!r}. Its options: {', '.join(known) or 'none'}.")
    return target.set_params(**options)


def make_part(kind: str, text: str) -> Any:
    if kind not in KINDS:
        raise ValueError(f"KIND must be kernel, constraint, trainer or backend; got {kind!r}.")
    if kind == "constraint" and len(blocks := re.split(r"\s*&\s*(?=[\w-]+\s*(?:[:&]|$))", text.strip())) > 1:
        return resolve(Constraint, Combined(parts=[make_part(kind, block) for block in blocks]))
    name, _, options = text.partition(":")
    part = _configured(get_registry().find(kind, name).cls(), f"The {kind} {name!r}", _options(options))
    part.validate()
    return part


def make_estimator(recipe: Recipe, labelled: bool) -> Any:
    chosen = {kind: make_part(kind, text) for kind in KINDS if (text := getattr(recipe, kind, None))}
    if recipe.kernels is not None:
        chosen["n_kernels"] = recipe.kernels
    if not labelled and recipe.tune:
        raise ValueError("--tune is for classifiers. Name the column of classes with --label.")
    if recipe.tune and chosen:
        raise ValueError(
            "--tune chooses the kernels, constraint and trainer itself. Give it or them, not both."
        )
    if recipe.tune:
        estimator = MixtureClassifierCV()
    else:
        estimator = MixtureClassifier(**chosen) if labelled else Mixture(**{"n_kernels": "auto", **chosen})
    if recipe.preprocess is not None:
        estimator.set_params(preprocess=recipe.preprocess)
    settings = {name: value for text in recipe.settings for name, value in _options(text).items()}
    return _configured(estimator, type(estimator).__name__, {"random_state": recipe.seed, **settings})
