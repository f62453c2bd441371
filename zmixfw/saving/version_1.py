"""Restate the content of a format 1 file in today's terms."""

from typing import Any

import numpy as np

from zmixfw.arrays import Array

_NO_CONSTANTS = {"type": "tuple", "items": []}


def migrate(node: Any, arrays: list[Array]) -> None:
    """Change the JSON in place, and add to `arrays`."""
    if isinstance(node, dict):
        kind, name = node.get("type"), node.get("name")
        if (kind, name) == ("record", "Training"):  # nothing was screened
            arrays.append(np.full((2, len(arrays[node["fields"]["low"]["number"]])), np.nan))
            ranges = {"type": "array", "number": len(arrays) - 1}
            node["fields"] |= {"findings": {"type": "dict", "items": []}, "plain_range": ranges}
        elif kind == "part" and (
            name in ("spherical", "student-t") or node["options"].get("isotropic") is True
        ):
            node["options"]["constant_columns"] = _NO_CONSTANTS  # these counted them as any other column
        elif kind == "estimator" and (attempt := node["fitted"].get("_unfinished")):
            # Its runs climbed another objective, so the fit goes on from the model that they had reached.
            attempt["fields"]["marks"] = []
            if node["options"]["n_kernels"] != "auto":
                attempt["fields"] |= {
                    "init": _copied(node["fitted"]["model_"], arrays),
                    "n_kernels": attempt["fields"]["n_kernels"] or node["fitted"]["n_kernels_"],
                }
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        migrate(child, arrays)


def _copied(node: Any, arrays: list[Array]) -> Any:
    if isinstance(node, list):
        return [_copied(child, arrays) for child in node]
    if isinstance(node, dict) and "number" in node:
        arrays.append(arrays[node["number"]])
        return {**node, "number": len(arrays) - 1}
    return {key: _copied(child, arrays) for key, child in node.items()} if isinstance(node, dict) else node
