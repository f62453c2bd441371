"""Read CSV, TSV and other delimited text."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import webencodings

from zmixfw.tables import limits
from zmixfw.tables.cells import is_missing, is_number
from zmixfw.tables.grid import Grid, Row, pack
from zmixfw.tables.header import find_names
from zmixfw.tables.memory import Memory
from zmixfw.tables.options import Layout

DELIMITERS = "\t;|, "  # the rarer inside a cell, the earlier
CHUNK = 2**18
LONG_CELL = 2**15  # more than a spreadsheet allows
MAX_DELIMITERS = 10**6  # in a row, quoted or not
NOT_A_TABLE = "is not a table in CSV, TSV, text, Parquet or xlsx."


def read_text(data: bytes, layout: Layout, expected: set[str], memory: Memory) -> Grid:
    encoding = layout.encoding or memory.encoding or "utf-8"
    limits.check("rows", max(data.count(b"\n"), data.count(b"\r")) - 1)
    is_arff = _check_arff(_lines(data, encoding), layout.skip_rows or 0)

    def lines() -> Iterator[str]:
        decoded_lines = _lines(data, encoding)
        return ("" if line.startswith("%") else line for line in decoded_lines) if is_arff else decoded_lines

    skip_rows, old_limit = layout.skip_rows or 0, csv.field_size_limit(2**31 - 1)  # rows have their own limit
    try:
        given = layout.delimiter and _given_delimiter(layout.delimiter)
        delimiter = given or _find_delimiter(lines, skip_rows, expected, memory)
        limits.check("cells", _count_delimiters(data, delimiter))
        return pack(_rows(lines(), delimiter), delimiter, skip_rows)
    finally:
        csv.field_size_limit(old_limit)


def _check_arff(lines: Iterator[str], skip_rows: int) -> bool:
    """Whether it is ARFF, whose rows are CSV once its declarations are skipped."""
    numbered = enumerate((line.lstrip()[:9].lower() for line in lines), 1)
    if not any(start == "@relation" for _, start in islice(numbered, 2000)):
        return False
    end = next((number for number, start in numbered if start.startswith("@data")), 0)
    if skip_rows < end:
        raise ValueError(
            f"is in ARFF format, whose names and types are not read. Give --skip-rows {end} --no-header, "
            "and columns by number, as in --label last."
        )
    return True


def _count_delimiters(data: bytes, delimiter: str) -> int:
    """Counting is far quicker than parsing, so a refusal comes early."""
    if delimiter != " ":
        return data.count(delimiter.encode())
    codes = np.frombuffer(data, np.uint8)
    blanks = (codes[start : start + CHUNK] <= ord(" ") for start in range(0, len(data), CHUNK))
    return sum(int(np.count_nonzero(blank[1:] & ~blank[:-1])) for blank in blanks)


def _lines(data: bytes, encoding: str) -> Iterator[str]:
    chunks = (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
    newlines, rest, n_lines = io.IncrementalNewlineDecoder(None, translate=True), "", 0
    try:
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
        for text in webencodings.iter_decode(chunks, codec, "strict")[0]:
            if "\0" in text:
                raise ValueError(f"{NOT_A_TABLE} If it is UTF-16, give --encoding.")
            *whole, rest = (rest + newlines.decode(text)).split("\n")
            limits.check("characters in a row", len(rest))
            n_lines += len(whole)
            yield from whole
    except LookupError:
        raise ValueError(f"cannot be read: --encoding {encoding!r} is not known.") from None
    except UnicodeDecodeError as error:
        line = n_lines + error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"is not {encoding} text at line {line}. Name its encoding, as in --encoding cp1252."
        ) from None
    yield rest.rstrip("\x1a")


def _given_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1:
        raise ValueError(
            f"cannot be read: --delimiter must be one character, 'tab' or 'space'; got {text!r}."
        )
    return delimiter


def _rows(lines: Iterator[str], delimiter: str) -> Iterator[Row]:
    first, last, size, n_delimiters, number, long_text = "", "", 0, 0, 1, 0

    def watched() -> Iterator[str]:
        nonlocal first, last, size, n_delimiters
        for line in lines:
            last = line.replace("\t", " ").strip() if delimiter == " " else line
            first = first if size else last
            size, n_delimiters = size + len(last) + 1, n_delimiters + last.count(delimiter)
            limits.check("characters in a row", size)
            if n_delimiters > MAX_DELIMITERS:  # before they become a list
                raise limits.TooLarge("columns")
            yield last + "\n"

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            limits.check("columns", len(cells))
            if size > LONG_CELL and max(map(len, cells), default=0) > LONG_CELL:
                limits.check("bytes of unpacked text", long_text := long_text + size)
            n_lines = reader.line_num - number + 1
            is_even = n_lines > 3 and 0 < n_delimiters == n_lines * (len(cells) - 1)
            if is_even or (n_lines > 1 and _are_rows(first, last, delimiter, len(cells))):
                raise csv.Error(f"it would join the rows up to {reader.line_num} into one")
            yield Row(number, list(map(str.strip, cells)))
            number, size, n_delimiters = reader.line_num + 1, 0, 0
    except csv.Error as error:
        raise ValueError(
            f"has a stray or unclosed quotation mark in row {number} ({error}). Remove it, or quote its cell."
        ) from None


def _are_rows(first: str, last: str, delimiter: str, width: int) -> bool:
    """Whether the lines that open and close a quoted cell are each a whole row, and of one pattern."""
    above, below = csv.reader(
        [first, last], delimiter=delimiter, skipinitialspace=True, quoting=csv.QUOTE_NONE
    )
    if not len(above) == len(below) == width > 1:
        return False
    # Prose may have as many commas or spaces by chance.
    return delimiter not in ", " or all(
        '"' in one + other or is_missing(one) or is_missing(other) or is_number(one) == is_number(other)
        for one, other in zip(map(str.strip, above), map(str.strip, below), strict=True)
    )


def _top(lines: Iterator[str], delimiter: str, skip_rows: int) -> list[Row]:
    rows, size = [], 0
    try:
        for row in islice(_rows(lines, delimiter), skip_rows, skip_rows + 200):
            rows += [row] if any(row.cells) else []
            if (size := size + len(row.cells) + sum(map(len, row.cells))) > 2_000_000 and len(rows) > 3:
                break
    except ValueError:
        rows += [Row(0, [])]  # if this is the delimiter, the full reading reports the fault
    return rows


def _merit(rows: list[Row], delimiter: str) -> float:
    """Highest for rows of one width, and then for the most numbers."""
    widths = Counter(len(row.cells) for row in reversed(rows) if row.cells)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    if width < 2 or (count == 1 and len(rows) > 2):
        return 0
    cells = [cell for row in rows[-20:] for cell in row.cells[:200]]
    evenness = count / len(rows) * (0.9 if delimiter == " " else 1)
    return round(evenness * (1 + sum(map(is_number, cells)) / max(len(cells), 1)), 2)


def _find_delimiter(
    lines: Callable[[], Iterator[str]], skip_rows: int, expected: set[str], memory: Memory
) -> str:
    known = _given_delimiter(memory.delimiter) if memory.delimiter else ""
    tops = {delimiter: _top(lines(), delimiter, skip_rows) for delimiter in known + DELIMITERS}
    # One column of decimal commas would pass for two of whole numbers.
    if memory.decimal == "," and len(expected) == 1 and memory.format != ",":
        cells = [cell for row in tops["\t"][-20:] for cell in row.cells]
        if all(is_number(cell) or is_missing(cell) for cell in cells[1:] or cells):
            return "\t"

    def merit(delimiter: str) -> tuple[bool, float]:
        score = _merit(tops[delimiter], delimiter)
        if memory.header:
            return score > 0 and find_names(tops[delimiter], expected) is not None, score
        return score > 0 and delimiter == known, score

    if any(merit(best := max(tops, key=merit))):
        return best
    # A fault in the first row hides the delimiter that it belongs to.
    faulty = (delimiter for delimiter in DELIMITERS[:-1] if tops[delimiter] == [Row(0, [])])
    return next(faulty, "\t")
