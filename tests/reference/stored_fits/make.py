"""Pickle fits of every kind, with the numbers that they give. Run it in a release's checkout.

python make.py FOLDER
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxqr


def table(rows=120):
    step = np.arange(rows)
    data = pd.DataFrame(
        {
            "a": 2 + 2 * np.sin(step**2),
            "net pay": 50 + 10 * np.cos(step**3 / 7),
            "town": np.array(["north", "south", "west"])[step % 3],
            "w": 1 + step % 4 / 3,
            "street": step // 3,
        },
        index=pd.Index(step * 2, name="id"),
    )
    data["y"] = 20 + 2 * data.a - data["net pay"] / 10 + np.tan(np.sin(step**3 / 3))
    data.loc[10, "a"] = np.nan
    return data


def same_mean(columns, theta):
    return jnp.stack([columns["a"] - theta[0], columns["y"] - 17 - theta[0]], axis=1)


def fits():
    data, more = table(), table(600)
    X = data[["a", "net pay"]]
    ours = jaxqr.ExternalRegression.fit("y ~ a", more, includes_sample=True)
    theirs = jaxqr.ExternalRegression("y ~ a", [15.0, 2.0], nobs=300)
    known = [
        jaxqr.KnownMeans({"a": 2.0, "town": {"north": 0.3, "south": 0.3, "west": 0.4}}),
        jaxqr.KnownMeans({"y": {"north": 19.0}}, by="town", nobs=900),
        jaxqr.KnownQuantiles("y", {0.5: 19.0}),
    ]
    return {
        "plain": jaxqr.rq("y ~ a", data),
        "transforms": jaxqr.rq(
            "np.log(y) ~ bs(a, df=4) + center(`net pay`) * C(town)", data, tau=[0.25, 0.7]
        ),
        "arrays": jaxqr.rq(X.to_numpy(), data.y.to_numpy(), bandwidth="auto", se="ker"),
        "frame": jaxqr.cqr(X, data.y, levels=5, weights=data.w, cluster=data.street),
        "boot": jaxqr.rq("y ~ a + town", data, tau=0.4, se="boot", draws=30),
        "included": jaxqr.cqr("y ~ a", data, aux=ours),
        "published": jaxqr.rq("y ~ a", data, aux=theirs),
        "known": jaxqr.cqr("y ~ a", data, aux=known, bandwidth=0, levels=3),
        "moments": jaxqr.rq("y ~ a", data, aux=jaxqr.Moments(same_mean, start=[2.0])),
    }


def new_rows(name):
    rows = table().iloc[20:26]
    return rows[["a", "net pay"]].to_numpy() if name == "arrays" else rows


def numbers(name, fit):
    found = {"params": fit.params, "predict": fit.predict(new_rows(name)), "resid": fit.resid}
    found |= {"weights": fit.weights, "theta": [] if fit.theta is None else fit.theta}
    if fit.se != "sandwich":
        found["bse"] = fit.bse
    return {key: np.asarray(value).tolist() for key, value in found.items()}


if __name__ == "__main__":
    from make import fits  # so that the pickles name `same_mean` in this module

    folder, made = Path(sys.argv[1]), fits()
    folder.mkdir(exist_ok=True)
    fresh = pickle.dumps(made)
    expected = {name: numbers(name, fit) for name, fit in made.items()}
    for fit in made.values():
        fit.summary()  # a fit then also holds its inference
    others = {"draws": made["plain"].bootstrap(20), "summary": made["plain"].summary()}
    others["source"] = jaxqr.ExternalRegression.fit("y ~ center(a)", table(600))
    others["regressor"] = jaxqr.sklearn.QuantileRegressor().fit(np.eye(5)[:, :2], np.arange(5.0))
    pickles = {"fresh": fresh, "used": pickle.dumps(made), "others": pickle.dumps(others)}
    for name, content in pickles.items():
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(content, mtime=0))
    (folder / "numbers.json").write_text(json.dumps(expected))
