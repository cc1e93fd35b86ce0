"""Pickle fits whose rows and levels have labels of every usual type, for each release of pandas.

python make_labels.py FILE

The samples are from a checkout of aef826a, with pandas 2.2 alone and with pandas 3.1 and pyarrow.
"""

import datetime
import gzip
import pickle
import sys
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

import jaxqr

ROWS = 12


def labels():
    step = np.arange(ROWS)
    words = [f"é{k}\n$" for k in step]
    hours = pd.date_range("2021-10-30 20:00", periods=ROWS, freq="h", tz="Europe/Paris")
    mixed = [1, "1", 2.5, (1, "a"), None, np.nan, pd.NA, pd.NaT, b"\xff", np.int8(3), 2**70, np.inf]
    scalars = [hours[7], hours[1] - hours[0], pd.Period("2020Q2"), pd.Interval(0.5, 2, "left")]
    scalars += [Decimal("1.10"), uuid.UUID(int=5), datetime.time(9, 30), datetime.timedelta(-1, 5)]
    scalars += [np.str_("a"), np.datetime64("2020-03"), frozenset([1]), np.float32(0.1)]
    paris = ZoneInfo("Europe/Paris")
    return {
        "range": pd.RangeIndex(50, 50 - 2 * ROWS, -2, name=("a", 1)),
        "unsigned": pd.Index(step.astype(np.uint64) + np.uint64(2**63)),
        "floats": pd.Index(step / 3, dtype="float32", name=0),
        "booleans": pd.Index(step % 2 == 0),
        "text": pd.Index(words, name="who"),
        "text with gaps": pd.Index([*words[1:], np.nan]),
        "nullable text": pd.Index([*words[1:], None], dtype="string"),
        "nullable integers": pd.Index([*step[1:], None], dtype="Int16"),
        "days": pd.date_range("2020-01-01", periods=ROWS, freq="B", unit="s"),
        "zoned": hours,
        "offset": hours.tz_convert("-03:30"),
        "universal": pd.DatetimeIndex([*hours.tz_convert("UTC")[1:], None]),
        "durations": hours - hours[0],
        "periods": pd.period_range("2020", periods=ROWS, freq="Q-MAR"),
        "dates": pd.Index([datetime.date(2020, 1 + k, 1) for k in range(ROWS)]),
        "datetimes": pd.Index(
            [datetime.datetime(2021, 1 + k, 5, tzinfo=paris) for k in range(ROWS)], dtype=object
        ),
        "intervals": pd.interval_range(0, ROWS, closed="left"),
        "bins": pd.CategoricalIndex(pd.cut(step, 3), name="bin"),
        "categories": pd.CategoricalIndex(list("cab") * 4, categories=list("bzca")),
        "tuples": pd.Index([(k % 3, f"u{k}") for k in range(ROWS)], tupleize_cols=False),
        "several": pd.MultiIndex.from_arrays([words, hours, pd.cut(step, 2)], names=["a", None, 2]),
        "mixed": pd.Index(mixed, dtype=object, tupleize_cols=False),
        "scalars": pd.Index(scalars, dtype=object),
    }


def table(index):
    step = np.arange(ROWS)
    data = pd.DataFrame({"x": np.sin(step**2), "y": np.cos(step**3)}, index)
    return data.assign(g=index.to_flat_index().take(step % 3 * 5).array)


def fits(name):
    """Labels that cannot be sorted make no factor."""
    data = table(labels()[name])
    if name in ("mixed", "scalars"):
        return [jaxqr.rq("y ~ x", data, 0.4)]
    return [jaxqr.rq(formula, data, 0.4) for formula in ("y ~ C(g)", "y ~ x | g")]


if __name__ == "__main__":
    made = {name: fits(name) for name in labels()}
    with open(sys.argv[1], "wb") as file:
        file.write(gzip.compress(pickle.dumps(made), mtime=0))
