"""Numbers by term, such as the truth and the estimates, matched by their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inputs.terms import columns_named, few_of


class Labelled(NamedTuple):
    values: Any
    labels: list[str] | None = None
    ordered: bool = True  # a dict's order means nothing, since JAX sorts its keys


def labelled(given: Any) -> Labelled:
    """From a dict, a named tuple, a Series, a DataFrame, or numbers without labels."""
    if isinstance(given, Labelled):
        return given
    if isinstance(given, Mapping):
        return Labelled(list(given.values()), list(map(str, given)), ordered=False)
    if isinstance(given, tuple) and hasattr(given, "_fields"):
        return Labelled(list(given), list(given._fields))
    # pandas numbers the rows and columns that have no labels.
    axes = [list(axis) for axis in getattr(given, "axes", []) if list(axis) != [0]]
    if all(axis == list(range(len(axis))) for axis in axes):
        return Labelled(given)
    labels = list(map(str, axes[0]))
    if len(axes) == 2 and len(axes[1]) > 1:
        labels = [f"{row}, {column}" for row in axes[0] for column in axes[1]]
    return Labelled(given.to_numpy().ravel(), labels)


def numbered(count: int) -> list[str]:
    return [f"x{place + 1}" for place in range(count)]


def places(terms: Sequence[str], labels: list[str]) -> list[int] | None:
    """Where each term stands among the labels, however spelt. None unless each is there once."""
    if list(terms) == labels and len(set(labels)) == len(labels):
        return list(range(len(labels)))
    found = [label for term in terms for label in columns_named(term, labels, {})[:1]]
    if len(set(found)) < len(terms) or any(labels.count(label) > 1 for label in found):
        return None
    return [labels.index(label) for label in found]


@dataclass
class Terms:
    """What a study estimates. A truth without labels adopts those of the estimates."""

    names: list[str]
    labelled: bool
    in_one_order: bool = True  # in the truths of all cells and estimators
    adopted: list[str] | None = None

    @property
    def shown(self) -> list[str]:
        return self.adopted or self.names

    def places_in(self, given: Labelled, estimator: str) -> list[int]:
        """Of the terms, among an estimator's numbers that have labels."""
        labels = given.labels or []
        # Only labels can say which of the numbers a shorter truth is about.
        if self.labelled or len(labels) == len(self.names):
            if found := places(self.names, labels) or places(self.shown, labels):
                return found
            if not self.labelled and (given.ordered or len(labels) == 1):
                self.adopted = self.adopted or labels
                if self.adopted is labels or set(labels).isdisjoint(self.adopted):
                    return list(range(len(labels)))
        # `rq` numbers an array's columns, which says no more than their order does.
        by_order = labels == numbered(len(self.names)) and set(labels).isdisjoint(self.names)
        if by_order and self.in_one_order:
            return list(range(len(labels)))
        has = few_of(self.names) if self.labelled else f"{len(self.names)} without labels"
        raise JaxqrError(
            f"'{estimator}' returned {'numbers' if given.ordered else 'a dict'} with the labels "
            f"{few_of(labels)}, and truth has {has}; give truth as a dict with some or all of "
            "those labels, each of which must occur once"
        )


def truths_of(by_cell: list[Any], estimators: list[str]) -> tuple[Terms, list[list[list[float]]]]:
    """The terms, and their true values by cell and estimator."""

    def by_estimator(truth: Any) -> list[Labelled]:
        own = hasattr(truth, "keys") and set(truth.keys()) == set(estimators)
        return [_finite(truth[name] if own else truth, "truth") for name in estimators]

    truths = list(map(by_estimator, by_cell))
    first = truths[0][0]
    terms = Terms(first.labels or numbered(first.values.size), first.labels is not None)

    def in_order(truth: Labelled) -> list[float]:
        order = places(terms.names, truth.labels or numbered(truth.values.size))
        if order is None or len(order) != truth.values.size:
            raise JaxqrError("truth must name the same terms, once, for every cell and estimator")
        terms.in_one_order &= order == sorted(order)
        return truth.values[order].tolist()

    return terms, [list(map(in_order, in_cell)) for in_cell in truths]


def null_of(null: Any, terms: Terms) -> list[float]:
    given, count = _finite(null, "null"), len(terms.names)
    if given.labels is not None:
        order = places(terms.names, given.labels) or places(terms.shown, given.labels)
        if order is not None and len(given.labels) == count:
            return given.values[order].tolist()
    elif given.values.size == 1 or (given.values.size == count and terms.in_one_order):
        return np.broadcast_to(given.values, count).tolist()
    raise JaxqrError(
        f"null is {null!r:.60}; give one number, or a dict with one for each of the terms "
        f"{few_of(terms.shown)}"
    )


def _finite(given: Any, name: str) -> Labelled:
    found = labelled(given)
    try:
        values = np.ravel(found.values)
    except ValueError:  # the parts differ in length
        values = np.zeros(0)
    if not (values.size and values.dtype.kind in "iuf" and np.isfinite(values).all()):
        raise JaxqrError(f"{name} is {given!r:.60}; give one finite number for each estimate")
    if found.labels is not None and len(found.labels) != values.size:
        raise JaxqrError(f"{name} must hold one number for each of its names")
    return found._replace(values=values.astype(float))
