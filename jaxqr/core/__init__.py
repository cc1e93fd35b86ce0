"""Pure JAX: every function composes with `jit`, `vmap` and `grad`, and follows its inputs' dtype.

Solvers return a NamedTuple with a `status` (see `Status`) and `steps`. A failed solve gives NaN.
"""

from importlib import import_module
from typing import Any

# Names load on first use, since the front runs the solvers behind them without importing JAX.
_HOMES = {
    "ELWeights": "el",
    "Fit": "data",
    "ModelFit": "solvers.any_model",
    "Profile": "profile",
    "Status": "status",
    "bootstrap": "resampling",
    "check_loss": "losses",
    "composite_loss": "losses",
    "default_bandwidth": "api",
    "el_weights": "api",
    "fit_exact": "api",
    "fit_model": "solvers.any_model",
    "fit_smoothed": "api",
    "influence": "resampling",
    "profile_theta": "api",
    "quantile": "api",
    "smoothed_check_loss": "losses",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jaxqr.core.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxqr.core' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
