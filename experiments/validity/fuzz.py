"""Seeded random problems, awkward ones included, through `rq` and `cqr`.

Each must end in a verified optimum or a JaxqrError. Exact fits are checked against HiGHS, and
smoothed ones by their gradient. Any other outcome is printed with its seed, and the exit code is 1.

    python experiments/validity/fuzz.py [--problems 2000] [--first 0]
"""

import argparse
import faulthandler
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
from scipy import sparse
from scipy.optimize import brentq, linprog
from scipy.special import expit

import jaxqr

EPS = np.finfo(float).eps
# Each combination of these compiles once, which is why they are few.
SLOPES = (0, 1, 4)
MODELS = (("rq", 1), ("rq", 3), ("cqr", 5))
ROWS = ((1, 12), (13, 60), (13, 60), (200, 250))
SECONDS_BEFORE_A_HANG = 600


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def draw_column(rng, n):
    return pick(
        rng,
        rng.normal(size=n),
        rng.normal(size=n),
        rng.lognormal(0, 2, n),
        rng.standard_cauchy(n),
        rng.integers(0, 4, n).astype(float),
        (rng.random(n) < pick(rng, 0.5, 0.1)).astype(float),
        np.arange(n, dtype=float),
    )


def draw_regression(rng, n, p):
    X = np.column_stack([np.empty((n, 0)), *(draw_column(rng, n) for _ in range(p))])
    if p > 1 and rng.random() < 0.2:
        nearly_equal = X[:, 0] + pick(rng, 1e-2, 1e-4) * rng.normal(size=n)
        powers = np.arange(1.0, n + 1)[:, None] ** np.arange(1, p + 1)
        X = pick(rng, np.column_stack([X[:, :-1], nearly_equal]), powers)
    signal = X @ (rng.integers(-2, 3, p) / 2 ** np.ceil(np.log2(1 + np.abs(X).mean(axis=0))))
    noise = pick(rng, rng.normal(size=n), rng.standard_t(1, n), rng.lognormal(0, 1.5, n))
    y = pick(
        rng,
        signal + noise,
        signal + noise,
        signal + noise * (0.1 + np.abs(signal)),
        np.round(signal + noise),
        rng.poisson(pick(rng, 0.3, 3), n).astype(float),
        signal + noise * (rng.random(n) < 0.3),
        pick(rng, signal, np.full(n, 3.0), (noise > 0.5).astype(float)),
    )
    if rng.random() < 0.1:
        repeated = rng.integers(0, n, n)
        X, y = X[repeated], y[repeated]
    if rng.random() < 0.1:
        y[rng.integers(n)] = pick(rng, 1e12, -1e12)
    if rng.random() < 0.3:
        X = (X + rng.choice([0, 0, 1e3, 1e6], p)) * 10.0 ** rng.integers(-9, 10, p)
    return X, y * pick(rng, 1, 1, 1, 1e-9, 1e9) + pick(rng, 0, 0, 0, 0, 0, 1e9)


def spoil(rng, X, y, weights):
    """Now and then, input that must be dropped or refused."""
    target = pick(rng, y, *X.T, *([] if weights is None else [weights]))
    if rng.random() < 0.12:
        target[rng.integers(len(y))] = pick(rng, np.nan, np.nan, np.nan, np.inf, -1)
    if X.shape[1] > 1 and rng.random() < 0.04:
        X[:, -1] = pick(rng, X[:, 0], 2 * X[:, 0] - X[:, 1], 7.0)


def draw_problem(seed):
    rng = np.random.default_rng(seed)
    (model, count), p = pick(rng, *MODELS), pick(rng, *SLOPES, *SLOPES[1:])
    n = int(rng.integers(*pick(rng, *ROWS), endpoint=True))
    X, y = draw_regression(rng, n, p)
    weights = pick(
        rng,
        None,
        None,
        rng.lognormal(0, pick(rng, 0.5, 3), n) * pick(rng, 1, 1e6, 1e-6),
        rng.poisson(1, n).astype(float),
        np.where(rng.random(n) < 0.2, 1e-12, 1.0),
    )
    spoil(rng, X, y, weights)
    taus = rng.choice([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, rng.random()], count, False)
    options = {"weights": weights, "bandwidth": pick(rng, 0, "auto")}
    if model == "rq":
        options |= {"tau": taus, "se": pick(rng, "nid", "ker", "iid")}
    else:
        options |= {"levels": pick(rng, count, taus)}
    if p == 1 and n >= 200 and count != 3 and rng.random() < 0.4:
        target = np.nanquantile(X[np.isfinite(X)], pick(rng, 0.3, 0.5, 0.7, 1.0))
        options |= {"aux": jaxqr.KnownMeans({"x1": target}), "se": None}
    return model, X, y, options


def check_loss(u, taus, weights):
    return np.sum(weights[:, None] * u * (taus - (u < 0)))


