"""Results on standard output, and reports on standard error."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from zmixfw.encoding import Finding
from zmixfw.tables.features import Features
from zmixfw.tables.roles import CATEGORICAL, LABEL, NUMERIC
from zmixfw.text import aligned, printable, spreadsheet_text

NAMES_SHOWN = 25
UNUSABLE = ("dropped", "constant", "empty", "not in the model")


def say(line: str) -> None:
    print(printable(line))


def note(line: str) -> None:
    print(printable(line), file=sys.stderr)


def as_json(result: Any) -> str:
    return json.dumps(
        result, indent=2, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )


def as_csv(header: Sequence[Any] | None, rows: Iterable[Sequence[Any]], for_terminal: bool) -> str:
    def cell(value: Any) -> str:
        return printable(spreadsheet_text(value)) if for_terminal else spreadsheet_text(value)

    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerows(map(cell, row) for row in chain([header] if header else [], rows))
    return stream.getvalue()


def print_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
    print(aligned([header, *rows]))


def report_findings(findings: Mapping[Any, Finding]) -> None:
    """Say what the model allows for, and sum up the columns whose values only repeat."""
    for name, finding in findings.items():
        if finding.is_notable:
            note(f"  In {name}: {finding}.")
    if any(finding.spikes for finding in findings.values()):
        note("  If such a value means 'not known', give --missing VALUE.")
    if plain := [f"{name} ({finding})" for name, finding in findings.items() if not finding.is_notable]:
        more = f" and {len(plain) - NAMES_SHOWN} more" if len(plain) > NAMES_SHOWN else ""
        note(f"  With repeated values: {', '.join(plain[:NAMES_SHOWN])}{more}")


def report(features: Features) -> dict[str, Any]:
    """Say which rows and columns were used, and return the same for JSON."""
    n_missing = int(np.sum(np.asarray(pd.isna(features.X))))
    note(f"Using {len(features.X)} rows, with {n_missing} missing cells.")
    for role in dict.fromkeys([LABEL, NUMERIC, CATEGORICAL, *features.roles.values()]):
        if names := [name for name, found in features.roles.items() if found == role]:
            heading = role.capitalize() if role in (LABEL, NUMERIC, CATEGORICAL) else f"Left out ({role})"
            shown = names[:NAMES_SHOWN] if role == NUMERIC else names
            more = f" and {len(names) - len(shown)} more" if len(shown) < len(names) else ""
            note(f"  {heading}: {', '.join(shown)}{more}")
    if set(features.roles.values()) - {LABEL, NUMERIC, CATEGORICAL, *UNUSABLE}:
        note("  To use a column that was left out, give --numeric COLUMN or --categorical COLUMN.")
    for line in features.notes:
        note(f"  {line}")
    return {
        "rows": len(features.X),
        "missing_cells": n_missing,
        "columns": features.roles,
        "notes": features.notes,
    }
