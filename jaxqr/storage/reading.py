"""`jaxqr.load`, and what unpickling a fit calls."""

import os
from functools import partial
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.storage import archive, values
from jaxqr.storage.format import require_known
from jaxqr.storage.kinds import build
from jaxqr.storage.old import format1
from jaxqr.storage.writing import file_name


def load(path: str | os.PathLike, *, trusted: bool = False) -> Any:
    """What `fit.save` or `pickle` stored, also in an earlier release: a fit, or anything with fits.

    Neither opening a file nor predicting from it runs code that it names. So a file that holds a
    user's function or class, or a formula outside the safe subset, is refused unless `trusted`.
    """
    if not isinstance(trusted, bool | np.bool_):
        raise JaxqrError(f"trusted must be True or False, not {trusted!r:.80}")
    try:
        file = file_name(path).open("rb")
    except OSError as error:
        raise JaxqrError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file:
            if file.peek().startswith(archive.MAGIC):
                return build(archive.read(file, trusted), trusted)
            from jaxqr.storage.old.pickles import unpickle

            rebuild, live = partial(restore, trusted=trusted), partial(build, trusted=trusted)
            return unpickle(file.read(), trusted, rebuild, live)
    except JaxqrError:
        raise
    except Exception as error:  # other bytes fail as a zip file or a pickle in dozens of ways
        if isinstance(error, ImportError) or (trusted and isinstance(error, AttributeError)):
            raise JaxqrError(f"{path} needs something that is not defined here: {error}") from error
        raise JaxqrError(f"{path} is damaged, or is no stored fit ({error!r:.120})") from error


def restore(version: int, stored: Any, trusted: bool = True) -> Any:
    """From the arguments of `jaxqr._restore`. Whoever calls `pickle.load` trusts the file."""
    require_known(version)
    if version == 1:
        return build(format1.record_of(stored), trusted)
    return build(values.decode(stored, np.asarray, lambda _, kept: kept), trusted)
