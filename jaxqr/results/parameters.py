"""What the function of `derive` is given."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.inputs.arguments import is_number
from jaxqr.inputs.restrictions import level_number
from jaxqr.inputs.terms import Groups, chosen_columns, columns_named
from jaxqr.results.layout import Layout


class Parameters(Mapping):
    """Coefficients as JAX arrays: `params[terms]`, or `params[terms, tau]` at one level.

    `terms` is a name, a formula's term, a list of those, or `:` for all. Without `tau`, a fit with
    a list of levels has them as a last axis. For `cqr`, `:` takes the intercept only with `tau`.
    """

    def __init__(self, flat: Any, layout: Layout, groups: Groups) -> None:
        self._flat, self._layout, self._groups = flat, layout, groups
        self._terms = ["Intercept"] * layout.composite + layout.terms
        self._places = layout.positions(layout.terms).T  # terms by levels
        if layout.composite:
            levels = np.arange(len(layout.taus))
            self._places = np.vstack([levels, self._places.repeat(len(levels), axis=1)])

    def __getitem__(self, key: Any) -> Any:
        wanted, tau = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
        if isinstance(wanted, slice):
            terms = (self._layout.terms if tau is None else self._terms)[wanted]
        else:
            terms = chosen_columns(wanted, self._terms, self._groups)
        places = self._places[[self._terms.index(term) for term in terms]]
        if tau is not None:
            if not is_number(tau) or np.isnan(self._layout.taus).any():
                raise JaxqrError(f"params[terms, tau] takes a level of the fit, not {tau!r}")
            places = places[:, level_number(float(tau), self._layout.taus.tolist())]
        elif not (self._layout.by_levels or (self._layout.composite and "Intercept" in terms)):
            places = places[:, 0]
        return self._flat[places[0] if isinstance(wanted, str) and len(terms) == 1 else places]

    def __contains__(self, term: object) -> bool:
        return isinstance(term, str) and bool(columns_named(term, self._terms, self._groups))

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.terms)

    def __len__(self) -> int:
        return len(self._layout.terms)
