"""Read Parquet, a column at a time, so that one that is not used is never unpacked."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from zmixfw.tables import limits
from zmixfw.tables.column import Column, Kind
from zmixfw.tables.options import Layout
from zmixfw.tables.table import Table, check_names

FAULTS = (pa.ArrowException, OSError, KeyError)
TEXT = "bytes of unpacked text"


def read_parquet(path: Path, data: bytes, layout: Layout) -> Table:
    try:
        file = _File(data)
    except FAULTS as error:
        raise ValueError(f"is damaged, or is not a Parquet table ({error}).") from None
    check_names(file.names, file.n_rows)
    rows = np.arange(1, file.n_rows + 1, dtype=np.int32)
    return Table(path, layout, "parquet", file.names, rows, file.column, indexes=file.indexes)


class _File:
    def __init__(self, data: bytes) -> None:
        self.data, self.n_bytes = data, 0
        file = pq.ParquetFile(pa.BufferReader(data))
        self.metadata, self.schema = file.metadata, file.schema_arrow
        self.groups = [self.metadata.row_group(at) for at in range(self.metadata.num_row_groups)]
        self.n_rows = sum(group.num_rows for group in self.groups)
        limits.check_shape(self.n_rows, len(self.schema))
        self.leaves = {file.schema.column(at).path: at for at in range(self.metadata.num_columns)}
        self.fields = {field.name.strip(): field for field in self.schema}
        pandas = self.schema.pandas_metadata or {}
        self.categories = {
            column["field_name"]
            for column in pandas.get("columns", [])
            if column["pandas_type"] == "categorical"
        }
        # pandas stores an evenly spaced index as a range, with no column.
        indexes = pandas.get("index_columns", [])
        self.ranges = {
            str(index["name"]).strip(): index
            for index in indexes
            if isinstance(index, dict)
            and index["name"] is not None
            and str(index["name"]).strip() not in self.fields
            and len(range(index["start"], index["stop"], index["step"])) == self.n_rows
        }
        self.names = [*(name.strip() for name in self.schema.names), *self.ranges]
        self.indexes = frozenset(index.strip() for index in indexes if isinstance(index, str)) | set(
            self.ranges
        )

    def column(self, name: str) -> Column:
        if index_range := self.ranges.get(name):
            return _numbers(
                pa.chunked_array([np.arange(index_range["start"], index_range["stop"], index_range["step"])])
            )
        try:
            return self._column(self.fields[name])
        except FAULTS as error:
            raise ValueError(f"is damaged, or holds neither text nor numbers ({error}).") from None
        finally:
            pa.default_memory_pool().release_unused()

    def _column(self, field: Any) -> Column:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        is_category = field.name in self.categories
        if str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary"):
            texts = self._texts(field.name)
            return Column(Kind.CATEGORY if is_category else Kind.TEXT, lambda: texts)
        if not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)):
            raise ValueError(f"holds {kind} values, which are neither text nor numbers.")
        cells = self._open().read([field.name], use_threads=False).column(0).cast(kind)
        if pa.types.is_duration(kind):
            cells = cells.cast(pa.int64())
        if pa.types.is_temporal(cells.type):
            return Column(Kind.DATE, lambda: _spelled(cells))
        if pa.types.is_boolean(kind):
            return Column(Kind.CATEGORY, lambda: _spelled(cells))
        return _numbers(cells, Kind.CATEGORY if is_category else Kind.NUMBER)

    def _open(self, **options: Any) -> Any:
        return pq.ParquetFile(pa.BufferReader(self.data), metadata=self.metadata, **options)

    def _texts(self, name: str) -> Any:
        chunks = [group.column(self.leaves[name]) for group in self.groups]
        sizes = [chunk.total_uncompressed_size for chunk in chunks]
        limits.check(TEXT, self.n_bytes + max(sizes, default=0))
        if not any(coding.startswith("DELTA") for chunk in chunks for coding in chunk.encodings):
            # As a dictionary, a long text that is repeated is unpacked once.
            file, batch_size = self._open(read_dictionary=[name]), self.n_rows
        else:
            # These have no dictionary, and each cell may be as long as its whole chunk.
            file, batch_size = self._open(), limits.LIMITS[TEXT] // max(*sizes, 1)
        parts = []
        for batch in file.iter_batches(batch_size, columns=[name], use_threads=False):
            cells = batch.column(0)
            self.n_bytes += (cells.dictionary if pa.types.is_dictionary(cells.type) else cells).nbytes
            limits.check(TEXT, self.n_bytes)
            parts.append(cells)
        if pa.types.is_dictionary(parts[0].type):
            wide = pa.dictionary(pa.int32(), parts[0].type.value_type)
            return _spelled(pa.chunked_array([part.cast(wide) for part in parts]))
        return _spelled(pa.chunked_array(parts))


def _numbers(cells: Any, kind: Kind = Kind.NUMBER) -> Column:
    if pa.types.is_float16(cells.type):
        cells = pa.chunked_array([pa.array(cells.to_numpy().astype(np.float32))])
    # Through its shortest text, a float32 0.1 is the 0.1 that a CSV of the same table holds.
    is_exact = pa.types.is_float64(cells.type) or pa.types.is_integer(cells.type)
    stored = (cells if is_exact else cells.cast(pa.string())).cast(pa.float64(), safe=False).to_numpy()
    if pa.types.is_floating(cells.type):
        exact = cells.type
        return Column(
            kind, lambda: _spelled(pa.chunked_array([pa.array(stored, exact, from_pandas=True)])), stored
        )
    return Column(kind, lambda: _spelled(cells), stored)


def _spelled(cells: Any) -> Any:
    """A dictionary array of distinct texts, with "" for nulls."""
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    cells = cells.dictionary_encode().combine_chunks()
    texts = pc.utf8_trim_whitespace(cells.dictionary.cast(pa.string()))
    distinct = pa.concat_arrays([texts, pa.array([""])]).dictionary_encode()
    codes = distinct.indices.take(cells.indices.fill_null(len(texts)))
    return pa.DictionaryArray.from_arrays(codes, distinct.dictionary)
