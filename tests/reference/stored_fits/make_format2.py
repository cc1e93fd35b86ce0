"""Save fits of every kind in format 2, with what they print. Run it in a release's checkout.

python make_format2.py FOLDER

The tests also take their fits and sources from here, so each new kind belongs in these lists.
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

import make
import make_format1
import numpy as np
import pandas as pd

import jaxqr


def fits():
    data, cutoff, towns = make_format1.table(), 2, ["west", "north", "south"]  # noqa: F841
    outside = jaxqr.ExternalRegression("y ~ a", {"a": 2.01}, se={"a": 0.2})
    twice = [jaxqr.KnownMeans({"a": 2.0}), jaxqr.KnownMeans({"a": 2.0, "y": 19.0})]
    sampled = {"weights": "w", "strata": "stratum", "cluster": "psu"}
    gappy = data.assign(b=data.b.where(np.arange(len(data)) % 7 > 0))
    steps = [jaxqr.Missing("y"), jaxqr.Propensity("psu ~ a")]
    return make_format1.fits() | {
        "subset": jaxqr.rq("y ~ a", data, 0.4, **sampled, subset=data.street % 10 > 4),
        "aided clusters": jaxqr.rq("y ~ a", data, 0.4, aux=outside, cluster="street"),
        "repeated moments": jaxqr.rq("y ~ a", data, 0.4, aux=twice),
        "boot of clusters": jaxqr.cqr("y ~ a", data, 3, cluster="street", se="boot", draws=20),
        "variables": jaxqr.rq("y ~ I(a > cutoff) + C(town, contr.sum, levels=towns)", data, 0.4),
        "empty cell": jaxqr.rq("y ~ town * I(year + psu > 1) + ns(a, 3)", data, 0.4),
        "time": jaxqr.rq("y ~ a", data, 0.4, time=np.arange(len(data))),
        "censored": jaxqr.rq("y ~ a", data, [0.6, 0.7], event=data.b < 0.8, censoring="left"),
        "reweighted": jaxqr.rq("y ~ a + b", gappy, 0.4, reweight=steps),
        "no errors": jaxqr.rq("I(y > 19) ~ a", data, 0.2),
    }


def sources():
    more, towns = make_format1.table(600), {"north": 19.0, "west": 19.2}
    cov = pd.DataFrame([[0.1, 0.01], [0.01, 0.2]], ["a", "y"], ["a", "y"])
    rows = {"north": 300, "south": 200, "west": 400}
    return [
        jaxqr.KnownMeans({"y": 19.0, "a": 2.0}, cov=cov, survey="census"),
        jaxqr.KnownMeans({"y": towns}, by="town", nobs=rows),
        jaxqr.KnownMeans({"y": 19.0}, se={"y": 0.1}),
        jaxqr.KnownMeans({("town", "psu"): {("north", 0): 170}}, population=1000),
        jaxqr.KnownMeans({"town": {"north": 30}}, percent=True, nobs=900, includes_sample=True),
        jaxqr.KnownQuantiles("y", {0.5: 19.0}, se={0.5: 0.2}),
        jaxqr.KnownQuantiles("y", {"north": {0.5: 19.0}}, by="town"),
        jaxqr.ExternalRegression("y ~ a", [15.0, 2.0], nobs=np.inf),
        jaxqr.ExternalRegression("y ~ a", [15.0, 2.0], se=[0.5, 0.2], family="quantile", tau=0.45),
        jaxqr.ExternalRegression(
            "I(y > 19) ~ a", {"a": 20.0}, ci={"a": (5, 80)}, family="logit", exponentiated=True
        ),
        jaxqr.ExternalRegression.fit("y ~ center(a) + town", more),
        jaxqr.Moments(make.same_mean, start=pd.Series({"mean": 2.0})),
        jaxqr.Moments(make.same_mean, [2.0], nobs=500, columns=["a", "y"]),
    ]


def numbers(name, fit):
    found = make_format1.numbers(name, fit)
    table = fit.tidy().drop(columns=["term", "tau", "note"], errors="ignore")
    return found | {"tidy": table.to_numpy().tolist()}


if __name__ == "__main__":
    folder, made = Path(sys.argv[1]), fits()
    folder.mkdir(exist_ok=True)
    (folder / "fresh.pickle.gz").write_bytes(gzip.compress(pickle.dumps(made), mtime=0))
    expected = {name: numbers(name, fit) for name, fit in made.items()}
    for name, fit in made.items():
        fit.summary()  # a fit then also holds its inference
        fit.save(folder / f"{name}.zip")
    path = jaxqr.path("y ~ a + b + town", make_format1.table(), strengths=6)
    others = {"draws": made["plain"].bootstrap(20), "sources": sources()}
    expected["others"] = {"draws": others["draws"].conf_int(), "path": path.params, "cv": path.cv()}
    path.save(folder / "path.zip")
    (folder / "others.pickle.gz").write_bytes(gzip.compress(pickle.dumps(others), mtime=0))
    (folder / "numbers.json").write_text(
        json.dumps(expected, default=lambda x: np.array(x).tolist())
    )
