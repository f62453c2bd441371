"""Mixture models whose kernels are shared between classes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zmixfw.estimators.classifier import MixtureClassifier
    from zmixfw.estimators.imputer import MixtureImputer
    from zmixfw.estimators.mixture import Mixture
    from zmixfw.estimators.tuned_classifier import MixtureClassifierCV
    from zmixfw.listing import list_parts
    from zmixfw.model import MixtureModel
    from zmixfw.registry import hookimpl, register
    from zmixfw.saving import load, save

__version__ = "0.2.0"
__all__ = [
    "Mixture",
    "MixtureClassifier",
    "MixtureClassifierCV",
    "MixtureImputer",
    "MixtureModel",
    "hookimpl",
    "list_parts",
    "load",
    "register",
    "save",
]

# Names load on first use, because importing scikit-learn takes a second.
_HOMES = {
    "Mixture": "estimators.mixture",
    "MixtureClassifier": "estimators.classifier",
    "MixtureClassifierCV": "estimators.tuned_classifier",
    "MixtureImputer": "estimators.imputer",
    "MixtureModel": "model",
    "hookimpl": "registry",
    "list_parts": "listing",
    "load": "saving",
    "register": "registry",
    "save": "saving",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"zmixfw.{_HOMES[name]}"), name)
    if name in (
        "backends",
        "kernels",
        "constraints",
        "trainers",
        "domains",
        "diagnostics",
        "plots",
        "testing",
    ):
        return import_module(f"zmixfw.{name}")
    raise AttributeError(f"module 'zmixfw' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
