"""Pickle formulas' designs with their matrices. Run it in a checkout of release 0.1.0.

python make.py FILE
"""

import gzip
import math
import pickle
import sys

import numpy as np
import pandas as pd
from jaxqr.models.formula import FormulaPlan

FORMULAS = [
    "y ~ 1",
    "np.log(y) ~ bs(a, df=4) + center(`net pay`) * C(town)",
    "center(y) ~ 0 + town:C(street) + 2:a + exp10(a / 4)",
    "y ~ C(town, Treatment('south')):a + C(street, contr.helmert) + I(town == 'west')",
    "y ~ scale(center(a) * poly(`net pay`, 2)[:, 1]) + cr(a, df=3, constraints='center')",
    "y ~ bs(a, df=4, include_intercept=True) + Q('net pay') + I(math.pi * abs(a - cutoff))",
    "y ~ C(day.dt.day_of_week) + town / a",
    "y ~ day + hashed(town, 2, spans_intercept=True)",
]

step = np.arange(60)
data = pd.DataFrame(
    {
        "y": 20 + np.sin(step**3),
        "a": 2 + 2 * np.sin(step**2),
        "net pay": 50 + 10 * np.cos(step**3 / 7),
        "town": np.array(["north", "south", "west"])[step % 3],
        "street": step % 4,
        "day": pd.date_range("2020-01-01", periods=60),
    }
).astype({"town": object})
stored = []
for formula in FORMULAS:
    X, y, design = FormulaPlan(formula, list(data), {"math": math, "cutoff": 2}).build(data)
    stored.append((design, X, y))
with open(sys.argv[1], "wb") as file:
    file.write(gzip.compress(pickle.dumps((data, stored)), mtime=0))
