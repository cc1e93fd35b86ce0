"""jaxqr's sides, each in a new process: `python -m race.ours <side> <folder>` prints JSON."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import jaxqr
from race.tasks import read_data

WARM_CALLS, SECONDS_FOR_REPEATS = 5, 2.0


def timed(call: Callable[[], object]) -> tuple[object, dict]:
    """The last result, with the seconds of the first call and of the best later one."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= WARM_CALLS and sum(times[1:]) < SECONDS_FOR_REPEATS):
        result = None  # lest two fits count towards the peak memory
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return result, {"first_call": times[0], "seconds": min(times[1:])}


def fitter(folder: Path) -> Callable[[], dict]:
    """The task in `folder` through the public functions, from NumPy arrays to NumPy results."""
    task, X, y = read_data(folder)
    rq, cqr = jaxqr.rq, jaxqr.cqr

    def call() -> dict:
        if task.composite:
            fit = cqr(X, y, levels=list(task.taus), bandwidth=task.bandwidth)
            answer = np.concatenate([fit.intercepts.to_numpy(), fit.params.to_numpy()])
        else:
            tau = list(task.taus) if len(task.taus) > 1 else task.taus[0]
            fit = rq(X, y, tau=tau, bandwidth=task.bandwidth)
            answer = fit.params.to_numpy().T.ravel()
        found = {"answer": answer, "coefficients": answer, "bandwidth": float(fit.bandwidth)}
        if task.draws:
            draws = fit.bootstrap(draws=task.draws)
            if draws.failed:
                raise RuntimeError(f"{draws.failed} draws failed")
            found |= {"answer": np.asarray(draws.bse), "draws": np.asarray(draws.estimates)}
        return found

    return call


def fit(folder: Path) -> dict:
    found, times = timed(fitter(folder))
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


def compilations(folder: Path) -> dict:
    """How often each program is compiled over 100 fits with 100 sizes, exact and smoothed."""
    counts: Counter[str] = Counter()

    def count(event: str, _seconds: float, fun_name: str = "", **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            counts[fun_name] += 1

    jax.monitoring.register_event_duration_secs_listener(count)
    rng, report = np.random.default_rng(0), {}
    for name, function in {"rq": jaxqr.rq, "cqr": jaxqr.cqr}.items():
        counts.clear()
        start, slopes = time.perf_counter(), []
        for n in np.linspace(200, 400, 100).astype(int):
            X = rng.standard_normal((n, 3))
            slopes.append(function(X, X.sum(axis=1) + rng.standard_t(3, n)).params.to_numpy()[-3:])
        seconds = time.perf_counter() - start
        report[name] = {"counts": dict(counts), "seconds": seconds, "slope": np.mean(slopes)}
    return report


def device(folder: Path) -> dict:
    first = jax.devices()[0]
    return {"platform": first.platform, "kind": first.device_kind, "count": jax.device_count()}


if __name__ == "__main__":
    report = globals()[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps(report, default=lambda array: array.tolist()))
