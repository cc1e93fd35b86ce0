"""How a solve ended. Traced code cannot raise, so every solver returns one of these codes."""

from enum import IntEnum

import numpy as np

from jaxqr.core.numerics import Array, namespace


class Status(IntEnum):
    OK = 0
    INFEASIBLE = 1
    SINGULAR = 2
    NOT_FINITE = 3
    OUT_OF_STEPS = 4
    TIED = 5

    @property
    def remedy(self) -> str:
        """The cause in words, and what to do about it."""
        return _REMEDIES[self]


_REMEDIES = {
    Status.OK: "the solve succeeded",
    Status.INFEASIBLE: "no positive weights make the sample meet the auxiliary information; "
    "check the targets, or use fewer of them",
    Status.SINGULAR: "the columns are linearly dependent on the rows that carry weight; "
    "drop a column or add rows",
    Status.NOT_FINITE: "an input is not finite or out of range; check the data, that the weights "
    "are not negative, the bandwidth positive and the levels inside (0, 1)",
    Status.OUT_OF_STEPS: "the solver could not certify an optimum within its steps; "
    "look for nearly dependent columns, or change the bandwidth",
    Status.TIED: "y has too many equal values for the default bandwidth; fit exactly, with "
    "bandwidth=0",
}


def first_failure(*checks: tuple[Array, Array]) -> Array:
    """The code of the first `(failed, code)` pair that failed, or OK; by draw for arrays."""
    status = np.int32(Status.OK)
    for failed, code in reversed(checks):
        code = np.int32(code) if isinstance(code, int) else code
        xp = namespace(failed, code, status)
        status = (xp.where if getattr(failed, "ndim", 0) else xp.choose)(failed, code, status)
    return status
