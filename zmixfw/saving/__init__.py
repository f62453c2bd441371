"""Save estimators and models as plain arrays and JSON. docs/saving.md describes the format."""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from zmixfw.model import MixtureModel
from zmixfw.saving import fields, version_1, version_2
from zmixfw.saving.archive import read_archive, write_archive
from zmixfw.saving.values import Decoder, Encoder

READERS = {1: version_1.READERS, 2: version_2.READERS, 3: fields.READERS}


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, or a `MixtureModel`, to one file. A failure leaves an earlier file whole.

    Example:
        >>> import tempfile
        >>> from zmixfw import Mixture
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(Mixture(2).fit([[0.0], [1.0], [9.0]]), f"{folder}/model.zmix")
        ...     load(f"{folder}/model.zmix")
        Mixture(n_kernels=2)
    """
    if not isinstance(estimator, MixtureModel):
        check_is_fitted(estimator)
    encoder = Encoder(fields.WRITERS)
    write_archive(path, encoder.encode(estimator), encoder.arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. This runs no pickle and imports nothing that the file names.

    Raises:
        ValueError: The file is damaged, is from a newer release, or needs a plugin that is not installed.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> from zmixfw import Mixture
        >>> with TemporaryDirectory() as folder:
        ...     save(Mixture().fit([[0.0], [1.0]]), f"{folder}/model.zmix")
        ...     load(f"{folder}/model.zmix").n_kernels_
        1
    """
    try:
        version, content, arrays = read_archive(path)
        loaded = Decoder(arrays, READERS[version]).decode(content)
        loaded = version_2.migrated(loaded) if isinstance(loaded, version_2.OldModel) else loaded
        if not isinstance(loaded, MixtureModel):
            check_is_fitted(loaded)
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: {error}") from error
    except (TypeError, LookupError, AttributeError, RecursionError, OverflowError) as error:
        raise ValueError(
            f"Cannot load {os.fspath(path)}: its contents are inconsistent ({error!r})."
        ) from error
    return loaded
