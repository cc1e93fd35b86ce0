"""jaxqr's sides, each in a new process: `python -m race.ours <side> <folder>` prints JSON."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxqr
from jaxqr import cqr, rq
from race.tasks import Task, read_data

WARM_CALLS, SECONDS_FOR_REPEATS = 5, 2.0
# A shape that keeps coming back is compiled within this time, unless it is too large to gain.
SECONDS_TO_SETTLE, LARGE_CELLS = 12.0, 2**22


def timed(call: Callable[[], object], may_compile: bool = False) -> tuple[object, dict]:
    """The last result, with the seconds of the first call and of the best later one."""
    times: list[float] = []
    result = None

    def again() -> None:
        nonlocal result
        result = None  # lest two fits count towards the peak memory
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)

    again()
    while may_compile and "jax" not in sys.modules and sum(times) < SECONDS_TO_SETTLE:
        again()
    settled = len(times)
    while len(times) - settled < WARM_CALLS and sum(times[settled:]) < SECONDS_FOR_REPEATS:
        again()
    return result, {"first_call": times[0], "seconds": min(times[1:])}


def fit_task(task: Task, X: np.ndarray, y: np.ndarray, **options):
    if task.composite:
        return cqr(X, y, levels=list(task.taus), bandwidth=task.bandwidth, **options)
    tau = list(task.taus) if len(task.taus) > 1 else task.taus[0]
    return rq(X, y, tau=tau, bandwidth=task.bandwidth, **options)


def variant_options(task: Task) -> dict:
    rows, terms = np.arange(task.n), [f"x{j + 1}" for j in range(task.p)]
    if task.variant == "aided":
        coefficients = dict.fromkeys(["Intercept", *terms], 1.0)
        formula = f"y ~ {' + '.join(terms)}"
        return {"aux": jaxqr.ExternalRegression(formula, coefficients, nobs=10 * task.n)}
    return {
        "clustered": {"cluster": rows // 20},
        "stratified": {"strata": rows % 20},
        "weighted": {"weights": np.random.default_rng(1).lognormal(0, 0.5, task.n)},
    }.get(task.variant, {})


def draws_alone(folder: Path) -> dict:
    """The first bootstrap of a fit whose standard errors are known, and its spread beside them."""
    task, X, y = read_data(folder)
    fit = fit_task(task, X, y, **variant_options(task))
    errors = None if task.variant in ("heaps", "floor") else fit.bse.to_numpy()
    start = time.perf_counter()
    draws = fit.bootstrap(task.draws)
    seconds = time.perf_counter() - start
    off = 0 if errors is None else abs(np.median(draws.bse.to_numpy() / errors) - 1)
    return {"seconds": seconds, "off": np.inf if draws.failed else off, "scheme": draws.scheme}


def fitter(folder: Path) -> Callable[[], dict]:
    """The task in `folder` through the public functions, from NumPy arrays to NumPy results."""
    task, X, y = read_data(folder)

    def call() -> dict:
        fit = fit_task(task, X, y)
        if task.composite:
            answer = np.concatenate([fit.intercepts.to_numpy(), fit.params.to_numpy()])
        else:
            answer = fit.params.to_numpy().T.ravel()
        found = {"answer": answer, "coefficients": answer, "bandwidth": float(fit.bandwidth)}
        if task.draws:
            draws = fit.bootstrap(draws=task.draws)
            if draws.failed:
                raise RuntimeError(f"{draws.failed} draws failed")
            found |= {
                "answer": np.asarray(draws.bse),
                "draws": np.asarray(draws.estimates),
                "scheme": draws.scheme,
            }
        return found

    return call


def fit(folder: Path) -> dict:
    task = Task.load(folder)
    found, times = timed(fitter(folder), task.n * task.p < LARGE_CELLS and not task.draws)
    return found | times


def fit_once(folder: Path) -> dict:
    return fitter(folder)()


def study(folder: Path) -> dict:
    """The study that `folder` describes, with the slopes and intervals of its first replicates."""
    options = json.loads((folder / "study.json").read_text())
    results, times = timed(lambda: jaxqr.study.run(**options, progress=False))
    outcomes = results.outcomes
    estimates = np.concatenate([outcomes.estimate, outcomes.low, outcomes.high], axis=2)[:, :10]
    return times | {"table": results.table().to_dict("records"), "estimates": estimates}


def gradient(folder: Path) -> dict:
    """A composite fit by the core, and the gradient of its slopes' sum in X, y and the weights."""
    import jax

    task, X, y = read_data(folder)
    with jax.enable_x64(True):
        point = jax.device_put((X, y, np.ones(task.n)))
        taus = np.array(task.taus)

        def total(X: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
            if task.bandwidth:
                return jaxqr.core.fit_smoothed(X, y, taus, task.bandwidth, weights).slopes.sum()
            return jaxqr.core.fit_exact(X, y, taus, weights).slopes.sum()

        forward, backward = jax.jit(total), jax.jit(jax.grad(total, (0, 1, 2)))
        _, fit_times = timed(lambda: forward(*point).block_until_ready())
        by, times = timed(lambda: jax.block_until_ready(backward(*point)))
    # Adding X @ c to y adds c to the slopes, so every entry of X' ∂/∂y is 1.
    return times | {"fit": fit_times["seconds"], "error": np.abs(X.T @ np.asarray(by[1]) - 1).max()}


def summary(folder: Path) -> dict:
    task, X, y = read_data(folder)

    def call() -> np.ndarray:
        fit = fit_task(task, X, y)
        str(fit.summary())
        return fit.bse.to_numpy()

    errors, times = timed(call)
    return times | {"errors": errors, "fit": timed(lambda: fit_task(task, X, y))[1]["seconds"]}


def device(folder: Path) -> dict:
    import jax

    first = jax.devices()[0]
    return {"platform": first.platform, "kind": first.device_kind, "count": jax.device_count()}


if __name__ == "__main__":
    report = globals()[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps(report, default=lambda array: array.tolist()))
