"""Keep users' text as text, wherever it is written."""

import re
import unicodedata

_FORMULA = re.compile(r"\s*[=@+\-\uff1d\uff20\uff0b\uff0d].|[\t\r]", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def printable(value: object) -> str:
    """One line with no control characters, which could move the cursor or reverse the text."""
    if (text := str(value)).isprintable():
        return text
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in hidden else char for char in text)


def spreadsheet_text(value: object) -> str:
    """A CSV cell, with an apostrophe before anything that a spreadsheet would run as a formula."""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
