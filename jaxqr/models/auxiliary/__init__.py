"""What the user knows from outside the sample, in the user's own terms."""

from jaxqr.models.auxiliary.custom import Moments
from jaxqr.models.auxiliary.known import KnownMeans, KnownQuantiles
from jaxqr.models.auxiliary.regression import ExternalRegression
from jaxqr.models.auxiliary.resolution import Resolved, columns_of, resolve

__all__ = [
    "ExternalRegression",
    "KnownMeans",
    "KnownQuantiles",
    "Moments",
    "Resolved",
    "columns_of",
    "resolve",
]
