"""Any formula from a grammar of terms gives the fit on plain columns that were made beforehand."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import jaxqr

ROWS = 160
NAMES = [
    *("yield", "class", "lambda", "C", "I", "np", "log", "center", "Q", "_0", "x"),
    *("net pay", "net_pay", "net-pay", "margin (%)", "margin ($)", "a.b", "a:b", "2020", "1"),
    *("收入", "µg", "m²", "it's", 'say "x"', "a ~ b", "a|b", "back\\slash", "x^2", "{x}", "(", "."),
]
FRAMES = [lambda data: data, pl.from_pandas, pa.Table.from_pandas]


def known(values, *inputs):
    return values.astype(float).where(pd.concat(inputs, axis=1).notna().all(axis=1))


def spline(x, kept):
    knots = np.repeat(np.quantile(x[kept], [0, 0.5, 1]), [4, 1, 4])
    return pd.DataFrame(BSpline(knots, np.eye(5), 3)(x)[:, 1:], x.index)


def dummies(labels, kept):
    levels = sorted(labels[kept].unique())
    return pd.DataFrame({level: known(labels == level, labels) for level in levels[1:]})


# Each takes the numbers x and z, the labels g, and the rows that the fit keeps.
OWN_ROW = {
    "{x}": lambda x, z, g, kept: x,
    "np.log({x})": lambda x, z, g, kept: np.log(x),
    "I({x}^2 / {z})": lambda x, z, g, kept: x * x / z,
    "exp10({x} / 9)": lambda x, z, g, kept: 10 ** (x / 9),
    "{x}:{z}": lambda x, z, g, kept: x * z,
    "I({x} > 4)": lambda x, z, g, kept: known(x > 4, x),
    "{x}.clip(3, 6)": lambda x, z, g, kept: x.clip(3, 6),
    "{x}.fillna(0)": lambda x, z, g, kept: x.fillna(0),
    "center({x})": lambda x, z, g, kept: x - x[kept].mean(),
    "scale({x})": lambda x, z, g, kept: (x - x[kept].mean()) / x[kept].std(),
    "I(center({x}) * center({z}) * center({x}))": lambda x, z, g, kept: (
        (x - x[kept].mean()) ** 2 * (z - z[kept].mean())
    ),
    "bs({x}, df=4)": lambda x, z, g, kept: spline(x, kept),
    "poly({x}, 2, raw=True)": lambda x, z, g, kept: pd.concat([x, x**2], axis=1),
    "C({x} > {z})": lambda x, z, g, kept: known(x > z, x, z),
    "{g}": lambda x, z, g, kept: dummies(g, kept),
    "C({g}, Treatment('a'))": lambda x, z, g, kept: dummies(g, kept),
    "I({g} == 'b'):{x}": lambda x, z, g, kept: known(g == "b", g) * x,
}
OTHER_ROWS = {
    "lag({x})": lambda x, z, g, kept: x.shift(),
    "np.log({x}).diff(2)": lambda x, z, g, kept: np.log(x).diff(2),
    "np.cumsum({x})": lambda x, z, g, kept: x.cumsum(),
    "I({x} - {x}.mean())": lambda x, z, g, kept: x - x.mean(),
    "I({x} / {z}.max())": lambda x, z, g, kept: x / z.max(),
    "{x}.rank()": lambda x, z, g, kept: x.rank(),
    "{x}.rolling(3).mean()": lambda x, z, g, kept: x.rolling(3).mean(),
    "{x}.groupby({g}).shift()": lambda x, z, g, kept: x.groupby(g).shift(),
    "C({x} > {x}.median())": lambda x, z, g, kept: known(x > x.median(), x),
    "C(pd.qcut({x}, 3, labels=False))": lambda x, z, g, kept: dummies(
        pd.qcut(x, 3, labels=False), kept
    ),
}
TERMS = OWN_ROW | OTHER_ROWS


@st.composite
def cases(draw):
    terms = draw(st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=3))
    count = 1 + 3 * len(terms)
    names = draw(st.lists(st.sampled_from(NAMES), min_size=count, max_size=count, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = [
        rng.choice(list("abc"), ROWS) if place % 3 == 0 < place else rng.uniform(1, 8, ROWS)
        for place in range(count)
    ]
    data = pd.DataFrame(dict(zip(names, values, strict=True)), rng.integers(0, 50, ROWS))
    data = data.mask(rng.random(data.shape) < draw(st.sampled_from([0, 0.04])))
    if draw(st.booleans()):
        data = data.astype(dict.fromkeys(names[3::3], "category"))
    return terms, data


@settings(max_examples=150)
@given(cases(), st.sampled_from(FRAMES), st.booleans())
def test_a_formula_is_its_columns_made_beforehand(case, convert, bare):
    terms, data = case
    y, *columns = (column.reset_index(drop=True) for _, column in data.items())
    names = [name if bare and name.isidentifier() else f"`{name}`" for name in data]
    written = [
        term.format(**dict(zip("xzg", names[1 + 3 * j :], strict=False)))
        for j, term in enumerate(terms)
    ]

    def made(kept):
        parts = [TERMS[term](*columns[3 * j : 3 * j + 3], kept) for j, term in enumerate(terms)]
        # Interactions come last.
        parts = [
            part for _, part in sorted(zip(terms, parts, strict=True), key=lambda p: ":" in p[0])
        ]
        return pd.concat([y, *parts], axis=1).to_numpy(float)

    complete = pd.concat([y, *columns], axis=1).notna().all(axis=1)
    kept = ~np.isnan(made(complete)).any(axis=1)
    plain = made(kept)[kept]
    fit = jaxqr.rq(f"{names[0]} ~ {' + '.join(written)}", convert(data), 0.37)
    assert_allclose(np.column_stack([fit.sample.y, fit.sample.X]), plain, atol=1e-10)
    assert_allclose(fit.params, jaxqr.rq(plain[:, 1:], plain[:, 0], 0.37).params, atol=1e-7)

    some = convert(data[kept].iloc[[40, 3, 17]])
    if set(terms) & set(OTHER_ROWS):
        with pytest.raises(jaxqr.JaxqrError, match="depends on other rows") as refusal:
            fit.predict(some)
        assert any(
            re.match(f"the term {re.escape(repr(term))}", str(refusal.value))
            for term in fit.sample.design.groups
        )
    else:
        assert_allclose(fit.predict(some), fit.fittedvalues.iloc[[40, 3, 17]], atol=1e-9)
