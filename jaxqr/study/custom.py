"""Studies defined in Python: any function from a key to a data set, and any estimators."""

import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import jax

from jaxqr.errors import JaxqrError
from jaxqr.study import limits, summary
from jaxqr.study.cells import Cell, Plan, plan_on_host, refuse_failures
from jaxqr.study.configured import REVISION
from jaxqr.study.grid import Grid
from jaxqr.study.labels import null_of, truths_of
from jaxqr.study.outcomes import StudyLayout
from jaxqr.study.results import Results
from jaxqr.study.runner import Study, root_keys, run_study
from jaxqr.study.tracing import check_repeatable, plan_compiled


def simulate(
    design: Callable[..., Any],
    estimators: Mapping[str, Callable[..., Any]],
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

    `design(key)` returns a data set, and `estimator(key, data)` its estimates or an `Outcome`.
    `truth` holds the values estimated: a list, a dict or Series by term, a dict of those by
    estimator, or a function that returns any of them. Labelled estimates are matched to it by
    label. Each function also gets the cell's values that it names as parameters.

    An `Outcome` may hold standard errors, p-values and named statistics. A term's p-value tests
    the value `null` at the level `alpha`: one number, or one for each term in the form of `truth`.

    The functions run in float64, under `jit` and `vmap`. With `jit=False` they run one replicate
    at a time and may be any Python code, as they do beside a penalised `regression`, or an aided
    one that cannot be compiled. With `out`, work is saved there and resumed from there.
    """
    limits.check_whole("replicates", replicates, 1)
    limits.check_whole("seed", seed, 0)
    limits.check_whole("batch", 1 if batch is None else batch, 1)
    given = estimators.values() if isinstance(estimators, Mapping) else []
    if not (given and all(map(callable, given))):
        raise JaxqrError("estimators must be a dict from names to functions of (key, data)")
    estimators = {str(name): estimator for name, estimator in estimators.items()}
    names = list(estimators)
    if baseline not in (None, *names):
        raise JaxqrError(f"baseline is {baseline!r}; it must be one of {names}")
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise JaxqrError(f"alpha is {alpha!r}; it must lie inside (0, 1), such as 0.05")

    axes = Grid(grid or {})
    designs, streams = axes.designs(design), axes.streams(design)
    by_name = {name: axes.estimators(each, design) for name, each in estimators.items()}
    given_truths, given_nulls = axes.evaluated(truth), axes.evaluated(null)
    axes.refuse_unused()
    terms, truths = truths_of(given_truths, names)
    sizes = len(axes.cells), replicates, len(names)
    limits.check_results(*sizes, 0, len(terms.names))

    cells = [
        Cell(designs[place], {name: by_name[name][place] for name in names}, terms, root)
        for place, root in enumerate(root_keys(int(seed), streams))
    ]
    with jax.enable_x64(True):
        plan, not_compiled = _plan(cells, batch) if jit else (plan_on_host(cells), None)
    nulls = [null_of(each, terms) for each in given_nulls]
    intervals, extras = plan.contents.intervals(), plan.contents.extras(terms)
    count = sum(len(known) for each in extras for known in each.values())
    limits.check_results(*sizes, sum(map(len, intervals)), len(terms.names), count)
    layout = StudyLayout(axes.cells, names, terms.shown, intervals, truths, baseline=baseline)
    if count:
        layout = layout._replace(extras=extras, null=nulls, alpha=float(alpha))
        summary.check_names(layout)

    settings = {"seed": int(seed), **layout._asdict(), "streams": streams}
    settings |= {"code": plan.fingerprint, "revision": REVISION}
    confidence = _confidence(cells[0], intervals)
    study = Study(settings, layout, plan.programs, confidence, streams, not_compiled)
    results = run_study(study, int(replicates), out, chunk, progress)
    failed = results.outcomes.status.all(axis=(0, 1))
    refuse_failures([name for name, always in zip(names, failed, strict=True) if always], cells)
    return results


def _plan(cells: list[Cell], batch: int | None) -> tuple[Plan, str | None]:
    """And the reason, where a study with an aided or penalised regression is not compiled."""
    estimators = [method.estimator for method in cells[0].methods.values()]
    if any(each.penalty for each in estimators):
        return plan_on_host(cells), "a penalised regression cannot be compiled"
    if not any(each.aided for each in estimators):
        return plan_compiled(cells, batch), None
    try:
        check_repeatable(cells[0])
        return plan_compiled(cells, batch), None
    except Exception as error:  # whatever is a fault, and not only untraceable, comes up again
        reason = re.split("\n|(?:, or|;) pass jit=False", str(error.__cause__ or error))[0]
    return plan_on_host(cells), reason


def _confidence(cell: Cell, intervals: list[list[str]]) -> float | None:
    """The level of all intervals, where it is known."""
    bounded = [name for name, kinds in zip(cell.estimators, intervals, strict=True) if kinds]
    functions = (getattr(cell.estimators[name], "func", cell.estimators[name]) for name in bounded)
    levels = {getattr(each, "confidence", None) for each in functions}
    return levels.pop() if len(levels) == 1 else None
