"""Wilkinson and Rogers' algebra of terms. It refuses arithmetic that the algebra would lose.

Formulaic's parser would cost a first fit 0.12 s to import, and 4,000 terms 2.4 s where this takes
0.04 s (experiments/speed/formulas.py). It also reads x**2 as x, and cannot read np.log(x).diff().
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, product
from typing import NamedTuple

from jaxqr.errors import JaxqrError
from jaxqr.inputs.formula.expressions import (
    STRING,
    Factor,
    column_factor,
    python_factor,
    spelt,
)

Term = tuple[Factor, ...]  # with no factor, the intercept

_TOKEN = re.compile(r"\*\*|%in%|`[^`]*`|[\w.]+|\S")
_BRACKET = re.compile(rf"{STRING}|`[^`]*`|([(\[{{])|([)\]}}])")
_ATTRIBUTE = re.compile(r"\.[\w.]+")
_NUMBER = re.compile(r"\d*\.?\d+\.?(?:[eE]\d+)?")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 2, ":": 3, "**": 4, "^": 4}
# How Arrow and Parquet store the unnamed index of a pandas frame.
_STORED_INDEX = re.compile(r"__index_level_\d+__")


class Parsed(NamedTuple):
    response: Term
    terms: tuple[Term, ...]  # main effects first, and without the intercept
    intercept: bool
    factors: tuple[Factor, ...]
    dot: tuple[str, ...]  # the columns that a dot stood for, also those that a minus then removed
    absorbed: Factor | None = None  # C(g), for the g after a bar


def parse(formula: str, available: Sequence[str] = (), reserved: Sequence[str] = ()) -> Parsed:
    """A dot stands for the `available` columns, less the response's and the `reserved` ones.

    >>> [term_name(term) for term in parse("y ~ (a + b) * C(g) - b:C(g)").terms]
    ['a', 'b', 'C(g)', 'a:C(g)']
    """
    if "." in _tokens(formula):
        return _parse(formula, tuple(available), tuple(reserved))
    return _parse(formula, (), ())


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term)


@lru_cache(maxsize=256)
def _parse(formula: str, available: tuple[str, ...], reserved: tuple[str, ...]) -> Parsed:
    tokens, absorbed = _tokens(formula), None
    if "|" in tokens and "~" in tokens[: tokens.index("|")]:
        bar = tokens.index("|")
        tokens, absorbed = tokens[:bar], _after_the_bar(formula, tokens[bar + 1 :])
        reserved = (*reserved, ".".join(absorbed.uses[1].path))
    sides: list[tuple[str | Factor, ...]] = [(), ()]
    if tokens.count("~") == 1 and "|" not in tokens:
        sides = [tokens[: tokens.index("~")], tokens[tokens.index("~") + 1 :]]
    responses = _Reader(formula, sides[0], (), ()).whole([]) if sides[0] else []
    if len(responses) != 1 or not responses[0]:
        raise JaxqrError(
            f"the formula {formula!r} needs one response and one list of terms, as in 'y ~ a + b'"
        )
    paths = [use.path for factor in responses[0] for use in factor.uses if use.role != "called"]
    paths += [use.path[:-1] for factor in responses[0] for use in factor.uses]
    taken = {*reserved, *(".".join(path[: end + 1]) for path in paths for end in range(len(path)))}
    rest = [name for name in available if name not in taken and not _STORED_INDEX.fullmatch(name)]
    terms = _Reader(formula, sides[1], rest, taken).whole([()])
    ordered = tuple(sorted(filter(None, terms), key=len))
    factors = tuple(dict.fromkeys(chain(responses[0], *ordered, filter(None, [absorbed]))))
    # The effects span an intercept, whatever the terms say.
    intercept = () in terms or absorbed is not None
    return Parsed(responses[0], ordered, intercept, factors, tuple(rest), absorbed)


def _after_the_bar(formula: str, tokens: tuple[str | Factor, ...]) -> Factor:
    if len(tokens) == 1 and isinstance(factor := tokens[0], Factor):
        if factor.uses[:1] and factor.uses[0].role == "alone":
            return python_factor(f"C({spelt(factor.name)})")
        if factor.code == "_0(_1)" and factor.name.startswith("C("):
            return factor
    raise JaxqrError(
        f"in {formula!r} the bar must be followed by one column, as in 'y ~ x | firm'; put other "
        f"factors before it, as in 'y ~ x + C(year) | firm', and combine two in a new column"
    )


@lru_cache(maxsize=256)
def _tokens(formula: str) -> tuple[str | Factor, ...]:
    try:
        return tuple(_scan(formula))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise _unreadable(formula, getattr(error, "msg", str(error))) from None


def _scan(formula: str) -> Iterator[str | Factor]:
    end = 0
    while found := _TOKEN.search(formula, end):
        token, end = found[0], found.end()
        named = bool(re.match(r"`.|[\w.]", token)) and token != "." and not _NUMBER.fullmatch(token)
        if token == "{":
            end = _end_of_brackets(formula, found.start())
            yield python_factor(formula[found.end() : end - 1])
        elif not named:
            yield token
        elif (after := _end_of_calls(formula, end)) > end:
            yield python_factor(formula[found.start() : (end := after)])
        else:
            yield column_factor(token.strip("`"))


def _end_of_calls(formula: str, end: int) -> int:
    """Past any brackets and attributes that follow a name, as in f(x).diff()."""
    while True:
        if formula.startswith(("(", "["), end):
            end = _end_of_brackets(formula, end)
        elif attribute := _ATTRIBUTE.match(formula, end):
            end = attribute.end()
        else:
            return end


def _end_of_brackets(formula: str, start: int) -> int:
    depth = 0
    for found in _BRACKET.finditer(formula, start):
        depth += bool(found[1]) - bool(found[2])
        if not depth:
            return found.end()
    raise ValueError("a bracket is not closed")


def _unreadable(formula: str, cause: str) -> JaxqrError:
    return JaxqrError(
        f"cannot read the formula {formula!r}: {cause}. "
        f"Put backticks round a column name that has spaces or signs in it."
    )


class _Reader:
    """One side of a formula, by precedence climbing."""

    def __init__(
        self, formula: str, tokens: Iterable[str | Factor], dot: Iterable[str], spare: Iterable[str]
    ) -> None:
        """`dot` are the columns that a dot stands for, and `spare` those that it leaves out."""
        self.formula, self.dot, self.spare = formula, dot, set(spare)
        self.tokens = [None, *reversed(list(tokens))]
        self.has_dot = "." in self.tokens
        self.sums = 0  # read so far, which tells a product of sums from one of single factors

    def whole(self, terms: list[Term]) -> list[Term]:
        terms = self._sum(terms) if self.tokens[-1] is not None else terms
        self._expect(None)
        return terms

    def _sum(self, terms: list[Term]) -> list[Term]:
        terms = list(terms)
        while True:
            adding = True
            while self.tokens[-1] in ("+", "-"):
                adding ^= self.tokens.pop() == "-"
            if self.tokens[-1] == "0":  # the opposite of 1
                self.tokens[-1], adding = "1", not adding
            operand = self._product(2)
            if adding:
                terms += operand
            else:
                terms = self._without(terms, operand)
            if self.tokens[-1] not in ("+", "-"):
                return _distinct(terms)
            self.sums += 1

    def _without(self, terms: list[Term], removed: list[Term]) -> list[Term]:
        gone = set(map(frozenset, removed))
        left = [term for term in terms if frozenset(term) not in gone]
        unknown_dot = self.has_dot and not self.dot
        if (
            len(left) == len(terms)
            and not unknown_dot
            and any(t and term_name(t) not in self.spare for t in removed)
        ):
            name = term_name(next(filter(None, removed)))
            raise JaxqrError(
                f"in {self.formula!r} the minus removes {name!r}, which is not among the terms "
                f"before it; check its name, or for a difference write I(a - b)"
            )
        return left

    def _product(self, least: int) -> list[Term]:
        sums = self.sums
        left = self._operand()
        while (precedence := _PRECEDENCE.get(str(self.tokens[-1]), 0)) >= least:
            operator = self.tokens.pop()
            if operator in ("**", "^"):
                left = self._power(left)
                continue
            right = self._product(precedence + 1)
            if operator in ("*", ":"):
                if sums == self.sums and (twice := set(chain(*left)) & set(chain(*right))):
                    raise self._lost_power(min(twice), "2")
                left = _distinct([*left, *right] * (operator == "*") + _crossed(left, right))
            else:
                outer, inner = (left, right) if operator == "/" else (right, left)
                left = _distinct([*outer, *_crossed([tuple(chain(*outer))], inner)])
        return left

    def _power(self, base: list[Term]) -> list[Term]:
        exponent = self.tokens.pop()
        if len(bases := list(filter(None, base))) == 1:
            raise self._lost_power(bases[0][0], exponent if _is_number(exponent) else "2")
        if not (isinstance(exponent, str) and exponent.isdecimal() and int(exponent) > 0):
            raise self._arithmetic("a power of terms must be a positive whole number")
        return reduce(_crossed, [base] * max(1, min(int(exponent), len(base))))

    def _operand(self) -> list[Term]:
        token = self.tokens.pop()
        if isinstance(token, Factor):
            return [(token,)]
        if token == "1":
            return [()]
        if token == ".":
            self.sums += 1
            return [(column_factor(name),) for name in self.dot]
        if token in ("(", "["):
            terms = self._sum([])
            self._expect(")" if token == "(" else "]")
            return terms
        if _is_number(token):
            raise self._arithmetic(f"the number {token} is no term")
        raise self._unexpected(token)

    def _expect(self, wanted: str | None) -> None:
        if (token := self.tokens.pop()) != wanted:
            raise self._unexpected(token)

    def _unexpected(self, token: str | Factor | None) -> JaxqrError:
        name = getattr(token, "name", token)
        cause = "it ends too soon" if token is None else f"{name!r} is out of place"
        return _unreadable(self.formula, cause)

    def _arithmetic(self, cause: str) -> JaxqrError:
        return JaxqrError(
            f"cannot read the formula {self.formula!r}: {cause}. Put arithmetic inside I(), as in "
            f"I(x / 100), and backticks round a column name that is a number."
        )

    def _lost_power(self, factor: Factor, exponent: object) -> JaxqrError:
        name = (
            spelt(factor.name)
            if factor.uses[:1] and factor.uses[0].role == "alone"
            else factor.name
        )
        return JaxqrError(
            f"in a formula *, :, ^ and ** cross terms, and {name} crossed with itself is just "
            f"{name}; for a power in {self.formula!r} write I({name}**{exponent})"
        )


def _is_number(token: object) -> bool:
    return isinstance(token, str) and bool(_NUMBER.fullmatch(token))


def _crossed(left: list[Term], right: list[Term]) -> list[Term]:
    return _distinct(tuple(dict.fromkeys(a + b)) for a, b in product(left, right))


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """The order of a term's factors does not make it another term."""
    first: dict[frozenset[Factor], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())
