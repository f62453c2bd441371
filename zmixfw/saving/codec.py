"""Between estimators and JSON. Only the types named here, and registered parts, can be built from a file."""

import inspect
import math
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import attrs
import numpy as np
from sklearn import model_selection

from zmixfw.arrays import Array
from zmixfw.data.columns import Columns
from zmixfw.data.schema import Schema, Weighing
from zmixfw.engine import Member, Point, State
from zmixfw.engine.loop import Mark
from zmixfw.estimators.classifier import MixtureClassifier
from zmixfw.estimators.mixture import Mixture
from zmixfw.estimators.records import Attempt, Training
from zmixfw.findings import Finding
from zmixfw.model import MixtureModel
from zmixfw.part import Part
from zmixfw.registry import get_registry
from zmixfw.tuning.classifier import MixtureClassifierCV
from zmixfw.tuning.ranks import Ranks

RECORDS: dict[str, type[Any]] = {
    cls.__name__: cls
    for cls in (MixtureModel, Schema, Columns, Training, Member, State, Point, Attempt, Mark, Ranks, Finding)
}
ESTIMATORS: dict[str, type[Any]] = {
    cls.__name__: cls for cls in (Mixture, MixtureClassifier, MixtureClassifierCV)
}
SPLITTERS: dict[str, type[Any]] = {
    cls.__name__: cls
    for cls in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.LeaveOneGroupOut,
        model_selection.PredefinedSplit,
        model_selection.StratifiedGroupKFold,
        model_selection.KFold,
        model_selection.StratifiedKFold,
        model_selection.ShuffleSplit,
        model_selection.StratifiedShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}
COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Encoder:
    """Turns a value into JSON. Anything but a plain value or a list becomes an object with a "type"."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value) for name, value in fields.items()}

    def encode(self, value: Any) -> Any:
        cls, name = type(value), type(value).__name__
        if isinstance(value, np.ndarray) and value.dtype == object:
            return {"type": "objects", "items": self.encode(value.tolist())}
        if isinstance(value, np.ndarray | np.generic):
            self.arrays.append(np.asarray(value))
            return {
                "type": "array" if isinstance(value, np.ndarray) else "scalar",
                "number": len(self.arrays) - 1,
            }
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if name == "NAType":  # as a marker, pandas.NA means what NaN does
            return self.encode(math.nan)
        if name == "Interval":  # a label from pandas.cut
            return {"type": "interval", "items": self.encode([value.left, value.right, value.closed])}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range | Weighing):
            return [self.encode(item) for item in value]
        if cls in COLLECTIONS.values():
            return {"type": name, "items": self.encode(list(value))}
        if isinstance(value, Mapping) or (name == "Series" and value.dtype.kind == "f"):  # shares by label
            return {"type": "dict", "items": [self.encode([*item]) for item in value.items()]}
        if isinstance(value, np.random.RandomState):
            return {"type": "random-state", "state": self.encode(value.get_state())}
        if isinstance(value, Part):
            options = self._fields(value.get_params(deep=False))
            return {"type": "part", "kind": value.kind, "name": _registered_name(value), "options": options}
        if RECORDS.get(name) is cls:
            return {
                "type": "record",
                "name": name,
                "fields": self._fields(attrs.asdict(value, recurse=False)),
            }
        if SPLITTERS.get(name) is cls:
            options = self._fields({key: getattr(value, key) for key in inspect.signature(cls).parameters})
            return {"type": "splitter", "name": name, "options": options}
        if ESTIMATORS.get(name) is cls:
            fitted = {key: item for key, item in vars(value).items() if _is_fitted_attribute(key)}
            options = self._fields(value.get_params(deep=False))
            return {"type": "estimator", "name": name, "options": options, "fitted": self._fields(fitted)}
        if hasattr(value, "__array__"):  # an option given as a pandas object
            return self.encode(np.asarray(value))
        raise TypeError(
            f"Cannot save a {name}: only zmixfw's estimators, registered parts and plain data. "
            "If it is an option that prediction does not need, such as cv, reset it with set_params."
        )


def _is_fitted_attribute(name: str) -> bool:
    """The rows that a stream holds while it warms up are left out on purpose."""
    return name in ("_schema", "_training", "_unfinished") or (
        name.endswith("_") and not name.startswith("_")
    )


def _registered_name(part: Part) -> str:
    for entry in get_registry().entries:
        if entry.cls is type(part):
            return entry.name
    name = type(part).__name__
    raise ValueError(f"{name} has no name to be found by. Call zmixfw.register('some-name', {name}) first.")


class Decoder:
    def __init__(self, arrays: list[Array]) -> None:
        self.arrays = dict(enumerate(arrays))

    def _array(self, number: int) -> Array:
        if number not in self.arrays:  # each use could be copied, and a small file would become gigabytes
            raise ValueError(f"it is damaged: array {number} is missing, or is used more than once.")
        return self.arrays.pop(number)

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in fields.items()}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return self._array(node["number"])
            case "scalar":
                return self._array(node["number"])[()]
            case "objects":
                return np.array(self.decode(node["items"]), dtype=object)
            case "float":
                return float(node["text"])
            case "interval":
                return import_module("pandas").Interval(*self.decode(node["items"]))
            case "dict":
                return dict(self.decode(node["items"]))
            case "random-state":
                generator = np.random.RandomState()
                generator.set_state(self.decode(node["state"]))
                return generator
            case "part":
                return self._part(node["kind"], node["name"], self._fields(node["options"]))
            case "record":
                fields = self._fields(node["fields"])
                fields |= {"weighed": Weighing(*fields["weighed"])} if "weighed" in fields else {}
                return RECORDS[node["name"]](**fields)
            case "splitter":
                return SPLITTERS[node["name"]](**self._fields(node["options"]))
            case "estimator":
                estimator = ESTIMATORS[node["name"]](**self._fields(node["options"]))
                fitted = {name: item for name, item in node["fitted"].items() if _is_fitted_attribute(name)}
                vars(estimator).update(self._fields(fitted))
                return estimator
        return COLLECTIONS[node["type"]](self.decode(node["items"]))

    def _part(self, kind: str, name: str, options: dict[str, Any]) -> Any:
        try:
            cls = get_registry().find(kind, name).cls
        except ValueError as error:
            raise ValueError(f"it needs the plugin that provides the {kind} {name!r}. {error}") from None
        return cls(**options)
