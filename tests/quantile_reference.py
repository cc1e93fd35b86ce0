"""R's sample quantiles, as written by reference/quantile.R."""

import json
from pathlib import Path

import numpy as np


def _numbers(text):
    return np.array(text.split(), dtype=float)


_stored = json.loads((Path(__file__).parent / "reference" / "quantile.json").read_text())
PROBS = _numbers(_stored["probs"])
# name -> (sample, its quantiles by type and probability)
CASES = {
    name: (_numbers(case["x"]), np.stack([_numbers(row) for row in case["types"]]))
    for name, case in _stored["cases"].items()
}
