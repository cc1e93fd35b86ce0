"""Writing a file whole or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

UNFINISHED = ".jaxqr-partial"
_NEW_FILE, _OWNER_ONLY = 0o666, 0o600  # the umask narrows both


@contextmanager
def atomically(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes its name only once all of it is on the disk.

    It keeps the mode and the owners of the file that it replaces. A link is followed, and stays.
    """
    options: dict[str, Any] = {} if binary else {"encoding": "utf-8", "newline": ""}
    old = path.stat() if path.exists() else None
    if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device must not be replaced
        with open(path, "w" + "b" * binary, **options) as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{secrets.token_hex(8)}{UNFINISHED}")
    opener = partial(os.open, mode=_OWNER_ONLY if old else _NEW_FILE)
    try:
        with open(unfinished, "x" + "b" * binary, opener=opener, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            _give_access(unfinished, old)
        unfinished.replace(path)
    finally:
        with suppress(OSError):
            unfinished.unlink()


def _give_access(path: Path, old: os.stat_result) -> None:
    # A member may hand a file to a group, but only root may hand it to another user.
    for owner in (-1, old.st_uid) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(path, owner, old.st_gid)
    path.chmod(stat.S_IMODE(old.st_mode))
