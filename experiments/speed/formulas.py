"""What our own reading of formulas gains over Formulaic's, in milliseconds of CPU time."""

import time
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd

import jaxqr
from jaxqr.inputs.formula.coding import contrast_matrix
from jaxqr.inputs.formula.plan import build
from jaxqr.inputs.formula.syntax import parse

FORMULA, LEVELS = "y ~ x * C(g) + z", list("abcd")


def cost(function, *arguments, times=1):
    start = time.process_time()
    for _ in range(times):
        function(*arguments)
    return f"{1000 * (time.process_time() - start) / times:.3g}"


if __name__ == "__main__":
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=list("yxz"))
    rows["g"] = 25 * LEVELS
    jaxqr.rq(FORMULA, rows)
    print("a whole fit of 100 rows:", cost(jaxqr.rq, FORMULA, rows, times=200))
    print("importing Formulaic:", cost(import_module, "formulaic"))
    formulaic = import_module("formulaic")
    treatment = formulaic.transforms.contrasts.TreatmentContrasts()
    long = "y ~ " + " + ".join(f"x{j}" for j in range(4000))
    often, dummies = partial(cost, times=200), partial(contrast_matrix, "g", LEVELS)
    print("ours, and then Formulaic's")
    print("matrices:", often(build, FORMULA, rows), often(formulaic.model_matrix, FORMULA, rows))
    print("contrasts:", often(dummies, None, True), often(dummies, treatment, True))
    print("reading 4,000 terms:", cost(parse, long), cost(formulaic.Formula, long))
