"""What `infer` and `derive` return."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inference.uncertainty import Uncertainty
from jaxqr.inputs.rows import Rows
from jaxqr.inputs.terms import Groups, chosen_columns, few_of
from jaxqr.report.summary import Summary
from jaxqr.results import notes, summary
from jaxqr.results.estimates import Estimates, statistics
from jaxqr.results.layout import Layout
from jaxqr.results.parameters import Parameters

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

_NO_LEVEL = np.array([np.nan])


class OwnFit(NamedTuple):
    """One call of `infer`, as far as reports speak of it."""

    name: str
    nobs: int
    rows: Rows
    se: str
    method: str  # that of the errors, in words
    failed: int
    notes: list[str]


class Quantities(Estimates):
    """Named estimates with their errors, intervals and tests."""

    def __init__(
        self,
        terms: list[str],
        groups: Groups,
        uncertainty: Uncertainty,
        origin: "Fit | OwnFit",
        is_derived: bool,
    ) -> None:
        self.layout = Layout(terms, _NO_LEVEL, composite=False, several=False)
        self.origin, self.is_derived = origin, is_derived
        self._groups, self._uncertainty = groups, uncertainty

    def __repr__(self) -> str:
        return f"<{self._title}, {self.nobs:,} rows: {few_of(self.layout.terms)}>"

    @property
    def coefficients(self) -> np.ndarray:
        return self._uncertainty.coefficients

    @property
    def uncertainty(self) -> Uncertainty:
        return self._uncertainty

    @property
    def term_columns(self) -> Mapping[str, list[str]]:
        return self._groups

    @property
    def nobs(self) -> int:
        """How many rows were used."""
        return self.origin.nobs

    @property
    def se(self) -> str:
        """The method behind the standard errors."""
        return self.origin.se

    @property
    def failed(self) -> int:
        """How many bootstrap draws had no estimate, and were left out."""
        if isinstance(self.origin, OwnFit):
            return self.origin.failed
        return 0 if self._uncertainty.draws is None else self.origin.assessment.own_draws.failed

    @property
    def notes(self) -> list[str]:
        """The cautions that `summary` ends with."""
        return list(dict.fromkeys([*notes.on_lacking(self._uncertainty), *self.origin.notes]))

    def derive(self, function: Callable[[Any], Any]) -> "Quantities":
        """Any JAX function of the estimates, which it reads as `params[term]`."""
        return derive(self, self.origin, function)

    def summary(self, alpha: float = 0.05, *, terms: str | Sequence[str] | None = None) -> Summary:
        """A report that prints as text, and shows as a table in a notebook."""
        origin, found = self.origin, self._uncertainty
        if isinstance(origin, OwnFit):
            facts, method = [("Rows", summary.about_rows(origin.nobs, origin.rows))], origin.method
        else:
            facts, method = summary.about_the_fit(origin), summary.about_errors(origin)
        if self.is_derived and found.draws is None and not all(found.reasons):
            method += ", through the delta method"
        facts += summary.about_inference(origin.se, method, found, alpha)
        shown = chosen_columns(terms, self.layout.terms, self._groups)
        numbers = np.column_stack(list(statistics(found, alpha).values()))
        table = summary.table_of("", numbers[self.layout.positions(shown)[0]], shown, alpha)
        return Summary.of(self._title, facts, [table], self.notes)

    @property
    def _title(self) -> str:
        origin = self.origin
        name = origin.name if isinstance(origin, OwnFit) else origin.sample.design.formula
        return f"Derived from {name}" if self.is_derived else f"Estimator: {name}"


def derive(source: Estimates, origin: "Fit | OwnFit", function: Callable[[Any], Any]) -> Quantities:
    from jaxqr.inference.derived import derived
    from jaxqr.inputs.returned import Flattened

    def of_flat(flat: Any) -> Any:
        return function(Parameters(flat, source.layout, source.term_columns))

    if not callable(function):
        raise JaxqrError(f"derive takes a function of the coefficients, not {function!r:.60}")
    flat = Flattened(of_flat, "the function of derive", "; pass a frame as its .to_numpy()")
    found = derived(source.uncertainty, lambda coefficients: flat(coefficients)[0])
    if lost := np.array(flat.terms)[~np.isfinite(found.coefficients)].tolist():
        raise JaxqrError(f"{few_of(lost)} is not finite at the estimates; check the function")
    return Quantities(flat.terms, flat.groups, found, origin, is_derived=True)
