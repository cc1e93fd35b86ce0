"""Quantile and composite quantile regression in JAX, aided by outside information."""

from importlib import import_module
from typing import Any

from jaxqr.errors import JaxqrError

__version__ = "0.1.0"

# Names load on first use, so that `jaxqr --help` imports neither JAX nor pandas.
_HOMES = {
    "rq": "jaxqr.models.api",
    "cqr": "jaxqr.models.api",
    "path": "jaxqr.models.api",
    "table": "jaxqr.models.results.comparison",
    "load": "jaxqr.models.storage.reading",
    "quantile": "jaxqr.models.sample_quantile",
    "ExternalRegression": "jaxqr.models.auxiliary.regression",
    "KnownMeans": "jaxqr.models.auxiliary.means",
    "KnownQuantiles": "jaxqr.models.auxiliary.quantiles",
    "ReplicateWeights": "jaxqr.models.inputs.replicates",
    "Moments": "jaxqr.models.auxiliary.custom",
}
_SUBMODULES = ("core", "datasets", "sklearn", "study")

__all__ = ["JaxqrError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _SUBMODULES:
        return import_module(f"jaxqr.{name}")
    raise AttributeError(f"module 'jaxqr' has no attribute {name!r}")


def _restore(version: int, record: Any) -> Any:
    """Pickles name this function, so it stays here."""
    return import_module("jaxqr.models.storage.format").restore(version, record)


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])
