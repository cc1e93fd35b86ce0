"""Monte Carlo studies: from a TOML file with `run`, or from Python functions with `simulate`."""

from importlib import import_module
from typing import Any

# Names load on first use: a bad config is refused, and stored results open, without JAX.
_HOMES = {
    "run": "configured",
    "simulate": "custom",
    "regression": "regressions",
    "estimator": "estimators",
    "Outcome": "outcomes",
    "Results": "results",
    "load": "store",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jaxqr.study.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxqr.study' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
