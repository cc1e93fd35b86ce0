"""`fit.save`."""

import os
from pathlib import Path

from jaxqr.errors import JaxqrError
from jaxqr.report.files import atomically
from jaxqr.storage import archive
from jaxqr.storage.format import Stored, record_of


def save(stored: Stored, path: str | os.PathLike) -> None:
    record, path = record_of(stored), file_name(path)
    try:
        with atomically(path, binary=True) as file:
            archive.write(record, file)
    except OSError as error:
        raise JaxqrError(
            f"cannot write {path}: {error.strerror or error}; give the name of a file that you "
            f"may write"
        ) from None


def file_name(path: str | os.PathLike) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise JaxqrError(f"the path must be the name of a file, not {path!r:.80}")
    return Path(os.fsdecode(path))
