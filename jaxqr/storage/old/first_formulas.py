"""A formula of release 0.1.0, which kept Formulaic's model specifications, as in format 1."""

import ast
import builtins
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxqr.runtime.limits import check_design_size
from jaxqr.storage.old.calls import Call, Read, label

Record = dict[str, Any]

_STATEFUL = "bs", "cc", "cr", "cs", "poly", "center", "scale", "standardize"
_CONTRASTS = "Treatment", "SAS", "Sum", "Helmert", "Diff", "Poly", "Custom"
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""")


def formula_design(design: Record, read: Read) -> Record:
    specs = design["_specs"].fields["_structure"]
    recipes: list[Record] = []
    (response,), blocks = (
        list(_blocks(specs[side].fields, design, recipes, read)) for side in ("lhs", "rhs")
    )
    groups = {}
    for term, _, columns in (each.args for each in specs["rhs"].fields["structure"]):
        factors = [factor.fields for factor in term.fields["factors"]]
        if any(_method(factor) != "literal" for factor in factors):
            groups[":".join(factor["expr"] for factor in factors)] = list(read(columns))
    same = {name: read(design[name]) for name in ("formula", "response", "terms", "intercept")}
    return same | {
        "groups": groups,
        "recipes": recipes,
        "response_block": response,
        "blocks": blocks,
    }


def _method(factor: Record) -> str:
    return factor["_eval_method"].args[0]


def _blocks(spec: Record, design: Record, recipes: list[Record], read: Read) -> Iterator[list]:
    """Adds the recipes of the blocks' factors to `recipes`."""
    for product in (each.fields for term in spec["structure"] for each in term.args[1]):
        block: list[tuple[int, Any]] = []
        for part in (each.fields for each in product["factors"]):
            recipe, contrasts = _recipe(part["factor"].fields["factor"].fields, spec, design, read)
            block.append((len(recipes), _coding(recipe["levels"], contrasts, part["reduced"])))
            recipes.append(recipe)
        if block and (scale := read(product["scale"])) != 1:  # as in 2:x
            block.append((len(recipes), slice(None)))
            recipes.append(_new_recipe(repr(scale), repr(scale), [], {}))
        if block:
            yield block


def _new_recipe(name: str, code: str, sources: list[Record], kinds: Record) -> Record:
    kinds = {each["what"]: kinds[each["what"]] for each in sources if each["origin"] == "column"}
    recipe = {"name": name, "code": code, "sources": sources, "kinds": kinds}
    return recipe | {"states": [], "levels": None, "row_wise": True}


def _recipe(factor: Record, spec: Record, design: Record, read: Read) -> tuple[Record, Any]:
    """With the factor's contrasts, or None for dummies."""
    text, kinds = factor["expr"], read(design["_kinds"])
    encoding = spec["encoder_state"].get(text, (None, {}))[1]
    levels, contrasts = read(encoding.get("categories")), None
    if "contrasts" in encoding:
        contrasts = _contrasts(encoding["contrasts"].fields["contrasts"], read)
    if _method(factor) == "lookup":
        source = {"origin": "column", "what": text, "attributes": (), "role": "alone"}
        kinds = {text: "number" if levels is None else "levels"}
        return _new_recipe(text, "_0", [source], kinds) | {"levels": levels}, contrasts

    names = _StandIns(text, kinds, design["_scope"], read)
    recipe = _new_recipe(text, names.code, names.sources, kinds)
    recipe["states"] = [read(spec["transform_state"].get(call)) for call in names.stateful_calls()]
    # That release lost the state of some backticked columns, and then predicted wrongly.
    recipe["row_wise"] = None not in recipe["states"]
    if text.startswith("hashed("):  # its levels were not kept, but they do not depend on the data
        levels, contrasts = names.hashed()
    return recipe | {"levels": levels}, contrasts


def _contrasts(call: Call, read: Read) -> Any:
    from formulaic.transforms import contrasts

    if label(call) not in [f"formulaic.{name}Contrasts" for name in _CONTRASTS]:
        return read(call)
    fields = {
        "names" if name == "contrast_names" else name: read(value)
        for name, value in call.fields.items()
        if not (isinstance(value, Call) and value.name == "Sentinel")  # left at its default
    }
    return getattr(contrasts, call.name)(**fields)


