"""The container: an uncompressed ZIP file of one JSON document and numbered .npy arrays."""

import io
import json
import math
import os
import zipfile
from typing import Any

import numpy as np

from zmixfw.arrays import Array
from zmixfw.saving.files import replacing

FORMAT_VERSION = 3
DOCUMENT = "model.json"


def write_archive(path: str | os.PathLike[str], content: Any, arrays: list[Array]) -> None:
    document = {"format": "zmixfw", "version": FORMAT_VERSION, "arrays": len(arrays), "content": content}
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> tuple[int, Any, list[Array]]:
    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                document = _read_document(archive, os.fstat(stream.fileno()).st_size)
                arrays = [_read_array(archive.read(f"{number}.npy")) for number in range(document["arrays"])]
        except (zipfile.BadZipFile, EOFError, OSError, KeyError, RuntimeError) as error:
            raise ValueError(f"it is truncated, damaged or not a zmixfw model ({error}).") from error
    return document["version"], document["content"], arrays


def _read_document(archive: zipfile.ZipFile, file_size: int) -> Any:
    members = archive.infolist()
    declared = sum(max(member.file_size, member.compress_size) for member in members)
    if declared > file_size or any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError(
            f"it is compressed or damaged: it has a size of {file_size} bytes, and declares {declared}."
        )
    document = json.loads(archive.read(DOCUMENT))
    if document["format"] != "zmixfw":
        raise ValueError("it is not a zmixfw model.")
    if document["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {document['version']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade to a newer zmixfw."
        )
    return document


def _read_array(data: bytes) -> Array:
    # NumPy's own reader would allocate the declared size before it found the data too short.
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biufUSMm" or not dtype.itemsize:
        raise ValueError(f"it holds an array of {dtype}, which is not plain data.")
    if math.prod(shape) * dtype.itemsize != len(data) - stream.tell() or max(shape, default=0) > len(data):
        raise ValueError(f"an array declares the size {shape}, but has {len(data) - stream.tell()} bytes.")
    return (
        np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran else "C").copy()
    )
