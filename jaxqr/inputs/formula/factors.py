"""Evaluating one factor on some rows."""

import builtins
import datetime
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from importlib import import_module
from itertools import count
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.inputs.formula import operators, transforms
from jaxqr.inputs.formula.expressions import Factor, spelt
from jaxqr.inputs.formula.names import Source
from jaxqr.inputs.formula.panels import Panel
from jaxqr.inputs.terms import few_of

Columns = Mapping[str, pd.Series]
_LARGEST_EXACT_INTEGER = 2**53


class Recipe(TypedDict):
    """A factor with all that it takes from the fit, which its first evaluation fills in."""

    name: str
    code: str
    sources: list[Source]
    kinds: dict[str, Any]  # by column: "number", "levels", "time", "logical" or a category dtype
    states: list[dict[str, Any]]  # of the stateful transforms, in the order of their calls
    levels: list[Any] | None
    row_wise: bool  # whether a row's value is the same whatever other rows are present


class Values(NamedTuple):
    array: np.ndarray  # numbers by row and perhaps by field; or codes of `levels`, −1 for none
    levels: list[Any] | None = None
    fields: list[Any] | None = None
    spans_intercept: bool = False
    contrasts: Any = None
    declared: bool = False  # whether the formula lists the levels

    @property
    def missing(self) -> np.ndarray:
        if self.levels is not None:
            return self.array < 0
        return np.isnan(self.array) if self.fields is None else np.isnan(self.array).any(axis=1)

    def take(self, rows: np.ndarray | slice) -> "Values":
        """Some complete rows, and only the levels that they have."""
        if self.levels is None or self.declared:
            return self._replace(array=self.array[rows])
        present, codes = np.unique(self.array[rows], return_inverse=True)
        return self._replace(array=codes, levels=[self.levels[code] for code in present])


def new_recipe(factor: Factor, sources: list[Source]) -> Recipe:
    return Recipe(
        name=factor.name,
        code=factor.code,
        sources=sources,
        kinds={},
        states=[],
        levels=None,
        row_wise=True,
    )


def columns_of(recipe: Recipe) -> list[str]:
    return [source["what"] for source in recipe["sources"] if source["origin"] == "column"]


def is_column(recipe: Recipe) -> bool:
    return recipe["code"] == "_0" and recipe["sources"][0]["role"] == "alone"


def evaluate(
    recipe: Recipe,
    columns: Columns,
    rows: int,
    panel: Panel | None = None,
    *,
    unknown: bool = False,
    on_invalid: Callable[[str, int], None] = lambda *_: None,
) -> Values:
    """`unknown` is the result of comparing a missing value; `on_invalid` hears of log(−1)."""
    if is_column(recipe):
        return _column(recipe, columns[recipe["name"]])
    namespace = _namespace(recipe, columns, panel, unknown)
    try:
        with np.errstate(all="ignore", invalid="call", call=on_invalid):
            result = eval(operators.compiled(recipe["code"]), namespace)
        values = _values(result, rows, _subject(recipe))
    except JaxqrError:
        raise
    except Exception as error:  # a formula is the user's Python, so this is bad input
        _refuse_numbers_as_text(recipe, columns, ("value", "owner", "compared"))
        raise _failure(recipe, error) from error
    if values.levels is not None and not isinstance(result, transforms.Labels):
        _refuse_numbers_as_text(recipe, columns, ("value",))
    return values


def recoded(values: Values, recipe: Recipe) -> np.ndarray:
    """New rows' values, with a factor's codes those of the fit."""
    if recipe["levels"] is None and values.levels is None:
        return values.array
    if recipe["levels"] is None or values.levels is None:
        raise JaxqrError(f"{_subject(recipe)} has another type than in the fit; convert it")
    return _codes_among(recipe["levels"], values, _subject(recipe))


def _column(recipe: Recipe, column: pd.Series) -> Values:
    name, kinds = recipe["name"], recipe["kinds"]
    if name not in kinds and (frames.holds_numbers(column) or frames.holds_times(column)):
        kinds[name] = "number"
    if kinds.get(name) == "number":
        return Values(frames.numbers(column))
    values = _levels(column)
    if name not in kinds and frames.looks_numeric(column, values.array, values.levels or []):
        raise frames.not_numbers(column, f"correct it, or write C({spelt(name)}) for a factor")
    kinds[name] = "levels"
    return values


def _namespace(
    recipe: Recipe, columns: Columns, panel: Panel | None, unknown: bool
) -> dict[str, Any]:
    states = _states(recipe["states"])
    namespace: dict[str, Any] = operators.namespace(unknown)
    for place, source in enumerate(recipe["sources"]):
        if source["origin"] == "column":
            value = _prepared(recipe, columns[source["what"]], source["what"])
            value = value if panel is None else panel.series(value)
        elif panel is not None and source["origin"] == "transform" and source["what"] == "lag":
            value = partial(root_of(source), _series=panel.series)
        else:
            value = root_of(source)
        try:
            value = reduce(getattr, source["attributes"], value)
        except AttributeError as error:
            raise _failure(recipe, error) from error
        if getattr(value, "__is_stateful_transform__", False) is True:
            name = source["what"] if source["origin"] == "transform" else ""
            value = transforms.with_state(value, name, states)
        namespace[f"_{place}"] = value
    return namespace


def root_of(source: Source) -> Any:
    """The object before the attributes of a source that is no column."""
    if source["origin"] == "transform":
        return transforms.transform(source["what"])
    if source["origin"] == "builtin":
        return getattr(builtins, source["what"])
    return import_module(source["what"]) if source["origin"] == "module" else source["what"]


