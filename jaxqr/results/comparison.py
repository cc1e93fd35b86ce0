"""`table`: models or levels side by side, as in a paper."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import arguments
from jaxqr.inputs.formula.meanings import Meaning, Part
from jaxqr.inputs.rows import Rows
from jaxqr.inputs.terms import columns_named, listed, no_such_term, term_names
from jaxqr.report.summary import wrapped
from jaxqr.report.tables import Grid, as_html, as_latex, as_markdown, html_block
from jaxqr.report.text import typeset
from jaxqr.results.fit import Fit
from jaxqr.results.quantities import OwnFit, Quantities
from jaxqr.results.wording import (
    DIGITS,
    NO_ERROR,
    cells,
    count_clusters,
    pseudo_r_squared,
    qualifier,
    usual_terms,
)

_MOST_DIGITS = 17  # tell any two float64 numbers apart


class Comparison:
    """What `table` returns. It prints as text, and shows as a table in a notebook."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        lacking = any(NO_ERROR in row for row in grid.rows)
        self._note = "Standard errors in brackets" + f"; {NO_ERROR} if none exists" * lacking + "."

    def __repr__(self) -> str:
        return f"{wrapped(self._grid)}\n{self._note}"

    def to_markdown(self) -> str:
        return f"{as_markdown(self._grid)}\n{self._note}\n"

    def to_latex(self) -> str:
        """A `tabular` that needs no package, to put in a `table` of your own."""
        return as_latex(self._grid, typeset, self._note)

    def to_html(self) -> str:
        return html_block([as_html(self._grid), f"<p>{self._note}</p>"])

    def to_frame(self) -> pd.DataFrame:
        """The cells as text. A standard error's row, under its estimate's, has an empty label."""
        rows = [*self._grid.rows, *self._grid.footer]
        labels = pd.Index([row[0] for row in rows], name="term")
        return pd.DataFrame([row[1:] for row in rows], labels, self._grid.header[1:])

    def _repr_html_(self) -> str:
        return self.to_html()


Result = Fit | Quantities


class _Column(NamedTuple):
    fit: Result
    level: int  # 0 for a composite fit, whose levels share one column
    name: str


# A row's label, and the name that each column's fit has for its coefficient, if it has it.
_Row = tuple[str, list[str | None]]


def table(
    fits: Result | Sequence[Result] | Mapping[str, Result],
    terms: str | Sequence[str] | None = None,
    names: Sequence[str] | None = None,
    *,
    digits: int = DIGITS,
) -> Comparison:
    """Fits side by side: a column for each level of `rq`, and one for the slopes of `cqr`.

    Args:
        fits: A fit, a list of fits, or a dict from name to fit. The results of `infer` and
            `derive` count as fits.
        terms: The coefficients to show, in order. A formula's term, such as "C(region)", stands
            for all its columns.
        names: A heading for each fit, or for each column. By default the fits are numbered.
        digits: Significant digits. An estimate that dwarfs its error gets more.
    """
    if isinstance(fits, Mapping):
        names = list(map(str, fits)) if names is None else names
        fits = list(fits.values())
    fits = list(fits) if isinstance(fits, Iterable) else [fits]
    if not fits or not all(isinstance(fit, Result) for fit in fits):
        raise JaxqrError("table takes a list of fits, as rq, cqr, infer and derive return them")
    columns = _columns(fits, [names] if isinstance(names, str) else names)
    if arguments.whole_number(digits, "digits", least=1) > _MOST_DIGITS:
        raise JaxqrError(f"digits is {digits}, but numbers have only {_MOST_DIGITS}; ask for fewer")
    rows = _rows(columns, _matched([column.fit for column in columns], terms), digits)
    facts = [_facts(column.fit, column.level) for column in columns]
    labels = [label for label in max(facts, key=len) if any(each.get(label) for each in facts)]
    footer = [[label, *(each.get(label, "") for each in facts)] for label in labels]
    footer += _differing_references(columns)
    return Comparison(Grid(["", *(column.name for column in columns)], rows, footer=footer))


def _columns(fits: list[Result], names: Sequence[str] | None) -> list[_Column]:
    counts = [1 if fit.layout.composite else len(fit.layout.taus) for fit in fits]
    places = [(number, level) for number, count in enumerate(counts) for level in range(count)]
    if names is not None and len(names := list(names)) not in (len(fits), len(places)):
        raise JaxqrError(f"names has {len(names)} entries; give one for each of {len(fits)} fits")
    columns = []
    for place, (number, level) in enumerate(places):
        tau = f"tau = {fits[number].layout.taus[level]:.4g}"
        if names is not None and len(names) == len(places):
            name = str(names[place])
        elif names is None and len(fits) == 1 < len(places):
            name = tau
        else:
            name = f"({number + 1})" if names is None else str(names[number])
            name += f", {tau}" * (counts[number] > 1)
        columns.append(_Column(fits[number], level, name))
    return columns


