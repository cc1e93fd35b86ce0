"""How our objects are pickled: as plain records under fixed names, with the format's version.

A pickle then names one function of ours, `jaxqr._restore`, and no module that might move. A class
that moves changes its line in `HOMES`. A new field needs a default. Any other change to a stored
class needs a new `FORMAT`, and a migration in `restore`.
"""

from importlib import import_module
from typing import Any

import jaxqr
from jaxqr.errors import JaxqrError

FORMAT = 1
HOMES = {
    "AdjustedMoments": "weighting.moments",
    "ArrayDesign": "inputs.arrays",
    "Bootstrap": "results.resampling",
    "Calibration": "weighting.calibration",
    "Choice": "results.penalised.fit",
    "ChosenDesign": "results.penalised.design",
    "Draws": "estimation.problem",
    "EffectsFit": "results.effects.fit",
    "Estimate": "estimation.problem",
    "ExternalRegression": "auxiliary.regression",
    "Fit": "results.fit",
    "FormulaDesign": "inputs.formula.design",
    "FrozenMoments": "weighting.frozen",
    "Information": "weighting.calibration",
    "KnownMeans": "auxiliary.means",
    "KnownQuantiles": "auxiliary.quantiles",
    "Layout": "results.layout",
    "MeanMoments": "weighting.moments",
    "Moments": "auxiliary.custom",
    "Path": "results.penalised.path",
    "PenalisedFit": "results.penalised.fit",
    "PenalisedModel": "results.penalised.model",
    "Penalty": "estimation.penalised.penalties",
    "Problem": "estimation.problem",
    "Refit": "results.penalised.fit",
    "RegressionMoments": "weighting.moments",
    "Rows": "inputs.rows",
    "Sample": "inputs.sample",
    "Settings": "results.uncertainty",
    "StackedMoments": "weighting.moments",
    "Survey": "estimation.survey",
    "Trace": "estimation.penalised.path",
}
_RECORD = "jaxqr record"


class Stored:
    """A base for what users pickle."""

    def __reduce__(self) -> Any:
        if not _is_listed(self):  # a user's subclass
            return object.__new__, (type(self),), self.__getstate__()
        return jaxqr._restore, (FORMAT, _flatten(self))


def restore(version: int, record: Any) -> Any:
    if version > FORMAT:
        raise JaxqrError(f"this was stored in format {version}; upgrade jaxqr to open it")
    return _rebuild(record)


def fill(instance: Any, state: dict[str, Any]) -> Any:
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state)
    return instance


def _is_listed(value: Any) -> bool:
    return type(value).__module__ == f"jaxqr.{HOMES.get(type(value).__name__)}"


def _flatten(value: Any) -> Any:
    """Arrays, frames and users' functions stay as they are, for the caller's pickler."""
    if _is_listed(value):
        state = value._asdict() if hasattr(value, "_asdict") else value.__getstate__() or {}
        return _RECORD, type(value).__name__, _flatten(state)
    return _within(value, _flatten)


def _rebuild(value: Any) -> Any:
    if not (
        type(value) is tuple
        and len(value) == 3
        and isinstance(value[0], str)
        and value[0] == _RECORD
    ):
        return _within(value, _rebuild)
    kind, state = getattr(import_module(f"jaxqr.{HOMES[value[1]]}"), value[1]), _rebuild(value[2])
    return kind(**state) if issubclass(kind, tuple) else fill(object.__new__(kind), state)


def _within(value: Any, convert: Any) -> Any:
    if type(value) is dict:
        return {key: convert(part) for key, part in value.items()}
    return type(value)(map(convert, value)) if type(value) in (list, tuple) else value
