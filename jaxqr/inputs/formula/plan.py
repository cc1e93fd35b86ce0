"""The steps from a formula to a fit's X and y: find the columns, the missing rows, the matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.inputs.formula import coding, empty_cells, factors, other_rows
from jaxqr.inputs.formula.absorbing import Absorption, Terms, large_factor
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.expressions import spelt
from jaxqr.inputs.formula.factors import Columns, Values
from jaxqr.inputs.formula.names import sources_of
from jaxqr.inputs.formula.panels import Panel
from jaxqr.inputs.formula.syntax import parse, term_name
from jaxqr.inputs.periods import period_codes
from jaxqr.inputs.rows import refuse_infinite
from jaxqr.runtime.limits import check_design_size, reading_penalised


class FormulaPlan:
    """A formula that knows which `columns` it needs. Call `missing`, and then `build`.

    `scope` supplies functions and constants that are not columns, such as the caller's variables.
    A dot in the formula leaves out the `reserved` columns, such as the weights.

    >>> FormulaPlan("np.log(y) ~ poly(x, 2) + C(`home town`)").columns
    ['y', 'x', 'home town']
    """

    def __init__(
        self,
        formula: str,
        available: Sequence[str] = (),
        scope: Mapping[str, Any] | None = None,
        reserved: Sequence[str] = (),
    ) -> None:
        self.formula, self.parsed = formula, parse(formula, available, reserved)
        present, scope = set(available), {} if scope is None else scope
        self.recipes = [
            factors.new_recipe(factor, sources_of(factor, present, scope))
            for factor in self.parsed.factors
        ]
        names = (name for recipe in self.recipes for name in factors.columns_of(recipe))
        self.columns = list(dict.fromkeys(names))
        self._on_all_rows: dict[int, Values] = {}
        for recipe in self.recipes[: len(self.parsed.response)]:
            if factors.is_column(recipe):
                recipe["kinds"][recipe["name"]] = "number"

    @property
    def absorbed_columns(self) -> list[str]:
        """Those behind the factor after a bar."""
        if self.parsed.absorbed is None:
            return []
        return factors.columns_of(self.recipes[self.parsed.factors.index(self.parsed.absorbed)])

    def missing(
        self,
        columns: Columns,
        rows: int,
        subset: np.ndarray | None = None,
        time: pd.Series | None = None,
        clusters: Sequence[pd.Series] = (),
    ) -> np.ndarray:
        """The rows in which some factor has no value. All arguments cover all the data's rows.

        Lags read every row, also those outside the mask `subset`. They follow `time`, and stay
        within the factor after the bar or, if there is a time and no bar, within the `clusters`.
        """
        gaps = {name: frames.missing(columns[name]) for name in self.columns}
        incomplete = np.zeros(rows, dtype=bool)
        for name, gap in gaps.items():
            if rows and gap[0] and gap.all():
                raise JaxqrError(f"column {name!r} has a missing value in every row; leave it out")
            incomplete |= gap
        if not rows or all(map(factors.is_column, self.recipes)):
            return incomplete
        self._refuse_variables(rows)
        missing, panel = np.zeros(rows, dtype=bool), None
        for number, (factor, recipe) in enumerate(
            zip(self.parsed.factors, self.recipes, strict=True)
        ):
            fills = other_rows.fills_gaps(recipe)
            if not (factor.arithmetic and other_rows.calls_only_row_wise_functions(recipe)):
                usable = np.ones(rows, dtype=bool) if fills else ~incomplete
                usable = usable if subset is None else usable & subset
                recipe["row_wise"] = other_rows.is_row_wise_on_subsets(recipe, columns, usable)
            if fills or not recipe["row_wise"]:
                panel = panel or self._panel(columns, rows, time, clusters)
                values, absent = other_rows.on_all_rows(recipe, columns, rows, panel)
                self._on_all_rows[number] = values
                missing |= absent
            else:
                for name in factors.columns_of(recipe):
                    missing |= gaps[name]
        return missing

    def _panel(
        self, columns: Columns, rows: int, time: pd.Series | None, clusters: Sequence[pd.Series]
    ) -> Panel | None:
        unit, units = None, np.zeros(rows, dtype=np.intp)
        if self.parsed.absorbed is not None:
            recipe = self.recipes[self.parsed.factors.index(self.parsed.absorbed)]
            unit = " and ".join(factors.columns_of(recipe))
            units = factors.evaluate(recipe, columns, rows).array
        elif time is None:
            return None
        elif others := [each for each in clusters if not each.equals(time)]:
            unit, units = str(others[0].name), pd.factorize(others[0])[0]
        if time is None:
            return Panel(units, np.arange(rows), columns[self.columns[0]].index, unit, None)
        return Panel(units, period_codes(time), time.index, unit, str(time.name))

    def build(
        self, columns: Columns, kept: np.ndarray | slice, labels: pd.Index
    ) -> tuple[np.ndarray, np.ndarray, FormulaDesign]:
        """X, y and the design. `columns` and `labels` are those of the `kept` rows alone."""
        if self.parsed.absorbed is not None:
            raise JaxqrError(
                f"effects after a bar cannot have a penalty, or stand in an outside regression; "
                f"in {self.formula!r} write + {self.parsed.absorbed.name} instead"
            )
        values = self._all_values(columns, kept, labels)
        return self._matrices(self._terms, self.parsed.intercept, values, labels)

    def build_absorbing(
        self, columns: Columns, kept: np.ndarray | slice, labels: pd.Index
    ) -> tuple[np.ndarray, np.ndarray, FormulaDesign, Absorption | None]:
        """As `build`, but with no columns for the factor after a bar, or else for a large one."""
        values, parsed, terms = self._all_values(columns, kept, labels), self.parsed, self._terms
        number = large_factor(terms, values, parsed.intercept)
        if asked_for := parsed.absorbed is not None:
            number = parsed.factors.index(parsed.absorbed)
        if number is None:
            return *self._matrices(terms, parsed.intercept, values, labels), None
        others = tuple(term for term in terms if term != (number,))
        X, y, design = self._matrices(others, True, values, labels)
        with_dummies = None
        if not asked_for:
            if design.omitted:
                return *self._matrices(terms, parsed.intercept, values, labels), None
            with_dummies = self._design(terms, parsed.intercept, values, len(y))
        absorption = Absorption(values[number].array, with_dummies)
        return X, y, replace(design, absorbed=number), absorption

    @property
    def _response(self) -> coding.Scope:
        return tuple((f, False) for f in range(len(self.parsed.response)))

    @property
    def _terms(self) -> Terms:
        numbers = {factor: number for number, factor in enumerate(self.parsed.factors)}
        return tuple(tuple(numbers[factor] for factor in term) for term in self.parsed.terms)

    def _all_values(
        self, columns: Columns, kept: np.ndarray | slice, labels: pd.Index
    ) -> list[Values]:
        values = [self._values(f, columns, kept, labels) for f in range(len(self.recipes))]
        response = self._response
        if coding.width(response, values) != 1 or any(values[f].levels for f, _ in response):
            raise JaxqrError(f"the response of {self.formula!r} must be one column of numbers")
        return values

    def _matrices(
        self, terms: Terms, intercept: bool, values: list[Values], labels: pd.Index
    ) -> tuple[np.ndarray, np.ndarray, FormulaDesign]:
        arrays = [each.array for each in values]
        design = self._design(terms, intercept, values, len(labels))
        y = coding.assemble([design.response_block], arrays, len(labels), 1)
        X = coding.assemble(design.blocks, arrays, len(labels), len(design.terms))
        refuse_infinite(y, [design.response], labels)
        refuse_infinite(X, design.terms, labels)
        if any(len(term) > 1 for term in terms):
            X, design = self._without_empty_cells(X, design, terms, values)
        return X, y[:, 0], design

    def _refuse_variables(self, rows: int) -> None:
        """A caller's array would not lose the rows that the data lose, nor exist for new rows."""
        for factor, recipe in zip(self.parsed.factors, self.recipes, strict=True):
            for use, source in zip(factor.uses, recipe["sources"], strict=True):
                value = source["what"]
                shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
                if source["origin"] == "value" and shape[:1] == (rows,):
                    raise JaxqrError(
                        f"{use.path[0]!r} is a variable, not a column; add it to the data"
                    )

    def _values(
        self, number: int, columns: Columns, kept: np.ndarray | slice, labels: pd.Index
    ) -> Values:
        recipe = self.recipes[number]
        if number in self._on_all_rows:
            values = self._on_all_rows[number].take(kept)
        elif factors.is_column(recipe):
            values = factors.evaluate(recipe, columns, len(labels))
        else:
            for name in factors.columns_of(recipe):
                if columns[name].dtype.kind == "f":
                    refuse_infinite(frames.numbers(columns[name])[:, None], [name], labels)
            values = factors.evaluate(recipe, columns, len(labels))
            if (undefined := values.missing).any():
                raise JaxqrError(
                    f"the term {recipe['name']!r} is undefined in row "
                    f"{labels[undefined.argmax()]}; correct the formula, or drop such rows"
                )
        recipe["levels"] = values.levels
        return values

    def _design(
        self,
        terms: Terms,
        intercept: bool,
        values: list[Values],
        rows: int,
    ) -> FormulaDesign:
        spanning = frozenset(f for f, each in enumerate(values) if each.spans_intercept)
        scopes = coding.scopes(terms, spanning, intercept)
        titles = [term_name(tuple(self.parsed.factors[f] for f in term)) for term in terms]
        widths = [sum(coding.width(scope, values) for scope in each) for each in scopes]
        self._check_size(terms, titles, widths, values, rows)
        names = [recipe["name"] for recipe in self.recipes]
        blocks, groups = [], {}
        for title, products in zip(titles, scopes, strict=True):
            if title in groups:
                raise JaxqrError(f"a column is named like the term {title!r}; rename it")
            try:
                coded = [coding.coded(scope, names, values) for scope in products]
            except Exception as error:  # from the user's contrasts
                raise JaxqrError(f"cannot code the levels of {title!r}: {error}") from error
            blocks += [block for block, _ in coded]
            groups[title] = [label for _, labels in coded for label in labels]
        block, (label,) = coding.coded(self._response, names, values)
        columns = [column for group in groups.values() for column in group]
        return FormulaDesign(
            self.formula, label, columns, intercept, groups, self.recipes, block, blocks
        )

    def _without_empty_cells(
        self,
        X: np.ndarray,
        design: FormulaDesign,
        terms: Terms,
        values: list[Values],
    ) -> tuple[np.ndarray, FormulaDesign]:
        cells = {
            title: empty_cells.empty_cells(
                [self.recipes[f]["name"] for f in term], [values[f] for f in term]
            )
            for title, term in zip(design.groups, terms, strict=True)
        }
        if not any(cells.values()):
            return X, design
        owners = [title for title, group in design.groups.items() for _ in group]
        candidates = np.array([bool(cells[title]) for title in owners])
        omitted, multiples = empty_cells.redundant(X, design.intercept, candidates)
        places = np.flatnonzero(omitted).tolist()
        gone = {design.terms[j] for j in places}
        lost = {title: [c for c in group if c in gone] for title, group in design.groups.items()}
        return np.ascontiguousarray(X[:, ~omitted]), replace(
            design,
            terms=[column for column in design.terms if column not in gone],
            groups={t: [c for c in group if c not in gone] for t, group in design.groups.items()},
            omitted={j: owners[j] for j in places},
            multiples=multiples,
            notes=[empty_cells.note(cells[title], names) for title, names in lost.items() if names],
        )

    def _check_size(
        self, terms: Terms, titles: list[str], widths: list[int], values: list[Values], rows: int
    ) -> None:
        if 0 in widths:
            raise JaxqrError(
                f"the term {titles[widths.index(0)]!r} is constant: its factor has one level in "
                f"the rows that are used; drop it"
            )
        remedy = "use fewer rows or terms"
        if (most := max(widths, default=0)) > 1:
            place = widths.index(most)
            (first, *others), advice = terms[place], "drop it or merge its levels"
            columns = factors.columns_of(self.recipes[first])
            plain = not others and values[first].levels and len(columns) == 1
            if plain and self.parsed.absorbed is None and not reading_penalised():
                advice = f"write '| {spelt(columns[0])}' at the end of the formula in its place"
            remedy = f"the term {titles[place]} makes {most:,}: {advice}"
        check_design_size(rows, sum(widths), remedy)


def build(formula: str, data: Any) -> tuple[np.ndarray, np.ndarray, FormulaDesign]:
    """X (without the intercept's column), y and the design, from the complete rows."""
    plan = FormulaPlan(formula, frames.column_names(data))
    columns, labels = frames.columns(data, plan.columns)
    kept = ~plan.missing(columns, len(labels))
    if not kept.any():
        raise JaxqrError(f"the data have no complete row for {formula!r}")
    return plan.build({name: each.iloc[kept] for name, each in columns.items()}, kept, labels[kept])