def _coding(levels: list[Any] | None, contrasts: Any, reduced: bool) -> Any:
    if levels is None:
        return slice(reduced, None)
    if contrasts is None:
        return np.eye(len(levels), dtype=bool)[:, reduced:]
    return contrasts.get_coding_matrix(levels, reduced_rank=reduced).to_numpy(float)


class _StandIns(ast.NodeTransformer):
    """Puts _0, _1, … in the place of an expression's names, each resolved as that release did."""

    def __init__(self, text: str, columns: Record, scope: Record, read: Read) -> None:
        self.text, self.columns, self.scope, self.read = text, columns, scope, read
        self.quoted: dict[str, str] = {}
        self.sources: list[Record] = []
        self.roles: dict[ast.AST, str] = {}
        self.readable = _QUOTED.sub(self._unquoted, text).strip()
        tree = ast.parse(self.readable, mode="eval")
        # The variables of lambdas and comprehensions are the expression's own.
        self.own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        self.own |= {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self.code = ast.unparse(self.visit(tree))

    def _unquoted(self, found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        self.quoted[name := f"_quoted_{len(self.quoted)}_"] = found[1]
        return f" {name} "

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return self._stand_in("column", name, [], self.roles.get(node, "value"))
            case ast.Call(ast.Name("exp10"), [argument]):  # Formulaic's was x ** 10
                return ast.BinOp(self.visit(argument), ast.Pow(), ast.Constant(10))
            case ast.Call(ast.Name("C"), [first, *_]):
                self.roles[first] = "factor"
        self.roles[node.func] = "called"
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        from formulaic.transforms import TRANSFORMS

        root, attributes = node, list[str]()
        while isinstance(root, ast.Attribute):
            root, attributes = root.value, [root.attr, *attributes]  # type: ignore[assignment]
        if not isinstance(root, ast.Name) or root.id in self.own:
            return self.generic_visit(node)
        name = self.quoted.get(root.id, root.id)
        role = "owner" if attributes else self.roles.get(node, "value")
        if name in self.columns and role != "called":
            return self._stand_in("column", name, attributes, role)
        if name not in self.scope:
            builtin = hasattr(builtins, name) and name not in TRANSFORMS
            return self._stand_in("builtin" if builtin else "transform", name, attributes, role)
        if isinstance(value := self.scope[name], Call) and label(value) == "jaxqr._Module":
            return self._stand_in("module", value.fields["name"], attributes, role)
        return self._stand_in("value", self.read(value), attributes, role)

    visit_Attribute = visit_Name

    def _stand_in(self, origin: str, what: Any, attributes: list[str], role: str) -> ast.Name:
        source = {"origin": origin, "what": what, "attributes": tuple(attributes), "role": role}
        self.sources.append(source)
        return ast.Name(f"_{len(self.sources) - 1}", ast.Load())

    def stateful_calls(self) -> Iterator[str]:
        """Formulaic's names for the states of the transforms, in the order of their calls."""
        from formulaic.utils.code import sanitize_variable_names

        def calls(node: ast.AST) -> Iterator[str]:
            for child in ast.iter_child_nodes(node):
                yield from calls(child)
            if isinstance(node, ast.Call) and self._is_stateful(ast.unparse(node.func)):
                yield ast.unparse(node)

        return calls(ast.parse(sanitize_variable_names(self.text, {}, {}), mode="eval"))

    def _is_stateful(self, name: str) -> bool:
        if name not in self.scope:
            return name in _STATEFUL
        return hasattr(self.read(self.scope[name]), "__is_stateful_transform__")

    def hashed(self) -> tuple[list[int], Any]:
        """The levels and the contrasts, from the call's own arguments."""
        from formulaic.transforms import contrasts

        call: Any = ast.parse(self.readable, mode="eval").body
        given = dict(zip(("data", "levels", "contrasts"), call.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords}
        check_design_size(1, count := self._constant(given["levels"]))
        if (coding := given.get("contrasts")) is not None:
            arguments = list(map(self._constant, getattr(coding, "args", [])))
            name = ast.unparse(getattr(coding, "func", coding)).removeprefix("contr.")
            (name,) = (each for each in _CONTRASTS if each.lower() == name.lower())
            keywords = getattr(coding, "keywords", [])
            options = {each.arg: self._constant(each.value) for each in keywords}
            coding = getattr(contrasts, f"{name}Contrasts")(*arguments, **options)
        return list(range(count)), coding

    def _constant(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return self.read(self.scope[node.id])
        return ast.literal_eval(node)
