"""Keep users' text as text, wherever it is written."""

import re
import unicodedata
from collections.abc import Sequence

_FORMULA = re.compile(r"\s*[=@+\-\uff1d\uff20\uff0b\uff0d].|[\t\r]", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def printable(value: object) -> str:
    """One line with no control characters, which could move the cursor or reverse the text."""
    if (text := str(value)).isprintable():
        return text
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in hidden else char for char in text)


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """A table as lines of printable text. The first row is the header, and figures go to the right."""
    columns = []
    for column in zip(*rows, strict=True):
        cells = [printable(cell) for cell in column]
        is_text = any(cell and not cell.lstrip("-")[:1].isdigit() for cell in cells[1:])
        width = max(widths := [_width(cell) for cell in cells])
        pads = (" " * (width - used) for used in widths)
        columns.append([cell + pad if is_text else pad + cell for cell, pad in zip(cells, pads, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _width(text: str) -> int:
    return (
        len(text)
        if text.isascii()
        else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)
    )


def spreadsheet_text(value: object) -> str:
    """A CSV cell, with an apostrophe before anything that a spreadsheet would run as a formula."""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}" + ("" if number == 1 else "es" if thing.endswith("s") else "s")
