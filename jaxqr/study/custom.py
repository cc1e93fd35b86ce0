"""Studies defined in Python: any function from a key to a data set, and any estimators."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from math import isfinite, prod
from numbers import Real
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxqr import tomlfile
from jaxqr.core.status import Status, first_failure
from jaxqr.errors import JaxqrError
from jaxqr.inference.ties import too_tied_to_smooth
from jaxqr.study import limits, summary
from jaxqr.study.config import Estimator, Resampling
from jaxqr.study.outcomes import Outcome, StudyLayout
from jaxqr.study.replicate import apply
from jaxqr.study.results import Results
from jaxqr.study.runner import Program, Study, run_study
from jaxqr.study.untraced import UntracedRegression, sample_of
from jaxqr.study.user_functions import UserFunctions, trace, try_out


def simulate(
    design: Callable[..., Any],
    estimators: Mapping[str, Callable[[Array, Any], Any]],
    truth: Any,
    *,
    replicates: int = 1000,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seed: int = 0,
    baseline: str | None = None,
    null: Any = 0,
    alpha: float = 0.05,
    jit: bool = True,
    out: str | Path | None = None,
    chunk: int | None = None,
    batch: int | None = None,
    progress: bool | None = None,
) -> Results:
    """Apply each estimator to `replicates` data sets from `design`, in every cell of `grid`.

    `design(key, **cell)` returns a data set, and `estimator(key, data)` its estimates or an
    `Outcome`. `truth` holds the values estimated: a list, a dict by term, a dict of those by
    estimator, or a function of the cell's keywords that returns any of them.

    An `Outcome` may hold standard errors, p-values and named statistics. A term's p-value tests
    the value `null` at the level `alpha`: one number, or one for each term in the form of `truth`.

    The functions run in float64, under `jit` and `vmap`; with `jit=False` they run one replicate
    at a time and may be any Python code, as they do beside an aided or penalised `regression`. With
    `out`, work is saved there and resumed from there.
    """
    limits.check_whole("replicates", replicates, 1)
    limits.check_whole("seed", seed, 0)
    limits.check_whole("batch", 1 if batch is None else batch, 1)
    given = estimators.values() if isinstance(estimators, Mapping) else []
    if not (given and all(map(callable, given))):
        raise JaxqrError("estimators must be a dict from names to functions of (key, data)")
    names = list(map(str, estimators))
    if baseline not in (None, *names):
        raise JaxqrError(f"baseline is {baseline!r}; it must be one of {names}")
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise JaxqrError(f"alpha is {alpha!r}; it must lie inside (0, 1), such as 0.05")
    cells = _cells(grid or {})
    truths = [_truths(truth(**cell) if callable(truth) else truth, names) for cell in cells]
    terms = list(truths[0][0])
    if any(list(each) != terms for in_cell in truths for each in in_cell):
        raise JaxqrError("truth must name the same terms for every cell and estimator")
    nulls = [_null(null(**cell) if callable(null) else null, terms) for cell in cells]
    sizes = len(cells), replicates, len(names), len(names), len(terms)
    limits.check_results(*sizes)

    jit = jit and not any(isinstance(each, UntracedRegression) for each in given)
    functions = [UserFunctions(partial(design, **cell), estimators, terms) for cell in cells]
    with jax.enable_x64(True):
        fingerprint, survey, memory = (trace if jit else try_out)(functions, int(seed))
    programs = [
        Program([place], partial(each.replicate, survey, jit), None, size, size, jit, batch)
        for place, (each, size) in enumerate(zip(functions, memory, strict=True))
    ]
    layout = StudyLayout(
        cells=cells,
        estimators=names,
        terms=terms,
        intervals=[["interval"] * (name in survey.bounded) for name in estimators],
        truth=[[list(each.values()) for each in in_cell] for in_cell in truths],
        baseline=baseline,
    )
    extras = list(survey.extras.values())
    if count := sum(len(known) for each in extras for known in each.values()):
        limits.check_results(*sizes, count)
        layout = layout._replace(extras=extras, null=nulls, alpha=float(alpha))
        summary.check_names(layout)
    settings = {"seed": int(seed), **layout.as_stored(), "code": fingerprint}
    levels = {getattr(estimators[name], "confidence", None) for name in survey.bounded}
    study = Study(settings, layout, programs, levels.pop() if len(levels) == 1 else None)
    return run_study(study, int(replicates), out, chunk, progress)


def regression(
    method: str,
    *,
    interval: str | None = None,
    confidence: float = 0.95,
    draws: int = 200,
    scheme: str = "pairs",
    **options: Any,
) -> Callable[[Array, Any], Outcome]:
    """The slopes of "ols", "rq" or "cqr" as an estimator for `simulate`, on data `(X, y)`.

    `options` are `K`, `tau`, `bandwidth`, `kernel`, `aided`, `tests`, `penalty`, `strength`,
    `folds` and `refit`, as in a TOML study. An aided one takes data `(X, y, aux)`, where `aux` is
    anything that `rq` takes; others ignore the third part. A formula and a frame may replace X, y.
    """
    values = {"method": method, "intervals": [interval] if interval else [], **options}
    estimator = tomlfile.validate(values, Estimator, "regression")
    bootstrap = tomlfile.validate({"draws": draws, "scheme": scheme}, Resampling, "regression")
    if len(estimator.K) > 1 or len(estimator.tau) > 1:
        raise JaxqrError("regression takes one K or tau; make an estimator for each")
    if not 0 < confidence < 1:
        raise JaxqrError(f"confidence is {confidence}; it must lie inside (0, 1), such as 0.95")
    if estimator.oracle:
        raise JaxqrError("'oracle' is for TOML studies; write a function that picks the columns")
    if estimator.aided or estimator.penalty:
        return UntracedRegression(estimator, bootstrap, confidence)

    def fit(key: Array, data: Any) -> Outcome:
        X, y = (
            part if isinstance(part, Array) else np.asarray(part, float) for part in sample_of(data)
        )
        return compiled(key, X, y)

    @jax.jit
    def compiled(key: Array, X: Array, y: Array) -> Outcome:
        X, y = jnp.asarray(X, float).reshape(len(y), -1), jnp.asarray(y, float)
        found = apply([estimator], bootstrap, confidence, key, X, y, jnp.ones_like(y))[0]
        if estimator.smoothing != "auto":
            return found
        # `cqr` would fit exactly here, which a traced program could only by compiling both solvers.
        tied = too_tied_to_smooth(y, X.shape[1])
        return found._replace(status=first_failure((tied, Status.TIED), (True, found.status)))

    vars(fit)["confidence"] = confidence
    return fit


def _cells(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    axes = {}
    for name, values in grid.items():
        listed = [] if isinstance(values, str) or not np.iterable(values) else list(values)
        axes[name] = [v.item() if isinstance(v, np.generic | Array) else v for v in listed]
        if not (listed and all(map(_is_label, axes[name]))):
            raise JaxqrError(f"grid[{name!r}] must be a list of finite numbers or strings")
        if summary.RESERVED.fullmatch(name):
            raise JaxqrError(f"the tables have a column '{name}' of their own; rename it in grid")
    limits.check("the number of cells", prod(map(len, axes.values())), limits.CELLS)
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _is_label(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and isfinite(value))


def _truths(truth: Any, estimators: list[str]) -> list[dict[str, float]]:
    own = isinstance(truth, Mapping) and set(truth) == set(estimators)
    return [_by_term(truth[name] if own else truth) for name in estimators]


def _null(null: Any, terms: list[str]) -> list[float]:
    given = _by_term(null, "null")
    if isinstance(null, Mapping) and set(given) == set(terms):
        return [given[term] for term in terms]
    if isinstance(null, Mapping) or len(given) not in (1, len(terms)):
        raise JaxqrError(f"null is {null!r:.60}; give one number, or one for each term of truth")
    return np.broadcast_to(list(given.values()), len(terms)).tolist()


def _by_term(truth: Any, name: str = "truth") -> dict[str, float]:
    named = isinstance(truth, Mapping)
    values = np.ravel(list(truth.values()) if named else truth)
    if not (values.size and values.dtype.kind in "iuf" and np.isfinite(values).all()):
        raise JaxqrError(f"{name} is {truth!r:.60}; give one finite number for each estimate")
    terms = list(map(str, truth)) if named else [f"x{i + 1}" for i in range(values.size)]
    if len(terms) != values.size:
        raise JaxqrError(f"{name} must hold one number for each of its names")
    return dict(zip(terms, values.astype(float).tolist(), strict=True))
