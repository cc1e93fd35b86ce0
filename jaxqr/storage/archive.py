"""A record as a zip file: `contents.json`, and a NumPy file for each array that it names.

The zip format keeps a CRC-32 of each member, which is checked once the member is read to its end.
"""

import json
import math
import os
import pickle
import zipfile
from functools import cache
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

import jaxqr
from jaxqr.errors import JaxqrError
from jaxqr.machine import memory
from jaxqr.storage import values
from jaxqr.storage.checks import require_trust
from jaxqr.storage.format import FORMAT, require_known

MAGIC = b"PK"
CONTENTS = "contents.json"
# We compress nothing, but an archive that was packed again may expand this many times.
_MOST_EXPANSION = 100
_COPIES = 2  # an opened fit holds its design twice
_BYTES_PER_CHARACTER = 10  # of JSON, once it is Python's objects


def write(record: dict[str, Any], file: IO[bytes]) -> None:
    names: dict[int, str] = {}
    members: list[tuple[str, Any]] = []  # which also keeps their ids from being used again

    def keep(value: Any) -> str:
        if id(value) not in names:
            names[id(value)] = f"arrays/{len(members)}.npy"
            members.append((names[id(value)], value))
        return names[id(value)]

    contents = {"format": FORMAT, "written_by": f"jaxqr {jaxqr.__version__}"}
    contents["record"] = values.encode(record, keep)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(CONTENTS), json.dumps(contents, allow_nan=False))
        for name, value in members:
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, _as_array(value), version=(1, 0), allow_pickle=False)


def _as_array(value: Any) -> np.ndarray:
    """A user's function or object becomes the bytes of its pickle."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    try:
        return np.frombuffer(pickle.dumps(value), np.uint8)
    except Exception as error:  # an object's own code may raise anything
        raise JaxqrError(
            f"cannot store {value!r:.80}, which the fit uses ({error}); define a function with "
            f"def, at the top level of a module, or put its values in a column of the data"
        ) from None


def read(file: IO[bytes], trusted: bool) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        _check_sizes(archive, os.fstat(file.fileno()).st_size)
        contents = json.loads(archive.read(CONTENTS))
        require_known(contents["format"])

        @cache
        def array(name: str) -> np.ndarray:
            return _read_array(archive, name)

        def python(name: str, member: str) -> Any:
            require_trust(trusted, f"the Python object {name!r:.80}")
            return pickle.loads(array(member).tobytes())

        return values.decode(contents["record"], array, python)


def _check_sizes(archive: zipfile.ZipFile, size: int) -> None:
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    methods = {member.compress_type for member in members}
    if not methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED} or total > _MOST_EXPANSION * size:
        raise ValueError(f"{size:,} bytes would be unpacked to {total:,}; pack it with zip -0")
    needed = _COPIES * total + _BYTES_PER_CHARACTER * archive.getinfo(CONTENTS).file_size
    if needed > memory():
        raise JaxqrError(
            f"the stored fit needs about {needed / 2**30:.1f} GiB, and this machine has "
            f"{memory() / 2**30:.1f}; open it on a larger one"
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name} is not of version 1.0 of NumPy's format")
        shape, _, dtype = npy.read_array_header_1_0(member)
        # The array then takes no more memory than was allowed for, and ends where the member does.
        if member.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size:
            raise ValueError(f"the size of {name} does not suit its shape")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)
