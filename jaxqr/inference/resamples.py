"""A bootstrap's draws, with what is needed to read them."""

from typing import NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.estimation.problem import Draws


class FailedRefits(JaxqrError):
    """The estimates stand, but too many of the fits behind their errors have no solution."""


class Resamples(NamedTuple):
    raw: Draws
    scheme: str  # the one that was used
    asked_for: str
    unit: str  # what was drawn: "rows", "clusters" or "blocks of periods"
    coefficients: np.ndarray  # the estimate itself
    unsupported: np.ndarray  # True for a coefficient that too few clusters inform

    @property
    def failed(self) -> int:
        return int(np.count_nonzero(self.raw.status))

    def solved(self) -> np.ndarray:
        """Draws by coefficients, unless too few have a solution to stand for the rest."""
        if 2 * self.failed >= len(self.raw.status):
            raise FailedRefits(
                f"{self.failed} of {len(self.raw.status)} bootstrap draws had no solution; "
                f"use fewer terms or less auxiliary information"
            )
        return self.raw.coefficients[self.raw.status == 0]
