"""From a stored record of any kind to its object. Fits and paths are in `from_schema`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import jaxqr
from jaxqr.errors import JaxqrError
from jaxqr.inference.agreement import AuxTest
from jaxqr.inference.wald import WaldTest
from jaxqr.inputs.safe_formula import vetted_columns
from jaxqr.report.summary import Summary
from jaxqr.report.tables import Grid
from jaxqr.results.comparison import Comparison
from jaxqr.results.process import ProcessTest
from jaxqr.storage.checks import require_trust
from jaxqr.storage.from_schema import Record, design_of, diagnostics_of, draws_of, fit_or_path


def build(record: Record, trusted: bool) -> Any:
    """Users' objects were admitted when the record was read. Formulas are vetted here."""
    kind = record["kind"]
    if kind == "external regression":
        return _regression(record, trusted)
    return fit_or_path(record, trusted) if kind in ("fit", "path") else _OTHERS[kind](record)


def _regression(record: Record, trusted: bool) -> Any:
    source = jaxqr.ExternalRegression(**record["arguments"])
    if outside := record["outside_fit"]:
        source._design, source._root = design_of(outside["design"], trusted), outside["root"]
        source._columns, source._rows = outside["columns"], outside["fingerprints"]
        return source
    try:
        vetted_columns(source.formula)
    except JaxqrError:
        require_trust(trusted, f"the formula {source.formula!r:.80}, outside the safe formulas")
    return source


def _summary(record: Record) -> Summary:
    summary = Summary(record["text"])
    summary.html = record["html"]
    return summary


def _regressor(record: Record) -> Any:
    module = import_module("jaxqr.sklearn")
    kind = module.CompositeQuantileRegressor if record["composite"] else module.QuantileRegressor
    regressor = kind()
    vars(regressor).update(record["attributes"])
    return regressor


_OTHERS: dict[str, Callable[[Record], Any]] = {
    "draws": draws_of,
    "known means": lambda record: jaxqr.KnownMeans(**record["arguments"]),
    "known quantiles": lambda record: jaxqr.KnownQuantiles(**record["arguments"]),
    "moments": lambda record: jaxqr.Moments(**record["arguments"]),
    "replicate weights": lambda record: jaxqr.ReplicateWeights(**record["arguments"]),
    "summary": _summary,
    "table": lambda record: Comparison(Grid(**record["cells"])),
    "regressor": _regressor,
    "diagnostics": diagnostics_of,
    "information test": lambda record: AuxTest(**record["test"]),
    "Wald test": lambda record: WaldTest(**record["test"]),
    "process test": lambda record: ProcessTest(**record["test"]),
}
