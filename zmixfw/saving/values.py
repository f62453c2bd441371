"""Between JSON and the plain values that options and fields hold. Only what is named here can be built."""

import inspect
import math
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from scipy import stats
from sklearn import model_selection

from zmixfw.arrays import Array
from zmixfw.part import Part
from zmixfw.registry import get_registry
from zmixfw.saving import sparse

SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "PredefinedSplit",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)
COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Encoder:
    """Turns a value into JSON, and collects its arrays. `writers` describe more classes."""

    def __init__(self, writers: Mapping[type, tuple[str, Callable[[Any], dict[str, Any]]]]) -> None:
        self.writers, self.arrays, self.allowance = writers, list[Array](), sparse.MAX_VALUES

    def _typed(self, kind: str, /, **fields: Any) -> dict[str, Any]:
        return {"type": kind, **{name: self.encode(value) for name, value in fields.items()}}

    def _array(self, array: Array) -> dict[str, Any]:
        if array.dtype.kind in "OT":
            return self._typed("objects", items=array.tolist())
        if array.size <= self.allowance and (fields := sparse.packed(array)):
            self.allowance -= array.size
            return self._typed("sparse", **fields)
        self.arrays.append(array)
        return {"type": "array", "number": len(self.arrays) - 1}

    def encode(self, value: Any) -> Any:
        cls, name = type(value), type(value).__name__
        if cls in self.writers:
            kind, write = self.writers[cls]
            return self._typed(kind, **write(value))
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, np.generic):
            return {**self._array(np.asarray(value)), "type": "scalar"}
        if name == "NAType" or (isinstance(value, float) and not math.isfinite(value)):  # pandas.NA means NaN
            return self._typed("float", text="nan" if name == "NAType" else repr(value))
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if cls in COLLECTIONS.values():
            return self._typed(name, items=list(value))
        if isinstance(value, Mapping) and all(type(key) is str and key != "type" for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        if isinstance(value, Mapping) or (
            name == "Series" and hasattr(value, "index") and value.dtype.kind == "f"
        ):
            return self._typed("dict", items=[[*item] for item in value.items()])
        if name == "Interval":
            return self._typed("interval", items=[value.left, value.right, value.closed])
        if isinstance(value, np.random.RandomState):
            return self._typed("random-state", state=value.get_state())
        if isinstance(value, Part):
            options = value.get_params(deep=False)
            return self._typed("part", kind=value.kind, name=_registered_name(value), options=options)
        if cls is type(getattr(stats, str(getattr(value, "name", "")), None)):  # it is taken by name too
            return value.name
        if name in SPLITTERS and cls is getattr(model_selection, name):
            options = {key: getattr(value, key) for key in inspect.signature(cls).parameters}
            return self._typed("splitter", name=name, options=options)
        if hasattr(value, "__array__"):  # an option given as a column of a data frame
            return self._array(np.asarray(value))
        raise TypeError(
            f"Cannot save a {name}: only zmixfw's estimators, registered parts and plain data. "
            "If it is an option that prediction does not need, such as cv, reset it with set_params."
        )


def is_registered(part: Any) -> bool:
    return any(entry.cls is type(part) for entry in get_registry().entries)


def _registered_name(part: Part) -> str:
    for entry in get_registry().entries:
        if entry.cls is type(part):
            return entry.name
    name = type(part).__name__
    raise ValueError(f"{name} has no name to be found by. Call zmixfw.register('some-name', {name}) first.")


class Decoder:
    """Turns JSON back into a value. `readers` build more types from their fields."""

    def __init__(self, arrays: list[Array], readers: Mapping[str, Callable[[dict[str, Any]], Any]]) -> None:
        self.arrays, self.readers, self.allowance = dict(enumerate(arrays)), readers, sparse.MAX_VALUES

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {name: self.decode(value) for name, value in node.items()}
        match kind := fields.pop("type", None):
            case None:
                return fields
            case _ if kind in self.readers:
                return self.readers[kind](fields)
            case "array" | "scalar":
                if fields["number"] not in self.arrays:  # or else a small file could become gigabytes
                    raise ValueError(f"it is damaged: array {fields['number']} is missing, or is used twice.")
                array = self.arrays.pop(fields["number"])
                return array if kind == "array" else array[()]
            case "sparse":
                array = sparse.unpacked(fields, self.allowance)
                self.allowance -= array.size
                return array
            case "objects":
                return np.array(fields["items"], dtype=object)
            case "float":
                return float(fields["text"])
            case "dict":
                return dict(fields["items"])
            case "interval":
                return import_module("pandas").Interval(*fields["items"])
            case "random-state":
                generator = np.random.RandomState()
                generator.set_state(fields["state"])
                return generator
            case "part":
                return part(fields)
            case "splitter" if fields["name"] in SPLITTERS:
                return getattr(model_selection, fields["name"])(**fields["options"])
        return COLLECTIONS[kind](fields["items"])


def part(fields: dict[str, Any]) -> Any:
    kind, name = fields["kind"], fields["name"]
    try:
        cls = get_registry().find(kind, name).cls
    except ValueError as error:
        raise ValueError(f"it needs the plugin that provides the {kind} {name!r}. {error}") from None
    return cls(**fields["options"])
