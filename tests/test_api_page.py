"""docs/api.md names every public function, with its arguments as they are."""

import inspect
import re
from pathlib import Path

import pytest

import jaxqr
from jaxqr.results.fit import Fit
from jaxqr.results.penalised.path import Path as PenalisedPath
from jaxqr.results.quantities import Quantities
from jaxqr.results.resampling import Bootstrap

PAGE = " ".join((Path(__file__).parents[1] / "docs/api.md").read_text("utf-8").split())
PARTS = {"uncertainty", "coefficients", "term_columns"}
RESULTS = Fit, PenalisedPath, Quantities, Bootstrap
PUBLIC = [
    *((module, name) for module in (jaxqr, jaxqr.core, jaxqr.study) for name in module.__all__),
    *((own, name) for own in RESULTS for name in dir(own) if name[0] != "_" and name not in PARTS),
    (jaxqr.sklearn, "QuantileRegressor"),
    (jaxqr.sklearn, "CompositeQuantileRegressor"),
]


@pytest.mark.parametrize(
    ("owner", "name"), PUBLIC, ids=lambda part: getattr(part, "__name__", part)
)
def test_the_page_is_current(owner, name):
    assert re.search(rf"[`.]{name}[`(]", PAGE)
    calls = re.findall(rf"(?:`|jaxqr\.){name}\(([^)]+)\)", PAGE)
    if calls and callable(getattr(owner, name)):
        arguments = [a for a in inspect.signature(getattr(owner, name)).parameters if a != "self"]
        calls += [""] * (f"`{name}()`" in PAGE)
        assert arguments in [re.findall(r"(?:^|, )\**(\w+)", call) for call in calls]
