"""Save fits of every kind in format 1, with their numbers. Run it in a checkout of aef826a.

python make_format1.py FOLDER
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

import make
import numpy as np
from scipy.linalg import hadamard

import jaxqr


def table(rows=120):
    data = make.table(rows)
    step = np.arange(rows)
    return data.assign(stratum=step % 15, psu=step // 15 % 2, year=step % 3, b=np.cos(step**2 / 5))


def doubled(values):
    return 2 * values


def fits():
    data, more = table(), table(600)
    signs = hadamard(16)[data.stratum + 1] * (-1) ** data.psu.to_numpy()[:, None]
    fay = jaxqr.ReplicateWeights(data[["w"]].to_numpy() * (1 + signs / 2), "Fay", rho=0.5)
    logit = jaxqr.ExternalRegression.fit(
        "I(y > 19) ~ a", more, family="logit", includes_sample=False
    )
    lasso = jaxqr.rq("y ~ a + b + town", data, tau=[0.3, 0.6], penalty="lasso")
    return make.fits() | {
        "strata": jaxqr.rq("y ~ a", data, 0.4, weights="w", strata="stratum", cluster="psu"),
        "strata of rows": jaxqr.cqr("y ~ a", data, 3, strata="stratum"),
        "two ways": jaxqr.rq("y ~ a", data, 0.4, cluster=["street", "stratum"]),
        "replicates": jaxqr.rq("y ~ a", data, 0.4, weights="w", replicate_weights=fay),
        "effects": jaxqr.rq("y ~ a + b | stratum", data, tau=[0.3, 0.6]),
        "composite effects": jaxqr.cqr("y ~ a | stratum", data, 3),
        "dummies": jaxqr.rq("y ~ a + C(street)", data, 0.4),
        "level weights": jaxqr.cqr("y ~ a", data, 3, level_weights=[1, 2, 4]),
        "lasso": lasso,
        "refit": lasso.refit(),
        "aided scad": jaxqr.cqr("y ~ a + b", data, 3, penalty="scad", strength="bic", aux=logit),
        "adjusted": jaxqr.rq("y ~ a", data, aux=jaxqr.KnownMeans({"y": 19.0}), adjusted=True),
        "lags": jaxqr.rq("y ~ lag(a) + poly(b, 2)", data, 0.4),
        "own function": jaxqr.rq("y ~ doubled(a)", data, 0.4),
    }


def numbers(name, fit):
    rows = table().iloc[20:26]
    rows = {"arrays": rows[["a", "net pay"]].to_numpy(), "lags": None}.get(name, rows)
    found = {"params": fit.params, "predict": fit.predict(rows), "resid": fit.resid}
    found |= {"weights": fit.weights, "theta": [] if fit.theta is None else fit.theta}
    found |= {"effects": [] if fit.effects is None else fit.effects}
    if fit.se in ("ker", "boot", "replicate"):
        found["bse"] = fit.bse
    return {key: np.asarray(value).tolist() for key, value in found.items()}


if __name__ == "__main__":
    from make_format1 import fits  # so that the files name `doubled` in this module

    folder, made = Path(sys.argv[1]), fits()
    folder.mkdir(exist_ok=True)
    fresh = pickle.dumps(made)
    expected = {name: numbers(name, fit) for name, fit in made.items()}
    for fit in made.values():
        fit.summary()
    path = jaxqr.path("y ~ a + b + town", table(), strengths=6)
    others = {"draws": made["plain"].bootstrap(20), "path": path}
    others["sources"] = [
        jaxqr.ExternalRegression("y ~ a", {"a": 2.01}, se={"a": 0.053}),
        jaxqr.KnownMeans({"y": 19.0}, nobs=900),
        jaxqr.KnownQuantiles("y", {0.5: 19.0}),
        jaxqr.Moments(make.same_mean, start=[2.0]),
    ]
    others["regressor"] = jaxqr.sklearn.QuantileRegressor().fit(np.eye(5)[:, :2], np.arange(5.0))
    expected["others"] = {
        "draws": others["draws"].conf_int().to_numpy().tolist(),
        "path": path.params.to_numpy().tolist(),
        "cv": path.cv().to_numpy().tolist(),
    }
    files = {"fresh": fresh, "used": pickle.dumps(made), "others": pickle.dumps(others)}
    for name, stored in {"saved": made["transforms"], "saved_path": path}.items():
        stored.save(folder / name)
        files[name] = (folder / name).read_bytes()
        (folder / name).unlink()
    for name, content in files.items():
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(content, mtime=0))
    (folder / "numbers.json").write_text(json.dumps(expected))
