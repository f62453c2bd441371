"""Read a file of any supported format as numbered rows of text."""

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import webencodings

from zmixfw.cli.cells import is_number
from zmixfw.cli.options import Layout

MAX_BYTES = 2**28
MAX_CELLS = 2 * 10**7
DELIMITERS = "\t;|, "  # the rarer inside a cell, the earlier
TOO_LARGE = f"is too large: the limits are 256 MiB and {MAX_CELLS:,} cells. Use the Python API with Dask."


class Row(NamedTuple):
    """`number` is the line or spreadsheet row, from 1."""

    number: int
    cells: list[str]
    follows_gap: bool = False


class Sheet(NamedTuple):
    """The rows that are not empty. A format may say that the first holds names, and declare categories."""

    rows: list[Row]
    has_names: bool = False
    delimiter: str = ""
    categories: frozenset[str] = frozenset()


def read_sheet(path: Path, layout: Layout) -> Sheet:
    with open(path, "rb") as stream:
        data = b"" if path.stat().st_size > MAX_BYTES else stream.read(MAX_BYTES + 1)
    if max(path.stat().st_size, len(data)) > MAX_BYTES:
        raise ValueError(TOO_LARGE)
    if data.startswith(b"PAR1"):
        return _parquet_sheet(data)
    if data.startswith(b"PK\x03\x04"):
        return Sheet(_kept(_xlsx_rows(data, layout.sheet), layout))
    for magic, name in (
        (b"\xd0\xcf\x11\xe0", "an old Excel (.xls) file"),
        (b"\x1f\x8b", "compressed with gzip"),
    ):
        if data.startswith(magic):
            raise ValueError(f"is {name}, which is not supported. Save it as CSV or xlsx.")
    text = _decode(data, layout.encoding)
    if re.search(r"^\s*@relation\b", text[:100_000], re.IGNORECASE | re.MULTILINE):
        raise ValueError("is in ARFF format, which is not supported. Save it as CSV.")
    if "\0" in text or path.suffix.lower() in (".json", ".jsonl", ".html", ".xml", ".pdf"):
        raise ValueError(
            "is not a table in CSV, TSV, text, Parquet or xlsx. If it is UTF-16, give --encoding."
        )
    delimiter = _given_delimiter(layout.delimiter) if layout.delimiter else _find_delimiter(text, layout)
    return Sheet(_kept(_text_rows(text, delimiter), layout), delimiter=delimiter)


def _kept(rows: Iterator[Row], layout: Layout) -> list[Row]:
    kept, n_cells, gap = [], 0, False
    for row in rows:
        if (n_cells := n_cells + len(row.cells)) > MAX_CELLS:
            raise ValueError(TOO_LARGE)
        if row.number > layout.skip_rows and any(row.cells):
            kept.append(row._replace(follows_gap=True) if gap else row)
        gap = not any(row.cells)
    return kept


def _decode(data: bytes, encoding: str) -> str:
    try:
        return str(
            webencodings.decode(data, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")[0]
        )
    except LookupError:
        raise ValueError(f"cannot be read: --encoding {encoding!r} is not known.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"is not {encoding} text at line {line}. Name its encoding, as in --encoding cp1252."
        ) from None


def _given_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1:
        raise ValueError(
            f"cannot be read: --delimiter must be one character, 'tab' or 'space'; got {text!r}."
        )
    return delimiter


def _text_rows(text: str, delimiter: str) -> Iterator[Row]:
    lines: Iterator[str] = io.StringIO(text.rstrip("\x1a"), newline=None)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield Row(number, [cell.strip() for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"has a stray or unclosed quotation mark in row {number} ({error}).") from None


def _find_delimiter(text: str, layout: Layout) -> str:
    """The one that gives rows of one width, and then the most numbers."""

    def merit(delimiter: str) -> float:
        rows: list[list[str]] = []
        try:
            for row in islice(
                _text_rows(text[:2_000_000], delimiter), layout.skip_rows, layout.skip_rows + 200
            ):
                rows += [row.cells] if any(row.cells) else []
        except ValueError:
            rows += [[]]  # if this is the delimiter, the full reading reports the fault
        width, count = Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (0, 0)
        if width < 2:
            return 0
        cells = [cell for row in rows[-20:] for cell in row[:200]]
        evenness = count / len(rows) * (0.9 if delimiter == " " else 1)
        return round(evenness * (1 + sum(map(is_number, cells)) / max(len(cells), 1)), 2) * (
            count > 1 or len(rows) < 3
        )

    best = max(DELIMITERS, key=merit)
    return best if merit(best) else "\t"


def _parquet_sheet(data: bytes) -> Sheet:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise ValueError(TOO_LARGE)
        table = file.read()
        columns = [column.cast(pyarrow.string()).fill_null("").to_pylist() for column in table.columns]
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"is damaged, or is not a flat Parquet table ({error}).") from None
    lines = chain([table.column_names], zip(*columns, strict=True))
    rows = [Row(number, [cell.strip() for cell in cells]) for number, cells in enumerate(lines)]
    declared = (table.schema.pandas_metadata or {}).get("columns", [])
    categories = (
        column["field_name"].strip() for column in declared if column["pandas_type"] == "categorical"
    )
    return Sheet(rows, has_names=True, categories=frozenset(categories))


def _xlsx_rows(data: bytes, sheet: str | None) -> Iterator[Row]:
    import openpyxl

    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > 4 * MAX_BYTES:
            raise ValueError(TOO_LARGE)
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError):
        raise ValueError("is damaged, or is a ZIP file but not an xlsx workbook.") from None
    for page in book.worksheets:
        page.reset_dimensions()  # some programs declare a wrong size, which would cut the table short
    filled = [page for page in book.worksheets if any(any(row) for row in page.iter_rows(values_only=True))]
    chosen = [page for page in filled if sheet is None or page.title.casefold() == sheet.casefold()]
    if len(chosen) != 1:
        raise ValueError(
            f"has data in the sheets {[page.title for page in filled]}. Choose one with --sheet."
        )
    rows = [Row(number, list(cells)) for number, cells in enumerate(chosen[0].iter_rows(values_only=True), 1)]
    width = max(len(row.cells) for row in rows)
    for number, cells, _ in rows:
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        yield Row(number, texts + [""] * (width - len(texts)) if any(texts) else [])