def _states(kept: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for place in count():
        if place == len(kept):
            kept.append({})
        yield kept[place]


def _prepared(recipe: Recipe, column: pd.Series, name: str) -> pd.Series:
    """A column as Python sees it: of the same type in the fit and in new rows, numbered from 0."""
    if name not in recipe["kinds"]:
        recipe["kinds"][name] = _kind(recipe, column, name)
    kind = recipe["kinds"][name]
    if isinstance(kind, pd.CategoricalDtype):
        codes = _codes_among(kind.categories.tolist(), _levels(column), f"column {name!r}")
        return pd.Series(pd.Categorical.from_codes(codes, dtype=kind))
    if kind == "logical":
        return pd.Series(frames.numbers(column)).map({0: False, 1: True}).astype("boolean")
    if kind == "number":
        return pd.Series(frames.numbers(column), copy=True)
    return (frames.times(column) if kind == "time" else column).reset_index(drop=True)


def _kind(recipe: Recipe, column: pd.Series, name: str) -> Any:
    sources = recipe["sources"]
    roles = {s["role"] for s in sources if s["origin"] == "column" and s["what"] == name}
    if roles == {"factor"}:
        return "levels"
    if "logical" in roles and frames.holds_numbers(column) and column.dropna().isin([0, 1]).all():
        return "logical"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype
    if frames.holds_times(column):
        dates = any(isinstance(s["what"], datetime.date | np.datetime64) for s in sources)
        return "time" if dates or roles & {"owner", "compared_to_text"} else "number"
    if not frames.holds_numbers(column):
        return "levels"
    # Integers become floats, whose powers do not overflow. But long identifiers would merge.
    labels = recipe["name"].startswith("C(") or roles & {"factor", "compared"}
    long = column.dtype.kind in "iu" and (column.abs() > _LARGEST_EXACT_INTEGER).any()
    return "levels" if labels and long else "number"


def _values(result: Any, rows: int, subject: str) -> Values:
    if isinstance(result, transforms.Labels):
        values = _levels(_by_row(result.data, rows))
        if result.levels is not None:
            codes = _codes_among(result.levels, values, subject, "its levels= leaves out")
            values = values._replace(array=codes, levels=result.levels, declared=True)
        return values._replace(contrasts=result.contrasts, spans_intercept=result.spans_intercept)
    about = getattr(result, "__formulaic_metadata__", None)
    result = result if about is None else result.__wrapped__
    if isinstance(result, dict | pd.DataFrame):
        fields = dict(result.items())
    elif np.ndim(result) == 2:
        names = getattr(about, "column_names", None) or range(np.shape(result)[1])
        fields = dict(zip(names, np.transpose(result), strict=True))
    else:
        column = _by_row(result, rows)
        numeric = frames.holds_numbers(column) or column.dtype.kind in "mM"
        return Values(frames.numbers(column)) if numeric else _levels(column)
    array = np.column_stack([frames.numbers(_by_row(each, rows)) for each in fields.values()])
    return Values(array, None, list(fields), bool(about and about.spans_intercept))


def _by_row(result: Any, rows: int) -> pd.Series:
    column = result if isinstance(result, pd.Series) else pd.Series(result, copy=False)
    if np.isscalar(result):
        return pd.Series(result, range(rows))
    numbered = pd.RangeIndex(rows)
    if not column.index.equals(numbered):
        column = column.sort_index()  # as after x.groupby(g).apply(f)
    if not column.index.equals(numbered):
        raise ValueError("it does not give one value a row")
    if column.dtype.kind == "c":
        raise ValueError("it gives complex numbers")
    return column


def _levels(column: pd.Series) -> Values:
    try:
        codes, distinct = pd.factorize(column, sort=True)
    except (TypeError, NotImplementedError):
        raise JaxqrError(
            f"column {column.name!r} holds lists or values of mixed types; make them all text"
        ) from None
    return Values(codes, distinct.tolist(), spans_intercept=True)


def _codes_among(
    levels: list[Any], values: Values, subject: str, why: str = "the fit never saw"
) -> np.ndarray:
    places = {level: place for place, level in enumerate(levels)}
    own = values.levels or []
    codes = np.array([*(places.get(level, -1) for level in own), -1])[values.array]
    if (unseen := values.array[(codes < 0) & (values.array >= 0)]).size:
        raise JaxqrError(
            f"{subject} has the level {own[unseen[0]]!r}, which {why}; use one of {few_of(levels)}"
        )
    return codes


def _subject(recipe: Recipe) -> str:
    sources = [source for source in recipe["sources"] if source["origin"] == "column"]
    if len(sources) == 1 and sources[0]["role"] in ("alone", "factor"):
        return f"column {sources[0]['what']!r}"
    return f"the term {recipe['name']!r}"


def _refuse_numbers_as_text(recipe: Recipe, columns: Columns, roles: tuple[str, ...]) -> None:
    for source in recipe["sources"]:
        if source["origin"] == "column" and source["role"] in roles:
            column = columns[source["what"]]
            if column.dtype.kind in "OU" and not frames.holds_numbers(column):
                values = _levels(column)
                if frames.looks_numeric(column, values.array, values.levels or []):
                    raise frames.not_numbers(column, f"correct it for {recipe['name']}")


def _failure(recipe: Recipe, error: Exception) -> JaxqrError:
    remedy = "correct the formula, or drop the rows on which it is undefined"
    own = {getattr(source["what"], "__name__", "") for source in recipe["sources"]}
    if "^" in recipe["code"]:
        remedy = "write ** for a power"
    elif replaced := own & transforms.NAMES:
        remedy = f"{min(replaced)} is your own function here, so rename that to use the formula's"
    return JaxqrError(f"cannot evaluate {recipe['name']!r}: {str(error).rstrip('.')}; {remedy}")
