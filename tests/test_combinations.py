"""Each cell of the manual's table of what combines with what."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from kinds import AUX, JACKKNIFE, sample

import jaxqr
from jaxqr import JaxqrError, Missing, Propensity

PAGE = (Path(__file__).parents[1] / "docs/combinations.md").read_text("utf-8")
FEATURES = {
    "`cqr`": {"levels": 3},
    "effects": {"formula": "y ~ x + z | firm"},
    "`penalty`": {"penalty": "lasso", "strength": 0.02},
    "`event`": {"event": "seen"},
    "`bandwidth`": {"bandwidth": 0.3},
    "`level_weights`": {"levels": 3, "level_weights": [1, 2, 3]},
    "`weights`": {"weights": "w"},
    "`aux`": {"aux": AUX},
    "`reweight`": {"reweight": [Missing("v"), Propensity("treated ~ b")]},
    "`cluster`": {"cluster": "firm"},
    "`strata`": {"strata": "region"},
    "`replicate_weights`": {"weights": "w", "replicate_weights": JACKKNIFE},
    "`time`": {"time": "period"},
    "`subset`": {"subset": "early"},
    '`se="boot"`': {"se": "boot", "draws": 20},
}
METHODS = {"`influence()`": "influence", "`sensitivity()`": "sensitivity"}


def cells():
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", PAGE)
    )
    return [
        (row[0], column, cell)
        for row in rows
        for column, cell in zip(header[1:], row[1:], strict=True)
        if cell
    ]


@cache
def rows():
    data = sample().eval("period = firm * 7 + year").eval("early = firm < 30")
    return (
        data.eval("seen = u < 1")
        .eval("treated = u + b > 0")
        .assign(a=lambda d: d.a.mask(d.index % 11 == 0))
    )


def run(names):
    options = {"formula": "y ~ x + z", "data": rows()}
    for name in names:
        options |= FEATURES.get(name, {"aux": AUX})
    fit = (jaxqr.cqr if "levels" in options else jaxqr.rq)(**options)
    if "penalty" not in options:
        assert (fit.bse[["x", "z"]] > 0).all()
    if '`se="boot"`' in names:
        assert np.isfinite(fit.conf_int()).all(axis=None)
    for name in METHODS.keys() & names:
        assert np.isfinite(getattr(fit, METHODS[name])()).all(axis=None)
    assert abs(fit.params["x"] - 1) < 0.5
    assert "x" in fit.summary()


@pytest.mark.parametrize(("row", "column", "cell"), cells())
def test_a_cell(row, column, cell):
    if cell == "yes":
        run([row, column])
    else:
        assert re.search(rf"(?m)^{re.fullmatch(r'no [(](.)[)]', cell)[1]}\. ", PAGE)
        with pytest.raises(JaxqrError):
            run([row, column])


def test_the_table_has_every_feature():
    assert {name for row, column, _ in cells() for name in (row, column)} == {*FEATURES, *METHODS}