def _matched(fits: list[Result], terms: str | Sequence[str] | None) -> list[_Row]:
    """One row for each meaning, under the first spelling that it has."""
    distinct = {id(fit): fit for fit in fits}
    meanings = {key: _meanings(fit) for key, fit in distinct.items()}
    names = {key: {meaning: n for n, meaning in own.items()} for key, own in meanings.items()}
    labels: dict[Meaning, str] = {}
    taken: set[str] = set()
    for key, name in _shown(distinct, terms):
        if (meaning := meanings[key][name]) not in labels:
            labels[meaning] = f"{name} {_against(meaning)}" if name in taken else name
            taken.add(name)
    return [(label, [names[id(fit)].get(key) for fit in fits]) for key, label in labels.items()]


def _meanings(fit: Result) -> dict[str, Meaning]:
    known = fit.sample.design.column_meanings() if isinstance(fit, Fit) else {}
    return {name: known.get(name, frozenset([Part(name)])) for name in fit.layout.terms}


def _against(meaning: Meaning) -> str:
    references = [str(part.reference) for part in meaning if part.reference is not None]
    return f"(against {', '.join(sorted(references))})" if references else "(other levels)"


def _differing_references(columns: list[_Column]) -> list[list[str]]:
    """Intercepts and main effects depend on these too."""
    own = [
        dict(fit.sample.design.references if isinstance(fit, Fit) else ()) for fit, *_ in columns
    ]
    return [
        [f"Reference of {factor}", *(str(each.get(factor, "")) for each in own)]
        for factor in dict.fromkeys(factor for each in own for factor in each)
        if len({each[factor] for each in own if factor in each}) > 1
    ]


def _usual_terms(fit: Result) -> list[str]:
    return usual_terms(fit) if isinstance(fit, Fit) else fit.layout.terms


def _shown(fits: dict[int, Result], terms: str | Sequence[str] | None) -> list[tuple[int, str]]:
    """The coefficients to show, each with its fit's key."""
    if terms is None:
        every = [(key, name) for key, fit in fits.items() for name in _usual_terms(fit)]
        return sorted(every, key=lambda pair: pair[1] != "Intercept")
    known = {key: (fit.layout.terms, fit.term_columns) for key, fit in fits.items()}
    shown: list[tuple[int, str]] = []
    for term in listed(terms):
        found = [(key, name) for key, each in known.items() for name in columns_named(term, *each)]
        if not found:
            names = dict.fromkeys(name for each in known.values() for name in term_names(*each))
            raise no_such_term(term, list(names))
        shown += found
    return shown


def _rows(columns: list[_Column], terms: list[_Row], digits: int) -> list[list[str]]:
    rows = [[text] for label, _ in terms for text in (label, "")]
    for place, (fit, level, _) in enumerate(columns):
        own = fit.layout.terms
        positions = dict(zip(own, fit.layout.positions(own)[level], strict=True))
        estimates, errors = fit.coefficients, fit.uncertainty.marginals.errors
        for row, (_, names) in enumerate(terms):
            j = positions.get(names[place] or "")
            above, below = ("", "") if j is None else cells(estimates[j], errors[j], digits)
            rows[2 * row].append(above)
            rows[2 * row + 1].append(below)
    return rows


def _facts(fit: Result | OwnFit, level: int) -> dict[str, str]:
    if isinstance(fit, Quantities):
        found = _facts(fit.origin, 0)
        if fit.is_derived and isinstance(fit.origin, Fit):
            found |= {"Pseudo-R2": ""} | ({"Level": ""} if fit.origin.layout.by_levels else {})
        return found | {"Method": "derived from " * fit.is_derived + found["Method"]}
    if isinstance(fit, OwnFit):
        return _of_rows(fit.nobs, fit.rows) | {"Method": fit.name, "Standard errors": fit.se}
    rows, composite = fit.sample.rows, fit.problem.composite
    return {
        "Response": fit.sample.design.response,
        "Level": f"{len(fit.taus)} levels" if composite else f"{fit.taus[level]:.4g}",
        **_of_rows(fit.nobs, rows),
        "Censored rows": "" if rows.observed is None else f"{(~rows.observed).sum():,}",
        "Reweighted": "yes" if fit.sample.reweighting else "",
        "Auxiliary information": "yes" if fit.solution.aid else "",
        "Method": ("cqr" if composite else "rq")
        + (", smoothed" if fit.bandwidth else ", exact")
        + qualifier(fit),
        "Standard errors": fit.se,
        "Pseudo-R2": pseudo_r_squared(fit, level),
    }


def _of_rows(count: int, rows: Rows) -> dict[str, str]:
    return {
        "Rows": f"{count:,}",
        "Clusters": count_clusters(rows.sampling),
        "Strata": "" if rows.sampling.strata is None else f"{rows.sampling.strata.max() + 1:,}",
        "Weights": "" if rows.weights is None else "yes",
    }
