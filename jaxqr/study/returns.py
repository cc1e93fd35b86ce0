"""Check what a Python study's estimators return, and lay it out as a study stores it."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.study.labels import Labelled, Terms, labelled, places
from jaxqr.study.outcomes import COUNTS, EXTRAS, Extras, Outcome

ONE_INTERVAL = "interval"  # the name of an estimator's only one
_NAMED = ("low", "high", *EXTRAS)


class Reader(NamedTuple):
    """Of one estimator's results. `xp` is NumPy, or under a trace `jax.numpy`."""

    name: str
    terms: Terms
    xp: Any

    def outcome(self, result: Any) -> Outcome:
        """With estimates in the terms' order, and the bounds and extras as dicts by name."""
        given = result if isinstance(result, Outcome) else Outcome(result)
        estimate = labelled(given.estimate)
        counts = {field: self._numbers(getattr(given, field), field) for field in COUNTS}
        if any(count.size != 1 for count in counts.values()):
            raise JaxqrError(
                f"the Outcome of '{self.name}' needs one status, and one of each count"
            )
        found = Outcome(self._by_term(estimate, "estimates"))._replace(
            **{field: count[0] for field, count in counts.items()}
        )
        lows, highs = self._intervals(given.low), self._intervals(given.high)
        if lows.keys() != highs.keys():
            raise JaxqrError(
                f"the Outcome of '{self.name}' needs a low and a high for each interval"
            )
        # A dict of p-values may hold any tests, so it is not one number for each term.
        tests = given.pvalue if isinstance(given.pvalue, Mapping) else None
        per_term = {"std_error": given.std_error, "pvalue": given.pvalue if tests is None else None}
        extras = {field: labelled(part) for field, part in per_term.items() if part is not None}
        self._refuse_two_orders([estimate, *lows.values(), *highs.values(), *extras.values()])

        found = found._replace(
            low={kind: self._by_term(part, "low bounds") for kind, part in lows.items()},
            high={kind: self._by_term(highs[kind], "high bounds") for kind in lows},
            statistics=self._by_name(given.statistics, "statistics"),
            pvalue=self._tests(tests),
        )
        for field, part in extras.items():
            values = self._by_term(part, f"values of {field}")
            found = found._replace(**{field: dict(zip(self.terms.names, values, strict=True))})
        return found

    def _numbers(self, values: Any, what: str) -> Any:
        try:
            return self.xp.ravel(self.xp.asarray(values, float))
        except (TypeError, ValueError):
            raise JaxqrError(
                f"the {what} of '{self.name}' are {values!r:.60}; return numbers, or a "
                "jaxqr.study.Outcome of them"
            ) from None

    def _by_term(self, given: Labelled, what: str) -> Any:
        values, count = self._numbers(given.values, what), len(self.terms.names)
        if given.labels is not None:
            if len(given.labels) != values.size:
                raise JaxqrError(f"the {what} of '{self.name}' must be one number for each label")
            return values[np.array(self.terms.places_in(given, self.name))]
        if values.size != count:
            raise JaxqrError(
                f"'{self.name}' returned {values.size} {what} and truth has {count}; give one "
                f"number for each of its {count} terms, and any intervals in an Outcome"
            )
        if not self.terms.in_one_order:
            raise JaxqrError(
                f"the {what} of '{self.name}' have no labels, and truth lists the terms in several "
                "orders; return a dict, or keep to one order"
            )
        return values

    def _refuse_two_orders(self, parts: list[Labelled]) -> None:
        """Numbers without labels might follow truth, or the labelled numbers beside them."""
        with_labels = [part for part in parts if part.labels is not None]
        if len(with_labels) < len(parts):
            for part in with_labels:
                order = self.terms.places_in(part, self.name)
                if order != sorted(order):
                    raise JaxqrError(
                        f"'{self.name}' returns some numbers with labels, in another order than "
                        "truth's, and some without; label all of them"
                    )

    def _intervals(self, bounds: Any) -> dict[str, Labelled]:
        if bounds is None:
            return {}
        if isinstance(bounds, Mapping):
            keys = list(map(str, bounds))
            if not any(places([term], keys) for term in {*self.terms.names, *self.terms.shown}):
                return dict(zip(keys, map(labelled, bounds.values()), strict=True))
        found = labelled(bounds)
        several = getattr(bounds, "ndim", 0) == 2 and len(bounds) > 1
        if several and found.labels is None and bounds.shape[1] == len(self.terms.names):
            rows = enumerate(self.xp.asarray(bounds), 1)
            return {f"{ONE_INTERVAL}{place}": Labelled(row) for place, row in rows}
        return {ONE_INTERVAL: found}

    def _tests(self, pvalues: Mapping | None) -> dict[str, Any]:
        """A test that is named after a term gets that term's own spelling."""
        found = self._by_name(pvalues, "pvalue")
        keys = list(found)
        for term, shown in zip(self.terms.names, self.terms.shown, strict=True):
            for place in places([term], keys) or places([shown], keys) or ():
                keys[place] = term
        return dict(zip(keys, found.values(), strict=True))

    def _by_name(self, given: Any, field: str) -> dict[str, Any]:
        if given is None:
            return {}
        found = labelled(given)
        values = [self._numbers(value, field) for value in found.values] if found.labels else []
        if found.labels is None or any(value.size != 1 for value in values):
            raise JaxqrError(f"in the Outcome of '{self.name}', {field} must be a dict of numbers")
        return {label: value[0] for label, value in zip(found.labels, values, strict=True)}


class Contents:
    """The names of each estimator's intervals and extras, gathered from trial runs."""

    def __init__(self, estimators: Collection[str]) -> None:
        self._names = {name: {field: list[str]() for field in _NAMED} for name in estimators}

    def note(self, name: str, outcome: Outcome) -> None:
        for field, known in self._names[name].items():
            known[:] = dict.fromkeys([*known, *(getattr(outcome, field) or ())])

    def intervals(self) -> list[list[str]]:
        return [names["low"] for names in self._names.values()]

    def extras(self, terms: Terms) -> list[Extras]:
        shown = dict(zip(terms.names, terms.shown, strict=True))
        return [
            {field: [shown.get(key, key) for key in names[field]] for field in EXTRAS}
            | {"statistics": names["statistics"]}
            for names in self._names.values()
        ]

    def as_arrays(self, name: str, outcome: Outcome, xp: Any) -> Outcome:
        """With NaN for whatever the outcome lacks this time."""
        arrays = {}
        for field, known in self._names[name].items():
            given = getattr(outcome, field) or {}
            for new in given.keys() - known:
                raise JaxqrError(f"'{name}' gave no {field} '{new}' at first; give NaN for none")
            missing = xp.full(() if field in EXTRAS else outcome.estimate.shape, np.nan)
            arrays[field] = xp.stack([given.get(key, missing) for key in known]) if known else None
        return outcome._replace(**arrays)
