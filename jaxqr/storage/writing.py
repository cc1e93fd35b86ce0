"""`fit.save`."""

import os
import pickle
from pathlib import Path
from typing import Any

from jaxqr.errors import JaxqrError
from jaxqr.report.files import atomically


def save(stored: Any, path: str | os.PathLike) -> None:
    try:
        with atomically(Path(path), binary=True) as file:
            pickle.dump(stored, file)
    except OSError as error:
        raise JaxqrError(f"cannot write {path}: {error.strerror or error}") from None
    except (pickle.PicklingError, AttributeError) as error:
        raise JaxqrError(
            f"cannot store a function that the fit uses ({error}); define it with def, at the top "
            f"level of a module"
        ) from None
