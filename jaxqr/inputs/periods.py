"""From a column of times to numbered periods, in which a hole in the numbers is a gap."""

import numpy as np
import pandas as pd

from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames

_CALENDAR_UNITS = ("Y", "Q", "M", "W", "D")
_QUARTER = r"\d{4}-?[Qq][1-4]"
_FRIDAY = 4
# Of a step: months written as 2000.083 and 2000.167 are still evenly spaced.
_ROUNDING = 0.05
_LARGEST_EXACT_INTEGER = 2**53


def period_codes(column: pd.Series) -> np.ndarray:
    """Each row's period, from 0, or −1 where its time is missing. The codes may be far apart.

    Whole numbers count in steps of their differences' greatest common divisor. Dates count in the
    longest calendar unit that tells them apart. Other evenly spaced times count in their step.
    Times that have no step, and daily dates with no weekend among them, are simply numbered.

    >>> period_codes(pd.Series([1994, 1990, None, 1992, 2000])).tolist()
    [2, 0, -1, 1, 5]
    >>> period_codes(pd.Series(["2020-01-31", "2020-02-29", "2020-04-30"])).tolist()
    [0, 1, 3]
    """
    rows, times = pd.factorize(_comparable(column), sort=True)
    periods = _periods(times) if len(times) > 1 else np.arange(len(times))
    return np.append(periods, -1)[rows]


def _comparable(column: pd.Series) -> pd.Series:
    """As numbers, dates or durations."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.dtype.ordered and not pd.api.types.is_numeric_dtype(column.dtype.categories):
            return column.cat.codes.mask(column.isna())
        column = column.astype(object).infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if frames.holds_times(column):
        return frames.times(column)
    if frames.holds_numbers(column):
        if np.isinf(numbers := frames.numbers(column)).any():
            raise JaxqrError(f"the time {column.name!r} is infinite in some rows; correct them")
        return pd.Series(numbers)
    text = column.astype("string").str.strip()
    if text.dropna().str.fullmatch(_QUARTER).all():
        return pd.Series(pd.PeriodIndex(text.astype(object).fillna("NaT"), freq="Q").to_timestamp())
    try:
        return pd.to_datetime(text, format="ISO8601")
    except ValueError:
        raise JaxqrError(
            f"the time {column.name!r} holds text such as {text.dropna().iloc[0]!r}, whose order "
            f"is unknown; give numbers, dates as in 2024-01-31 or 2024Q1, or an ordered categorical"
        ) from None


def _periods(times: pd.Index) -> np.ndarray:
    """Of two or more distinct times in rising order."""
    if times.dtype.kind == "m":
        return _in_smallest_steps(frames.numbers(pd.Series(times)))
    if times.dtype.kind != "M":
        numbers = times.to_numpy(np.float64)
        whole = (numbers == np.round(numbers)).all() and np.ptp(numbers) < _LARGEST_EXACT_INTEGER
        return _in_common_steps(numbers) if whole else _in_smallest_steps(numbers)
    local = pd.DatetimeIndex(times).tz_localize(None)
    for unit in _CALENDAR_UNITS:
        if (periods := local.to_period(unit)).is_unique:
            # Markets close for weekends and holidays, and those are no gaps.
            working_days = unit == "D" and local.day_of_week.max() <= _FRIDAY
            return np.arange(len(times)) if working_days else _in_common_steps(periods.asi8)
    return _in_smallest_steps(frames.numbers(pd.Series(times)))


def _in_common_steps(whole_numbers: np.ndarray) -> np.ndarray:
    distances = (whole_numbers - whole_numbers[0]).astype(np.int64)
    return distances // np.gcd.reduce(distances)


def _in_smallest_steps(numbers: np.ndarray) -> np.ndarray:
    differences = np.diff(numbers)
    with np.errstate(all="ignore"):
        steps = differences / differences.min()
        even = (np.abs(steps - steps.round()) < _ROUNDING).all()
    if not even or steps.sum() > _LARGEST_EXACT_INTEGER:
        return np.arange(len(numbers))
    return np.append(0, steps.round().cumsum()).astype(np.int64)
