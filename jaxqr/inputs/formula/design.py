"""What a fit keeps of its formula, to make the same columns from other rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.inputs.formula import coding, empty_cells, factors, meanings
from jaxqr.inputs.formula.other_rows import compares_missing, fills_gaps
from jaxqr.runtime.limits import check_design_size


@dataclass(frozen=True, eq=False)
class FormulaDesign:
    """A formula with the state that it learned: factor levels, knots, centres.

    Its fields hold no class of ours, so that stored fits outlive changes to this package.
    """

    formula: str
    response: str
    terms: list[str]  # the columns of X, which leaves the intercept out
    intercept: bool
    groups: dict[str, list[str]]  # the columns of each of the formula's terms
    recipes: list[factors.Recipe]
    response_block: coding.Block
    blocks: list[coding.Block]
    # The columns left out for empty cells: their places among those of `blocks`, with their terms.
    omitted: dict[int, str] = field(default_factory=dict)
    multiples: np.ndarray | None = None  # of [1, X] that gave those columns in the fit's rows
    notes: list[str] = field(default_factory=list)
    absorbed: int | None = None  # the recipe of a factor that has effects in place of columns

    @property
    def inputs(self) -> list[str]:
        """The data's columns behind X."""
        return self._columns(self.blocks)

    @property
    def learned(self) -> list[str]:
        """The factors, such as center(x), that took their state from the fit's rows."""
        return [recipe["name"] for recipe in self.recipes if any(recipe["states"])]

    @property
    def from_other_rows(self) -> list[str]:
        """The factors, such as lag(x), whose value in a row depends on other rows."""
        return [recipe["name"] for recipe in self.recipes if not recipe["row_wise"]]

    @property
    def references(self) -> list[tuple[str, Any]]:
        """Each factor that is coded against a reference level, with that level."""
        found = (
            (meanings.plain_name(recipe), meanings.reference_level(recipe, contrasts))
            for recipe, contrasts in meanings.reduced_codings(self.recipes, self.blocks)
        )
        return [(name, level) for name, level in dict.fromkeys(found) if level is not None]

    def column_meanings(self) -> dict[str, meanings.Meaning]:
        return meanings.meanings(self.terms, self.recipes, self.blocks)

    def new_rows(self, data: Any) -> tuple[np.ndarray, pd.Index]:
        """X for other rows: NaN where a value is missing, or lies beyond a spline's knots."""
        X, labels = self._evaluate(self.blocks, data, len(self.terms) + len(self.omitted))
        if self.multiples is None:
            return X, labels
        places = list(self.omitted)
        X, omitted = np.delete(X, places, axis=1), X[:, places]
        if (faults := np.argwhere(empty_cells.beyond_the_fit(X, omitted, self.multiples))).size:
            row, column = faults[0]
            raise JaxqrError(
                f"row {labels[row]} lies in a cell of {self.omitted[places[column]]!r} that was "
                f"empty in the fit, so it has no estimate; leave the row out"
            )
        return X, labels

    def effects_at(self, data: Any, effects: np.ndarray) -> np.ndarray:
        """For other rows, their level's row of `effects`; NaN where the level is missing."""
        assert self.absorbed is not None
        return self._evaluate([[(self.absorbed, effects)]], data, effects.shape[1])[0]

    def outcome(self, data: Any) -> np.ndarray:
        """y for other rows."""
        return self._evaluate([self.response_block], data, 1)[0][:, 0]

    def _recipes(self, blocks: list[coding.Block]) -> dict[int, factors.Recipe]:
        return {number: self.recipes[number] for block in blocks for number, _ in block}

    def _columns(self, blocks: list[coding.Block]) -> list[str]:
        recipes = self._recipes(blocks).values()
        return list(dict.fromkeys(name for each in recipes for name in factors.columns_of(each)))

    def _evaluate(
        self, blocks: list[coding.Block], data: Any, width: int
    ) -> tuple[np.ndarray, pd.Index]:
        recipes = self._recipes(blocks)
        for recipe in recipes.values():
            if not recipe["row_wise"]:
                raise JaxqrError(
                    f"the term {recipe['name']!r} depends on other rows, so new rows would give "
                    f"it another meaning; add it to the data as a column, or use center or scale, "
                    f"which keep what they learn. predict() with no data gives the fit's own rows"
                )
        columns, labels = frames.columns(data, self._columns(blocks))
        check_design_size(len(labels), width, "pass fewer rows at a time")
        complete = np.ones(len(labels), dtype=bool)
        for recipe in recipes.values():
            for name in [] if fills_gaps(recipe) else factors.columns_of(recipe):
                complete &= ~frames.missing(columns[name])
        if not (rows := int(complete.sum())):
            return np.full((len(labels), width), np.nan), labels
        if rows < len(labels):
            columns = {name: column.iloc[complete] for name, column in columns.items()}
        values = {f: factors.evaluate(recipe, columns, rows) for f, recipe in recipes.items()}
        arrays = {f: factors.recoded(values[f], recipe) for f, recipe in recipes.items()}
        found = coding.assemble(blocks, arrays, rows, width)
        for f, recipe in recipes.items():
            found[values[f].missing] = np.nan
            if fills_gaps(recipe):
                found[compares_missing(recipe, columns, values[f])] = np.nan
        if rows == len(labels):
            return found, labels
        X = np.full((len(labels), width), np.nan)
        X[complete] = found
        return X, labels
