"""A factor's Python, with a plain stand-in for each name that it takes from outside."""

import ast
import keyword
import re
import unicodedata
from typing import Literal, NamedTuple

# alone: a term of its own; factor: labels, as in C(g); owner: before a dot; called: a function;
# compared: on one side of a comparison; compared_to_text: likewise, and perhaps a date;
# logical: beside &, | or ~
Role = Literal[
    "alone", "factor", "owner", "called", "compared", "compared_to_text", "logical", "value"
]

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_PIECE = re.compile(rf"{STRING}|`[^`]*`|\w+|\^")
_QUOTED = "_jaxqr_quoted_{}_"
_OPERATOR_WORDS = {"and", "else", "for", "if", "in", "is", "or"}
# What can be in an expression that certainly treats each row by itself, given such functions.
_ROW_WISE_NODES = (
    *(ast.Name, ast.Constant, ast.Call, ast.keyword, ast.List, ast.Tuple, ast.Load, ast.Compare),
    *(ast.BinOp, ast.UnaryOp, ast.unaryop, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv),
    *(ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)


class Use(NamedTuple):
    path: tuple[str, ...]  # a name and the attributes after it: ("np", "log")
    role: Role
    quoted: bool = False  # and so a column, whatever else has its name


class Factor(NamedTuple):
    name: str
    code: str  # in which _0, _1, … stand for the `uses`
    uses: tuple[Use, ...]
    arithmetic: bool = True  # whether it is made of operators and calls alone


def column_factor(name: str) -> Factor:
    return Factor(name, "_0", (Use((name,), "alone", True),))


def python_factor(text: str) -> Factor:
    """Raises SyntaxError where the text is no expression.

    >>> factor = python_factor("np.log(yield + `net pay`^2)")
    >>> factor.name, factor.code
    ('np.log(`yield` + `net pay` ** 2)', '_0(_1 + _2 ** 2)')
    """
    tree, quoted = _syntax_tree(text)
    name = ast.unparse(tree)
    if quoted:
        name = re.sub("|".join(quoted), lambda found: spelt(quoted[found[0]]), name)
    names = _StandIns(tree, quoted)
    tree = names.replaced(tree, "value")
    arithmetic = all(isinstance(node, _ROW_WISE_NODES) for node in ast.walk(tree))
    return Factor(name, ast.unparse(tree), tuple(names.uses), arithmetic)


def spelt(name: str) -> str:
    """A column's name as it is written inside a call."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _syntax_tree(text: str) -> tuple[ast.expr, dict[str, str]]:
    """The expression, and the columns' names behind those that Python could not have read."""
    quoted: dict[str, str] = {}

    def readable(found: re.Match[str]) -> str:
        piece, before, after = found[0], text[: found.start()], text[found.end() :]
        if piece == "^":  # a power, as in R, if a number follows
            return "**" if re.match(r"[\s(+-]*\.?\d", after) else piece
        if piece.startswith("`") or _is_column(piece, before, after):
            quoted[stand_in := _QUOTED.format(len(quoted))] = piece.strip("`")
            return f" {stand_in} "
        return piece

    return ast.parse(f"({_PIECE.sub(readable, text)})", mode="eval").body, quoted


def _is_column(word: str, before: str, after: str) -> bool:
    """Whether a word is a column that Python would take for a keyword, or respell as µ to μ."""
    if not keyword.iskeyword(word):
        return not unicodedata.is_normalized("NFKC", word)
    if word == "lambda":
        return not re.match(r"[\w\s,=]*:", after)
    if word in _OPERATOR_WORDS:
        return bool(re.search(r"(?:^|[-+*/(\[,<>=&|~])\s*$", before))
    return word not in ("not", "True", "False", "None")


class _StandIns:
    def __init__(self, tree: ast.expr, quoted: dict[str, str]) -> None:
        self.uses: list[Use] = []
        self.quoted = quoted
        # The variables of lambdas and comprehensions are the expression's own.
        self.own = {
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.arg)
            or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        }

    def replaced(self, node: ast.expr, role: Role) -> ast.expr:
        if use := self._use(node, role):
            self.uses.append(use)
            return ast.Name(f"_{len(self.uses) - 1}", ast.Load())
        match node:
            case ast.Call(function, arguments, keywords):
                groups = getattr(function, "attr", None) == "groupby"
                first: Role = (
                    "factor" if groups or getattr(function, "id", None) == "C" else "value"
                )
                node.func = self.replaced(function, "called")
                node.args = [
                    self.replaced(argument, "value" if place else first)
                    for place, argument in enumerate(arguments)
                ]
                for each in keywords:
                    self._replace_within(each, "value")
            case ast.Compare(left, _, others):
                text = any(map(_may_be_a_date, [left, *others]))
                self._replace_within(node, "compared_to_text" if text else "compared")
            case ast.UnaryOp(ast.Invert()) | ast.BinOp(_, ast.BitAnd() | ast.BitOr()):
                self._replace_within(node, "logical")
            case ast.List() if role == "factor":
                self._replace_within(node, role)
            case _:
                self._replace_within(node, "value")
        return node

    def _replace_within(self, node: ast.AST, role: Role) -> None:
        def replaced(child: object) -> object:
            if isinstance(child, ast.expr):
                return self.replaced(child, role)
            if isinstance(child, ast.AST):
                self._replace_within(child, role)
            return child

        for field, value in ast.iter_fields(node):
            setattr(
                node, field, [*map(replaced, value)] if type(value) is list else replaced(value)
            )

    def _use(self, node: ast.expr, role: Role) -> Use | None:
        match node:
            case ast.Name(name) if name not in self.own:
                return Use((self.quoted.get(name, name),), role, name in self.quoted)
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return Use((name,), role, True)
            case ast.Attribute(owner, attribute) if use := self._use(owner, role):
                return use._replace(path=(*use.path, self.quoted.get(attribute, attribute)))
        return None


def _may_be_a_date(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) or isinstance(getattr(node, "value", None), str)
