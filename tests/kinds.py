"""Every kind of fit, and the changes of the data that must leave each as it is.

A new kind is one more line of `KINDS`. Levels and sizes are odd, so that every optimum is unique.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxqr
from jaxqr import KnownMeans, Missing, Propensity, ReplicateWeights, cqr, rq

LEVELS = [0.23, 0.52, 0.81]
PLAIN, WIDER = "y ~ x + z", "y ~ x + z + u + v"
EFFECTS, DUMMIES = "y ~ x + z | firm", "y ~ x + z + C(firm)"
REPLICATES = [f"r{k}" for k in range(7)]
WEIGHTS = ["one", "w", *REPLICATES]
AUX = KnownMeans({"a": 0.1, "b": -0.05})
JACKKNIFE = ReplicateWeights(REPLICATES, "JK1")


class Kind(NamedTuple):
    method: Callable
    formula: str
    options: dict

    def __call__(self, rows):
        return self.method(self.formula, rows, **({"weights": "one"} | self.options))


def _rq(formula=PLAIN, **options):
    return Kind(rq, formula, {"tau": 0.31} | options)


def _cqr(formula=PLAIN, **options):
    return Kind(cqr, formula, {"levels": LEVELS} | options)


def _path(**options):
    return Kind(jaxqr.path, WIDER, {"strengths": 6} | options)


def _chosen(rule, formula=WIDER, **options):
    """As `strength=rule`, on a short path. Random folds are draws, so these have labels."""

    def method(formula, rows, **options):
        return jaxqr.path(formula, rows, strengths=8, **options).select(rule, folds=rows.fold)

    return Kind(method, formula, options if "levels" in options else {"tau": 0.31} | options)


KINDS = {
    "rq": _rq(),
    "rq smoothed": _rq(bandwidth="auto"),
    "rq at several levels": _rq(tau=LEVELS),
    "rq weighted": _rq(weights="w"),
    "rq aided": _rq(aux=AUX),
    "rq with clusters": _rq(cluster="firm"),
    "rq with clusters two ways": _rq(cluster=["firm", "year"]),
    "rq with strata": _rq(weights="w", cluster="firm", strata="region"),
    "rq with replicates": _rq(weights="w", replicate_weights=JACKKNIFE),
    "rq in time": _rq(time="period"),
    "rq reweighted": _rq("y ~ x + z + gappy", reweight=[Missing("y"), Propensity("I(u > 0) ~ x")]),
    "rq censored": _rq(event="seen", weights="w", aux=AUX),
    "rq with effects, aided": _rq(EFFECTS, aux=AUX, strata="region"),
    "rq with effects": _rq(EFFECTS),
    "rq with effects at several levels": _rq(EFFECTS, tau=LEVELS, weights="w"),
    "rq with dummies": _rq(DUMMIES),
    "rq with dummies smoothed": _rq(DUMMIES, bandwidth="auto"),
    "cqr": _cqr(levels=19),
    "cqr exact": _cqr(bandwidth=0),
    "cqr with level weights": _cqr(level_weights=[2, 0, 1]),
    "cqr with optimal level weights": _cqr(levels=9, level_weights="optimal"),
    "cqr weighted and aided": _cqr(weights="w", aux=AUX),
    "cqr with strata": _cqr(weights="w", cluster="firm", strata="region"),
    "cqr with replicates": _cqr(weights="w", replicate_weights=JACKKNIFE),
    "cqr with effects": _cqr(EFFECTS),
    "cqr with dummies": _cqr(DUMMIES, bandwidth=0),
}
PENALISED = {
    **{
        f"{penalty} by {rule}{name}": _chosen(rule, penalty=penalty, **options)
        for penalty in ("lasso", "adaptive", "scad", "mcp")
        for rule in ("cv", "bic")
        for name, options in (("", {}), (", composite", {"levels": LEVELS}))
    },
    "lasso at several levels": _rq(WIDER, tau=LEVELS, penalty="lasso", strength=0.03),
    "lasso aided": _chosen("cv", weights="w", aux=AUX),
    "lasso with strata": _chosen("cv", weights="w", cluster="firm", strata="region"),
    "lasso with free dummies": _chosen("cv", f"{WIDER} + C(firm)", cluster="firm", free="C(firm)"),
    "lasso with optimal level weights": _chosen("bic", levels=9, level_weights="optimal"),
    "path": _path(tau=0.31),
    "path smoothed": _path(levels=LEVELS),
    "path exact and composite": _path(levels=LEVELS, bandwidth=0, weights="w"),
}
EVERY_KIND = KINDS | PENALISED


@cache
def sample(firms=37, years=7):
    rng, n = np.random.default_rng(0), firms * years
    rows = pd.DataFrame(rng.normal(size=(n, 6)), columns=list("xzuvab"))
    firm, year = np.divmod(np.arange(n), years)
    errors = (1 + 0.2 * rows.x.clip(-2, 2)) * rng.standard_t(4, n) + rows.a / 2
    rows["y"] = rows.x + 0.4 * rows.z + rng.normal(size=firms)[firm] + errors
    rows = rows.assign(
        firm=firm, year=year, region=firm % 4, fold=firm % 3, one=1.0, w=rng.uniform(1, 4, n)
    )
    rows = rows.assign(gappy=rows.v.where(rows.b < 1), seen=rows.u < 1, period=np.arange(n))
    return rows.assign(
        **{name: rows.w * (firm % 7 != k) * 7 / 6 for k, name in enumerate(REPLICATES)}
    )


@cache
def original(name):
    return EVERY_KIND[name](sample())


class Change(NamedTuple):
    apply: Callable
    units: dict  # of the columns afterwards, where those are not 1
    origin_of_y: float = 0.0


def shuffled(rows):
    return rows.sample(frac=1, random_state=1)


def _relabelled(rows):
    labels = np.random.default_rng(1).permutation(len(rows))
    return rows.assign(
        **{name: [f"L{each}" for each in labels[rows[name]]] for name in ("firm", "year", "region")}
    )


def _with_weightless_rows(rows):
    """They come first, are wild, and lie in the firms that there are."""
    more = rows.iloc[::9].assign(x=1e6, y=-1e9, a=50.0, **dict.fromkeys(WEIGHTS, 0.0))
    return pd.concat([more.set_axis(-1 - more.index), rows])


def with_units_of_one_row(rows):
    more = rows.iloc[::3].assign(x=lambda d: 30 * d.x, firm=lambda d: 10_000 + d.index)
    return pd.concat([more.set_axis(-1 - more.index), rows])


CHANGES = {
    "order of the rows": Change(shuffled, {}),
    "labels": Change(_relabelled, {}),
    "origin and units of x": Change(
        lambda d: d.assign(x=-1e-7 * (d.x + 2000), z=1e9 * (d.z - 50)), {"x": -1e-7, "z": 1e9}
    ),
    "origin and units of y": Change(lambda d: d.assign(y=1e-9 * d.y + 1e-5), {"y": 1e-9}, 1e-5),
    "scale of the weights": Change(lambda d: d.assign(**(1e6 * d[WEIGHTS])), {}),
    "rows of zero weight": Change(_with_weightless_rows, {}),
}
UNCHANGED = Change(lambda rows: rows, {})


def of_slopes(values, change):
    """The rows of x and z, in the units that they had before the change."""
    factors = [change.units.get(name, 1) / change.units.get("y", 1) for name in "xz"]
    return np.array([np.ravel(values.loc[name]) * k for name, k in zip("xz", factors, strict=True)])
