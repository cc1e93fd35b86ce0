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
from jaxqr.study.outcomes import EXTRAS, Extras, Outcome
from jaxqr.study.runner import keys_of, root_keys
from jaxqr.study.untraced import UNTRACED_BYTES

GROWTH = 256  # a guess at the bytes that estimators hold for each byte of data
TRIALS = 8  # replicates of each cell that are tried out


class Survey(NamedTuple):
    """What the estimators return besides their estimates, gathered from trial runs."""

    bounded: set[str]  # the estimators that give intervals
    extras: dict[str, Extras]  # by estimator

    @classmethod
    def start(cls, estimators: Collection[str]) -> "Survey":
        return cls(set(), {name: {field: [] for field in EXTRAS} for name in estimators})

    def note(self, name: str, outcome: Outcome) -> None:
        if outcome.low is not None:
            self.bounded.add(name)
        for field, known in self.extras[name].items():
            known[:] = dict.fromkeys([*known, *(getattr(outcome, field) or ())])

    def complete(self, name: str, outcome: Outcome, xp: Any) -> Outcome:
        """The outcome with NaN for whatever it lacks this time, and its extras as arrays."""
        if outcome.low is not None and name not in self.bounded:
            raise JaxqrError(f"'{name}' gave no interval at first; give NaN bounds for none")
        if outcome.low is None and name in self.bounded:
            outcome = outcome._replace(
                low=np.nan * outcome.estimate, high=np.nan * outcome.estimate
            )
        arrays = {}
        for field, known in self.extras[name].items():
            given = getattr(outcome, field) or {}
            for new in given.keys() - known:
                raise JaxqrError(f"'{name}' gave no {field} '{new}' at first; give NaN for none")
            arrays[field] = xp.array([given.get(each, np.nan) for each in known]) if known else None
        return outcome._replace(**arrays)


class UserFunctions(NamedTuple):
    design: Callable[[Array], Any]
    estimators: Mapping[str, Callable[[Array, Any], Any]]
    terms: list[str]

    def replicate(
        self, survey: Survey, traced: bool, _: None, data_key: Array, key: Array
    ) -> list[Outcome]:
        """One outcome for each estimator, with exactly the parts that the survey found."""
        data, outcomes = self.design(data_key), []
        for name in self.estimators:
            outcome = self.outcome(name, key, data, traced)
            if isinstance(outcome, JaxqrError):
                outcome = Outcome(np.full(len(self.terms), np.nan), status=int(Status.NOT_FINITE))
            outcomes.append(survey.complete(name, outcome, jnp if traced else np))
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
        xp, terms = jnp if traced else np, len(self.terms)
        try:
            estimate, low, high, *counts = (
                None if part is None else xp.ravel(xp.asarray(part, float))
                for part in outcome[: -len(EXTRAS)]
            )
        except (TypeError, ValueError):
            raise JaxqrError(
                f"'{name}' returned a {type(result).__name__} that is no array of numbers; return "
                "the estimates, or a jaxqr.study.Outcome of them"
            ) from None
        sizes: list[Any] = [getattr(part, "size", None) for part in (estimate, low, high, *counts)]
        if sizes[0] != terms:
            raise JaxqrError(
                f"'{name}' returned {sizes[0]} estimates and truth has {terms}; they must "
                "match. Return intervals as jaxqr.study.Outcome(estimate, low, high)"
            )
        if sizes[1:] not in ([None, None, 1, 1, 1], [terms, terms, 1, 1, 1]):
            raise JaxqrError(
                f"the Outcome of '{name}' needs one status, and either no bounds or a low and a "
                f"high for each of its {terms} estimates"
            )
        extras = (self._by_name(name, field, getattr(outcome, field), xp) for field in EXTRAS)
        return Outcome(estimate, low, high, *jax.tree.map(lambda count: count[0], counts), *extras)

    def _by_name(self, name: str, field: str, given: Any, xp: Any) -> dict[str, Any] | None:
        if given is None:
            return None
        try:
            if isinstance(given, Mapping) and field != "std_error":
                return {str(key): xp.asarray(given[key], float).reshape(()) for key in given}
            if field != "statistics":
                return dict(zip(self.terms, xp.ravel(xp.asarray(given, float)), strict=True))
        except (TypeError, ValueError):
            pass
        by_term, by_name = (
            f"one number for each of its {len(self.terms)} estimates",
            "a dict of numbers",
        )
        wanted = {"std_error": by_term, "pvalue": f"{by_term}, or {by_name}", "statistics": by_name}
        raise JaxqrError(f"in the Outcome of '{name}', {field} must be {wanted[field]}")


