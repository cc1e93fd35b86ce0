"""`jaxqr.load`, with the one migration: from the plain pickles of release 0.1.0."""

import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.estimation import driver
from jaxqr.inputs.formula.migration import design_from_0_1_0
from jaxqr.report.summary import Summary
from jaxqr.results.diagnostics import AuxTest, Diagnostics
from jaxqr.storage.format import HOMES, fill
from jaxqr.weighting.moments import MeanMoments, RegressionMoments, StackedMoments

State = dict[str, Any]


def load(path: str | os.PathLike) -> Any:
    """What `fit.save` or `pickle` stored, also in an earlier release: a fit, or anything with fits.

    Like any pickle, the file can run code. Load only files that you trust.
    """
    try:
        with open(path, "rb") as file:
            return _Unpickler(file).load()
    except OSError as error:
        raise JaxqrError(f"cannot read {path}: {error.strerror}") from None
    except (ImportError, AttributeError) as error:
        raise JaxqrError(f"{path} needs something that is not defined here: {error}") from error
    except JaxqrError:
        raise
    except Exception as error:  # other bytes fail as a pickle in a dozen ways
        raise JaxqrError(f"{path} is damaged, or is no stored fit ({error!r:.80})") from error


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("jaxqr.models.", "jaxqr.inference.")):
            if name in _REPLACED:
                return _REPLACED[name]
            if name in _CONVERTED:
                return _becoming(_current(name), _CONVERTED[name])
            if name in HOMES or name == "_Frozen":
                return _current("FrozenMoments" if name == "_Frozen" else name)
        return super().find_class(module, name)


def _current(name: str) -> type:
    return getattr(import_module(f"jaxqr.{HOMES[name]}"), name)


def _becoming(kind: type, convert: Callable[[State], State]) -> type:
    """A class whose instances turn into `kind` as soon as they have their state."""

    class Old:
        def __setstate__(self, state: State) -> None:
            self.__class__ = kind
            fill(self, convert(state))

    return Old


class _Uncertainty(NamedTuple):
    coefficients: Any
    covariance: Any
    reasons: Any
    df: Any
    zero_residuals: Any
    bootstrap: Any


class _Module:
    """A module that a formula used, by its `name`."""


def _fit(state: State) -> State:
    """Inference is computed afresh, since the old sandwich could be wrong. Draws are kept."""
    kept = {
        name: state[name]
        for name in ("sample", "problem", "estimate", "layout", "_settings", "_theta_names")
    }
    problem, estimate = state["problem"], state["estimate"]
    if problem.composite and problem.smoothing != "exact":
        again = driver.solve(replace(problem, smoothing="given", bandwidth=estimate.bandwidth))
        kept["estimate"] = estimate._replace(smoothing_shifts=again.estimate.smoothing_shifts)
    draws = state["uncertainty"].bootstrap if "uncertainty" in state else None
    return kept if draws is None else kept | {"_own_draws": draws}


_REPLACED = {
    "regression_moments": RegressionMoments(),
    "_mean_moments": MeanMoments(),
    "_Stacked": StackedMoments,
    "_Module": _Module,
    "Uncertainty": _Uncertainty,
    "Summary": Summary,
    "Diagnostics": Diagnostics,
    "AuxTest": AuxTest,
}
_CONVERTED: dict[str, Callable[[State], State]] = {
    "Fit": _fit,
    "FormulaDesign": lambda state: vars(design_from_0_1_0(state)),
    "Sample": lambda state: {name: state[name] for name in state if name != "borrowed_total"},
    "Bootstrap": lambda state: (
        state | {"_unsupported": np.zeros(len(state["_coefficients"]), bool)}
    ),
}
