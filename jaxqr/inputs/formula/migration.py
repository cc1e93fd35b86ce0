"""The design of a fit stored by release 0.1.0, which kept Formulaic's model specifications."""

import ast
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from jaxqr.inputs.formula import coding, factors, transforms
from jaxqr.inputs.formula.design import FormulaDesign
from jaxqr.inputs.formula.expressions import column_factor, python_factor
from jaxqr.inputs.formula.names import Source, sources_of


def design_from_0_1_0(state: Mapping[str, Any]) -> FormulaDesign:
    """From the `__dict__` of that release's `FormulaDesign`.

    A module in its `_scope` may be any object of a class named `_Module`, with the module's `name`.
    """
    recipes: list[factors.Recipe] = []
    lhs, rhs = state["_specs"].lhs, state["_specs"].rhs
    (response,), blocks = (list(_blocks(spec, state, recipes)) for spec in (lhs, rhs))
    groups = {
        ":".join(factor.expr for factor in term.factors): list(columns)
        for term, _, columns in rhs.structure
        if term.degree
    }
    return FormulaDesign(
        state["formula"],
        state["response"],
        state["terms"],
        state["intercept"],
        groups,
        recipes,
        response,
        blocks,
    )


def _blocks(
    spec: Any, state: Mapping[str, Any], recipes: list[factors.Recipe]
) -> Iterator[coding.Block]:
    """Adds the recipes of the blocks' factors to `recipes`."""
    for _, products, _ in spec.structure:
        for product in filter(lambda product: product.factors, products):
            block: coding.Block = []
            for part in product.factors:
                recipe, contrasts = _recipe(part.factor.factor, spec, state)
                if recipe["levels"] is None:
                    matrix: Any = slice(part.reduced, None)
                else:
                    matrix, _ = coding.contrast_matrix(
                        "", recipe["levels"], contrasts, part.reduced
                    )
                block.append((len(recipes), matrix))
                recipes.append(recipe)
            if product.scale != 1:  # as in 2:x
                block.append((len(recipes), slice(None)))
                recipes.append(factors.new_recipe(python_factor(repr(product.scale)), []))
            yield block


def _recipe(old: Any, spec: Any, state: Mapping[str, Any]) -> tuple[factors.Recipe, Any]:
    is_column = old.eval_method.value == "lookup"
    factor = column_factor(old.expr) if is_column else python_factor(old.expr)
    sources = sources_of(factor, state["_kinds"], state["_scope"])
    recipe = factors.new_recipe(factor, list(map(_as_it_was, sources)))
    recipe["kinds"] = {name: state["_kinds"][name] for name in factors.columns_of(recipe)}
    if not is_column:
        calls = _stateful_calls(old.expr, state["_scope"])
        recipe["states"] = [spec.transform_state.get(call) for call in calls]
        # That release lost the state of some backticked columns, and then predicted wrongly.
        recipe["row_wise"] = None not in recipe["states"]
    if factor.name.startswith("hashed("):  # it kept no levels, but they do not depend on the data
        values = factors.evaluate(recipe, dict.fromkeys(recipe["kinds"], pd.Series([0])), 1)
        return recipe | {"levels": values.levels}, values.contrasts
    encoding = spec.encoder_state.get(old.expr, (None, {}))[1]
    recipe["levels"] = encoding.get("categories")
    return recipe, getattr(encoding.get("contrasts"), "contrasts", None)


def _as_it_was(source: Source) -> Source:
    if type(source["what"]).__name__ == "_Module":
        return source | {"origin": "module", "what": source["what"].name}
    if source["origin"] == "transform" and source["what"] == "exp10":
        # The coefficients were fitted to Formulaic's exp10, which is x ** 10.
        return source | {"origin": "value", "what": partial(pow, exp=10)}
    return source


def _stateful_calls(expression: str, scope: Mapping[str, Any]) -> Iterator[str]:
    """Formulaic's names for the states of a factor's transforms, in the order of their calls."""
    from formulaic.utils.code import sanitize_variable_names

    theirs = [name for name, value in scope.items() if hasattr(value, "__is_stateful_transform__")]

    def calls(node: ast.AST) -> Iterator[str]:
        for child in ast.iter_child_nodes(node):
            yield from calls(child)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in (*transforms.STATEFUL, *theirs):
            yield ast.unparse(node)

    return calls(ast.parse(sanitize_variable_names(expression, {}, {}), mode="eval"))
