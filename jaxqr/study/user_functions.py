"""Call a user's design and estimators, check what they return, and recognise them again.

A folder must not be resumed by functions that have been edited since. So a study's settings hold
a fingerprint: of the traced program, or of the first results where nothing can be traced.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr.core.status import Status
from jaxqr.errors import JaxqrError
from jaxqr.study.outcomes import Outcome
from jaxqr.study.runner import keys_of, root_keys

GROWTH = 256  # a guess at the bytes that estimators hold for each byte of data
TRIALS = 8  # replicates of each cell that are tried out
UNTRACED_BYTES = 2**24  # what an untraced replicate counts for: it puts 32 of them in a chunk


class UserFunctions(NamedTuple):
    design: Callable[[Array], Any]
    estimators: Mapping[str, Callable[[Array, Any], Any]]
    terms: int

    def replicate(
        self, bounded: Collection[str], traced: bool, _: None, data_key: Array, key: Array
    ) -> list[Outcome]:
        """One outcome an estimator, with bounds for exactly those that are `bounded`."""
        data, outcomes, unknown = self.design(data_key), [], np.full(self.terms, np.nan)
        for name in self.estimators:
            outcome = self.outcome(name, key, data, traced)
            if isinstance(outcome, JaxqrError):
                outcome = Outcome(unknown, status=int(Status.NOT_FINITE))
            if outcome.low is None and name in bounded:
                outcome = outcome._replace(low=unknown, high=unknown)
            if outcome.low is not None and name not in bounded:
                raise JaxqrError(f"'{name}' gave no interval at first; give NaN bounds for none")
            outcomes.append(outcome)
        return outcomes

    def outcome(self, name: str, key: Array, data: Any, traced: bool) -> Outcome | JaxqrError:
        """Outside a trace, a JaxqrError is how a fit fails, so it is returned."""
        try:
            result = self.estimators[name](key, data)
        except JaxqrError as error:
            if traced:
                raise
            return error
        outcome = result if isinstance(result, Outcome) else Outcome(result)
        try:
            estimate, low, high, *counts = (
                None if part is None else jnp.ravel((jnp if traced else np).asarray(part, float))
                for part in outcome
            )
        except (TypeError, ValueError):
            raise JaxqrError(
                f"'{name}' returned a {type(result).__name__} that is no array of numbers; return "
                "the estimates, or a jaxqr.study.Outcome of them"
            ) from None
        sizes: list[Any] = [getattr(part, "size", None) for part in (estimate, low, high, *counts)]
        if sizes[0] != self.terms:
            raise JaxqrError(
                f"'{name}' returned {sizes[0]} estimates and truth has {self.terms}; they must "
                "match. Return intervals as jaxqr.study.Outcome(estimate, low, high)"
            )
        if sizes[1:] not in ([None, None, 1, 1, 1], [self.terms, self.terms, 1, 1, 1]):
            raise JaxqrError(
                f"the Outcome of '{name}' needs one status, and either no bounds or a low and a "
                f"high for each of its {self.terms} estimates"
            )
        return Outcome(estimate, low, high, *jax.tree.map(lambda count: count[0], counts))


class Survey(NamedTuple):
    fingerprint: str
    bounded: set[str]  # the estimators that give intervals
    memory: list[int]  # bytes a replicate, by cell


def trace(cells: list[UserFunctions], seed: int) -> Survey:
    fingerprint, bounded, memory = hashlib.sha256(), set(), []
    for functions in cells:
        try:
            traced = jax.jit(partial(_everything, functions)).trace(root_keys(seed, [0])[0])
        except jax.errors.JAXTypeError as error:
            raise JaxqrError(
                "the design or an estimator cannot be traced by JAX (see above); write it with "
                "jax.numpy and jaxqr.core, or pass jit=False to run any Python code"
            ) from error
        data, outcomes = traced.out_info
        bounded |= {
            n for n, o in zip(functions.estimators, outcomes, strict=True) if o.low is not None
        }
        memory.append(GROWTH * 8 * max(1, sum(leaf.size for leaf in jax.tree.leaves(data))))
        fingerprint.update(traced.lower().as_text().encode())
        for constant in _constants(traced.jaxpr):
            fingerprint.update(np.asarray(constant).tobytes())
    return Survey(fingerprint.hexdigest(), bounded, memory)


def try_out(cells: list[UserFunctions], seed: int) -> Survey:
    fingerprint, bounded = hashlib.sha256(), set()
    refusals: dict[str, list[JaxqrError]] = {name: [] for name in cells[0].estimators}
    for functions, root in zip(cells, root_keys(seed, list(range(len(cells)))), strict=True):
        for data_key, key in (keys_of(root, replicate) for replicate in range(TRIALS)):
            data = functions.design(data_key)
            for name in functions.estimators:
                outcome = functions.outcome(name, key, data, traced=False)
                if isinstance(outcome, JaxqrError):
                    refusals[name].append(outcome)
                    continue
                if outcome.low is not None:
                    bounded.add(name)
                # Single precision forgives another machine's rounding.
                fingerprint.update(np.hstack(jax.tree.leaves(outcome)).astype("f4").tobytes())
    for name, errors in refusals.items():
        if len(errors) == TRIALS * len(cells):
            raise JaxqrError(f"'{name}' failed on every data set tried: {errors[0]}") from errors[0]
    return Survey(fingerprint.hexdigest(), bounded, [UNTRACED_BYTES] * len(cells))


def _constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays that a program closes over. JAX leaves large ones out of the lowered text."""
    literals = [each.val for step in jaxpr.eqns for each in step.invars if hasattr(each, "val")]
    for constant in [*getattr(jaxpr, "consts", ()), *literals]:
        is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        yield jax.random.key_data(constant) if is_key else constant
    for parameter in jax.tree.leaves([list(step.params.values()) for step in jaxpr.eqns]):
        if hasattr(parameter, "eqns"):
            yield from _constants(parameter)


def _everything(functions: UserFunctions, root: Array) -> tuple[Any, list]:
    data_key, key = keys_of(root, 0)
    data = functions.design(data_key)
    return data, [functions.outcome(name, key, data, traced=True) for name in functions.estimators]
