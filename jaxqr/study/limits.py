"""How large a study may be. Anything larger is refused before its memory is taken."""

from numbers import Integral

from jaxqr.errors import JaxqrError
from jaxqr.machine import memory

REPLICATES = 1_000_000
DRAWS = 100_000
CELLS = 1000
ESTIMATORS = 50
SLOPES = 200  # that are fitted without a penalty
COLUMNS = 2000
LEVELS = 199
DESIGN_NUMBERS = 50_000_000  # in one replicate's data
DRAWN = 10_000_000  # in one replicate's bootstrap estimates
RESULT_NUMBERS = 100_000_000  # kept for the whole study


def check(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise JaxqrError(f"{what} is {size:,}, past the limit of {limit:,}; make the study smaller")


def check_host_memory(replicate_bytes: int, devices: int) -> None:
    """Each host device holds a replicate of its own. Half the memory is left for temporaries."""
    limit = memory() / 2
    if replicate_bytes * devices > limit:
        raise JaxqrError(
            f"{devices} host devices would each hold {replicate_bytes / 2**30:.1f} GiB, past the "
            f"limit of {limit / 2**30:.1f} GiB in all on this machine; lower n or N, or set "
            "JAX_NUM_CPU_DEVICES lower"
        )


def check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise JaxqrError(f"{name} is {value!r}; give a whole number, {least} or more")


def check_results(
    cells: int, replicates: int, estimators: int, intervals: int, terms: int, extras: int = 0
) -> None:
    check("the number of cells", cells, CELLS)
    check("replicates", replicates, REPLICATES)
    each = estimators * (terms + 3) + 2 * intervals * terms + extras
    check("cells × replicates × results per replicate", cells * replicates * each, RESULT_NUMBERS)
