"""Quantile and composite quantile regression in JAX, aided by outside information."""

from importlib import import_module
from typing import Any

from jaxqr.errors import JaxqrError

__version__ = "0.2.0"

# Names load on first use, so that `jaxqr --help` imports neither JAX nor pandas.
_HOMES = {
    "rq": "jaxqr.api",
    "cqr": "jaxqr.api",
    "path": "jaxqr.api",
    "infer": "jaxqr.own_estimator",
    "table": "jaxqr.results.comparison",
    "load": "jaxqr.storage.reading",
    "quantile": "jaxqr.sample_quantile",
    "ExternalRegression": "jaxqr.auxiliary.regression",
    "KnownMeans": "jaxqr.auxiliary.means",
    "KnownQuantiles": "jaxqr.auxiliary.quantiles",
    "ReplicateWeights": "jaxqr.inputs.replicates",
    "Moments": "jaxqr.auxiliary.custom",
    "Missing": "jaxqr.inputs.reweight",
    "Propensity": "jaxqr.inputs.reweight",
    "Weighting": "jaxqr.inputs.reweight",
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
    return import_module("jaxqr.storage.reading").restore(version, record)


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])
