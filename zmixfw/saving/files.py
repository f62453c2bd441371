"""Write a file so that a failure leaves any earlier one as it was."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of `path` once it is complete. Errors name `path`."""
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device must not be replaced
            with open(path, "wb") as stream:
                yield stream
        else:
            with _draft_of(Path(path).resolve()) as stream:
                yield stream
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


@contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "Its folder does not exist")
    # Renaming asks only the folder's permissions, and the superuser may write anywhere.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise OSError(errno.EACCES, "The file is read-only")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