class Trial(NamedTuple):
    fingerprint: str
    survey: Survey
    memory: list[int]  # bytes that a replicate holds, by cell


def trace(cells: list[UserFunctions], seed: int) -> Trial:
    fingerprint, survey, memory = hashlib.sha256(), Survey.start(cells[0].estimators), []
    for functions in cells:
        try:
            everything = partial(_everything, functions, survey)
            traced = jax.jit(everything).trace(root_keys(seed, [0])[0])
        except jax.errors.JAXTypeError as error:
            raise JaxqrError(
                "the design or an estimator cannot be traced by JAX (see above); write it with "
                "jax.numpy and jaxqr.core, or pass jit=False to run any Python code"
            ) from error
        data = traced.out_info[0]
        memory.append(GROWTH * 8 * max(1, sum(leaf.size for leaf in jax.tree.leaves(data))))
        fingerprint.update(traced.lower().as_text().encode())
        for constant in _constants(traced.jaxpr):
            fingerprint.update(np.asarray(constant).tobytes())
    return Trial(fingerprint.hexdigest(), survey, memory)


def try_out(cells: list[UserFunctions], seed: int) -> Trial:
    fingerprint, survey = hashlib.sha256(), Survey.start(cells[0].estimators)
    refusals: dict[str, list[JaxqrError]] = {name: [] for name in cells[0].estimators}
    for functions, root in zip(cells, root_keys(seed, list(range(len(cells)))), strict=True):
        for data_key, key in (keys_of(root, replicate) for replicate in range(TRIALS)):
            data = functions.design(data_key)
            for name in functions.estimators:
                outcome = functions.outcome(name, key, data, traced=False)
                if isinstance(outcome, JaxqrError):
                    refusals[name].append(outcome)
                    continue
                survey.note(name, outcome)
                # Single precision forgives another machine's rounding.
                fingerprint.update(np.hstack(jax.tree.leaves(outcome)).astype("f4").tobytes())
    for name, errors in refusals.items():
        if len(errors) == TRIALS * len(cells):
            raise JaxqrError(f"'{name}' failed on every data set tried: {errors[0]}") from errors[0]
    return Trial(fingerprint.hexdigest(), survey, [UNTRACED_BYTES] * len(cells))


def _constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays that a program closes over. JAX leaves large ones out of the lowered text."""
    literals = [each.val for step in jaxpr.eqns for each in step.invars if hasattr(each, "val")]
    for constant in [*getattr(jaxpr, "consts", ()), *literals]:
        is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        yield jax.random.key_data(constant) if is_key else constant
    for parameter in jax.tree.leaves([list(step.params.values()) for step in jaxpr.eqns]):
        if hasattr(parameter, "eqns"):
            yield from _constants(parameter)


def _everything(functions: UserFunctions, survey: Survey, root: Array) -> tuple[Any, list]:
    data_key, key = keys_of(root, 0)
    data = functions.design(data_key)
    outcomes: list = [functions.outcome(name, key, data, True) for name in functions.estimators]
    # Noted here, since JAX sorts the keys of a dict that it returns.
    for name, outcome in zip(functions.estimators, outcomes, strict=True):
        survey.note(name, outcome)
    return data, outcomes
