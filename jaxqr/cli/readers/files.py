"""Read the columns that a fit needs from a file, by the library for its suffix."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from jaxqr.cli.readers import cells, delimited, excel
from jaxqr.cli.readers.reading import Choose, Dialect, Wanted, places
from jaxqr.errors import JaxqrError
from jaxqr.inputs import frames
from jaxqr.report.text import for_terminal
from jaxqr.runtime.limits import check_design_size

_OTHER_FORMATS = {".xls", ".ods", ".sav", ".rds", ".rdata", ".sas7bdat", ".json", ".gz", ".zip"}


def read(path: Path, choose: Choose, dialect: Dialect) -> pd.DataFrame:
    """A frame of the chosen columns, labelled by the file's own row numbers."""
    suffix = path.suffix.lower()
    if not path.exists() or path.is_dir():
        raise JaxqrError(f"there is no file {path}; check its name and folder")
    if suffix in _OTHER_FORMATS:
        raise JaxqrError(f"jaxqr does not read {suffix} files; save {path.name} as .csv or .xlsx")
    readers = {".xlsx": excel.read, ".xlsm": excel.read, ".parquet": _parquet, ".dta": _stata}
    reader = readers.get(suffix, delimited.read)
    if dialect.sheet is not None and reader is not excel.read:
        raise JaxqrError(f"--sheet is for Excel files, and {path.name} is none; leave it out")
    if reader in (_parquet, _stata) and dialect != Dialect():
        raise JaxqrError(f"{path.name} states its own types; leave out the options about its text")
    wanted: Wanted = {}

    def chosen(available: Sequence[str]) -> Wanted:
        nonlocal wanted
        return (wanted := choose(available))

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a workbook's styles, and columns of mixed types
            frame = reader(path, chosen, dialect)
    except (JaxqrError, MemoryError):
        raise
    except Exception as error:  # the libraries raise all kinds on a damaged file
        raise JaxqrError(_explained(error, path, reader is delimited.read, dialect)) from None
    _refuse_totals(frame, wanted, skippable=reader not in (_parquet, _stata))
    for name, column in frame.items():
        if pair := cells.look_alike_levels(column):
            print(f"{name!r} has both {pair[0]!r} and {pair[1]!r}, as two levels.", file=sys.stderr)
    return frame


def _explained(error: Exception, path: Path, is_text: bool, dialect: Dialect) -> str:
    if isinstance(error, ImportError):
        return f"{path.suffix} files need the library {error.name}; install it"
    if not is_text:
        return f"cannot read {path} as a {path.suffix} file ({error}); save it again, or as .csv"
    if type(error) is LookupError:
        return f"--encoding {dialect.encoding} is unknown; try cp1252 or gbk"
    if isinstance(error, UnicodeError):
        return (
            f"{path} is not {dialect.encoding} text; give its encoding, as in --encoding cp1252 "
            f"(Western Windows), --encoding gbk (Chinese) or --encoding utf-16 (Unicode text)"
        )
    remedy = "" if isinstance(error, OSError) else f"; {delimited.QUOTE_REMEDY}"
    return f"cannot read {path} ({str(error).strip()}){remedy}"


def _parquet(path: Path, choose: Choose, _: Dialect) -> pd.DataFrame:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        # A stored index of pandas may be named in the formula, but a dot does not stand for it.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        wanted = choose([name for name in schema.names if name not in index])
        at = places(schema.names, wanted)
        check_design_size(file.metadata.num_rows, len(at))
        table = file.read([schema.names[place] for place in at.values()]).rename_columns(list(at))
    return _numbered(frames.select(table, at), wanted)


def _stata(path: Path, choose: Choose, _: Dialect) -> pd.DataFrame:
    """As in Stata, a variable with value labels is its numbers, unless it is made a factor."""
    with pd.read_stata(path, iterator=True) as file:
        available, labelled = list(file.variable_labels()), bool(file.value_labels())
    names = list(places(available, wanted := choose(available)))
    read = partial(pd.read_stata, path, convert_categoricals=False)
    frame = read(columns=names).replace("", None)
    if dates := [name for name in frame if frames.holds_times(frame[name])]:
        for name, stored in read(columns=dates, convert_dates=False).items():
            if [date.year for date in frame[name].dropna()] == stored.dropna().tolist():
                frame[name] = stored  # pandas makes a year its 1 January
    with suppress(ValueError):  # two values with one label, which their numbers tell apart
        factors = pd.read_stata(path, columns=names) if labelled else frame
        for name, factor in factors.select_dtypes("category").items():
            if wanted[name]:
                frame[name] = factor
            elif factor.cat.categories.inferred_type == "string" and factor.nunique() > 2:
                note = (
                    f"{name} has value labels but counts as a number; C({name}) makes it a factor."
                )
                print(for_terminal(note), file=sys.stderr)
    return _numbered(frame, wanted)


def _numbered(frame: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    for name, labels in wanted.items():
        if not labels and pd.api.types.infer_dtype(frame[name]) == "string":
            text = frame[name].dropna()
            unread = text[pd.to_numeric(text, errors="coerce").isna()]
            cells.refuse_numbers(text, text if unread.empty else unread, None)
    return frame


def _refuse_totals(frame: pd.DataFrame, wanted: Wanted, skippable: bool) -> None:
    """A spreadsheet's row of totals would pass for one more observation."""
    values = [name for name in frame if not wanted.get(name)]
    numeric = frame[values].select_dtypes("number", exclude="timedelta").astype(float)
    if len(frame) < 10 or numeric.empty:
        return
    last = numeric.iloc[-1].to_numpy()
    if not np.isfinite(last).all():
        return
    # Rounded for display, a total may differ a little from the sum of the rounded cells.
    with np.errstate(all="ignore"):
        summed = np.isclose(2 * last, numeric.sum().to_numpy(float), rtol=1e-4, atol=0)
    summed &= summed.any() and numeric.iloc[:-1].ne(0).sum().to_numpy() > 1
    if (summed & (last != 0)).sum() >= min(2, len(last)):
        remedy = f"give --skip-rows {frame.index[-1]}" if skippable else "delete it"
        raise JaxqrError(f"row {frame.index[-1]} holds the totals of the rows above; {remedy}")