def assert_exact_optimum(Z, u, taus, weights, noise):
    """HiGHS must find no move from the fit that lowers the loss. `u` is rows by levels.

    Optimality depends on the residuals' signs alone, so they are clipped: an outlier would
    otherwise hide any gap.
    """
    sizes = np.abs(u)[np.abs(u) > noise]
    if not sizes.size:
        return
    scale, (n, levels) = np.median(sizes), u.shape
    u = np.clip(u / scale, -10, 10)
    design = sparse.hstack(
        [sparse.kron(sparse.eye(levels), np.ones((n, 1))), np.tile(Z, (levels, 1))]
    )
    w, tau = np.tile(weights * n, levels), np.repeat(taus, n)
    bounds, zero = np.column_stack([w * (tau - 1), w * tau]), np.zeros(design.shape[1])
    dual = linprog(-u.T.ravel(), A_eq=design.T, b_eq=zero, bounds=bounds)
    assert dual.success, dual.message
    moved = u + (design @ dual.eqlin.marginals).reshape(levels, n).T
    ours, best = check_loss(u, taus, weights), check_loss(moved, taus, weights)
    assert best <= -dual.fun / n + 1e-6, "HiGHS's own answer is no optimum"
    assert ours <= best * (1 + 1e-9) + levels * noise / scale + 1e-12, (ours, best)


def assert_stationary(Z, u, taus, weights, noise, bandwidth, composite):
    if composite:  # its reported intercepts are exact quantiles, so find the smoothed ones
        assert_exact_optimum(Z[:, :0], u, taus, weights, noise)
        u = np.column_stack(
            [_centred(u[:, k] / bandwidth, tau, weights) * bandwidth for k, tau in enumerate(taus)]
        )
    scores = weights[:, None] * (taus - expit(-u / bandwidth))
    gradient = np.append(scores.sum(axis=0), Z.T @ scores.mean(axis=1))
    assert np.abs(gradient).max() <= 1e-5 + noise / bandwidth, gradient


def _centred(u, tau, weights):
    def score(shift):
        return weights @ expit(shift - u) - tau

    return u - brentq(score, u.min() - 40, u.max() + 40, xtol=1e-12, maxiter=2000)


def verify(fit, model, X, y, options):
    given = np.ones(len(y)) if options["weights"] is None else options["weights"]
    kept = fit.weights.index.to_numpy()
    usable = np.isfinite(X).all(axis=1) & np.isfinite(y) & (given > 0)
    assert usable[kept].all()
    assert np.delete(np.where(usable, given, 0), kept).sum() <= 1e-5 * given[kept].sum()
    X, y, weights = X[kept], y[kept], fit.weights.to_numpy()
    if "aux" in options:
        assert abs(weights @ (X[:, 0] - fit.theta.iloc[0])) <= 1e-8 * np.ptp(X[:, 0])
    else:
        np.testing.assert_allclose(weights, given[kept] / given[kept].sum(), rtol=1e-9)

    intercepts = fit.intercepts.to_numpy()
    slopes = fit.params.to_numpy()[:, None] if model == "cqr" else fit.params.to_numpy()[1:]
    assert np.isfinite([*intercepts, *slopes.ravel()]).all()
    u = y[:, None] - intercepts - X @ slopes
    noise = 16 * EPS * (np.abs(intercepts) + weights @ np.abs(X) @ np.abs(slopes))
    steps = np.diff(np.unique(y))
    noise += 1e-12 * (steps.min() if steps.size else 1)  # where the true coefficients are all 0
    root = np.sqrt(weights)[:, None]
    Z = np.linalg.qr(root * (X - weights @ X))[0] / root
    for k in [slice(None)] if model == "cqr" else [[k] for k in range(len(fit.taus))]:
        level = Z, u[:, k], fit.taus[k], weights, noise[k].max()
        if fit.bandwidth == 0:
            assert_exact_optimum(*level)
        else:
            assert_stationary(*level, fit.bandwidth, model == "cqr")

    tidy = fit.tidy()
    numbers = tidy[["std_error", "conf_low", "conf_high", "p_value"]]
    honest = np.isfinite(numbers).all(axis=1) & (tidy["std_error"] > 0)
    assert (honest | (tidy.get("note", "") != "")).all(), "a standard error with no reason"
    notes = " ".join(str(fit.summary()).split())
    assert honest.all() or "No standard errors" in notes or "sits on a tied value" in notes
    return "verified optimum" + ("" if honest.all() else ", with a reason for missing errors")


def outcome(seed):
    model, X, y, options = draw_problem(seed)
    with warnings.catch_warnings(action="error"):
        try:
            fit = getattr(jaxqr, model)(X, y, **options)
        except jaxqr.JaxqrError as error:
            return "refused by the solver" if "the fit failed" in str(error) else "input refused"
        return verify(fit, model, X, y, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
    arguments = parser.parse_args()
    tally = Counter()
    for seed in range(arguments.first, arguments.first + arguments.problems):
        faulthandler.dump_traceback_later(SECONDS_BEFORE_A_HANG, exit=True)
        try:
            result = outcome(seed)
        except Exception:
            result = "WRONG"
            print(f"seed {seed}: {traceback.format_exc(limit=-1)}", file=sys.stderr)
        if result == "refused by the solver":
            print(f"seed {seed}: {result}", file=sys.stderr)
        tally[result] += 1
    faulthandler.cancel_dump_traceback_later()
    for result, count in tally.most_common():
        print(f"{count:6}  {result}")
    print(f"{tally['WRONG']:6}  wrong answers or other exceptions in all")
    return int(tally["WRONG"] > 0)


if __name__ == "__main__":
    sys.exit(main())
