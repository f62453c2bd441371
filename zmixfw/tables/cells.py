"""What the text in a cell means."""

import re
import unicodedata
from collections.abc import Sequence

# What a spreadsheet shows where a formula fails
ERRORS = "#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"
MISSING = frozenset(["", "?", "na", "n/a", "nan", "null", *map(str.casefold, ERRORS)])
# Stands for a formula with no stored value. No file's text can hold the first character.
UNCOMPUTED = "\0formula"

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"


def number_pattern(decimal: str, grouped: bool = False) -> str:
    mark, other = re.escape(decimal), re.escape("," if decimal == "." else ".")
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{other}[0-9]{{3}})+)" if grouped else "[0-9]+"
    return rf"[+-]?(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+){_EXPONENT}"


# Whatever a person would call a number, with its separators, bound, currency or unit.
NUMBER_LIKE = (
    "[<>~(]? ?[+\u2212-]?[$€£¥]? ?[+-]?[.,]?[0-9]+(?:[.,' \u00a0\u202f][0-9]+)*[.,]?"
    + _EXPONENT
    + "[ \u00a0]?[%$€£¥)-]?"
)
_NUMBER_LIKE = re.compile(NUMBER_LIKE)
QUANTITY = NUMBER_LIKE + " ?[a-zA-Zµ°/]{1,4}"
_TIME = r"[0-9]{1,2}:[0-9]{2}(?::[0-9.]+)?(?: ?[AaPp][Mm]|Z|[+-][0-9:]+)?"
_DAY = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ](?:\d\d){1,2}"
DATE = rf"(?:(?:{_DAY})(?:[T ]{_TIME})?|{_TIME})"

TOTAL = r".*\b(sub)?totals?\b.*"
SUMMARY = r"(grand |overall |sub-?)?(totals?|sum|averages?|avg|mean|median|std|st(d|andard)?\.? ?dev\w*)[.:]?"


def is_number(cell: str) -> bool:
    return len(cell) < 400 and _NUMBER_LIKE.fullmatch(cell) is not None


def is_missing(cell: str, extra: Sequence[str] = ()) -> bool:
    return cell.casefold() in MISSING or cell in extra or cell == UNCOMPUTED


def name_key(name: object) -> str:
    """Column names match whatever their letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()
