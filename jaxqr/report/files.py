"""Writing a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

UNFINISHED = ".jaxqr-partial"


@contextmanager
def atomically(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes its name only once all of it is on the disk."""
    partial = path.with_name(f".{secrets.token_hex(8)}{UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") if binary else partial.open("x", encoding="utf-8", newline="") as f:
            yield f
            f.flush()
            os.fsync(f.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
