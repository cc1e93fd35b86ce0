"""Pure JAX: every function composes with `jit`, `vmap` and `grad`, and follows its inputs' dtype.

Solvers return a NamedTuple with a `status` (see `Status`) and `steps`. A failed solve gives NaN.
"""

from jaxqr.core.data import Fit
from jaxqr.core.el import ELWeights, el_weights
from jaxqr.core.losses import check_loss, composite_loss, smoothed_check_loss
from jaxqr.core.pilot import default_bandwidth
from jaxqr.core.profile import Profile, profile_theta
from jaxqr.core.quantile import quantile
from jaxqr.core.solvers.any_model import ModelFit, fit_model
from jaxqr.core.solvers.exact import fit_exact
from jaxqr.core.solvers.smoothed import fit_smoothed
from jaxqr.core.status import Status

__all__ = [
    "ELWeights",
    "Fit",
    "ModelFit",
    "Profile",
    "Status",
    "check_loss",
    "composite_loss",
    "default_bandwidth",
    "el_weights",
    "fit_exact",
    "fit_model",
    "fit_smoothed",
    "profile_theta",
    "quantile",
    "smoothed_check_loss",
]
