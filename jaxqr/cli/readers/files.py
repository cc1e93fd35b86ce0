"""Read the columns that a fit needs from a file, by the library for its suffix."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from jaxqr.cli.readers import cells, delimited
from jaxqr.cli.readers.reading import Choose, Dialect
from jaxqr.errors import JaxqrError
from jaxqr.models.inputs.frames import no_such_column
from jaxqr.runtime.limits import check_design_size

_OTHER_FORMATS = {".xls", ".ods", ".sav", ".rds", ".rdata", ".sas7bdat", ".json", ".gz", ".zip"}


def read(path: Path, choose: Choose, dialect: Dialect) -> pd.DataFrame:
    """A frame of the chosen columns, labelled by the file's own row numbers."""
    suffix = path.suffix.lower()
    if not path.exists() or path.is_dir():
        raise JaxqrError(f"there is no file {path}; check its name and folder")
    if suffix in _OTHER_FORMATS:
        raise JaxqrError(f"jaxqr does not read {suffix} files; save {path.name} as .csv or .xlsx")
    readers = {".xlsx": _excel, ".xlsm": _excel, ".parquet": _parquet, ".dta": _stata}
    reader = readers.get(suffix, _text)
    if dialect.sheet is not None and reader is not _excel:
        raise JaxqrError(f"--sheet is for Excel files, and {path.name} is none; leave it out")
    if reader in (_parquet, _stata) and dialect != Dialect():
        raise JaxqrError(f"{path.name} states its own types; leave out the options about its text")
    frame = reader(path, choose, dialect)
    _refuse_totals(frame)
    return frame


def _text(path: Path, choose: Choose, dialect: Dialect) -> pd.DataFrame:
    try:
        with path.open(encoding=dialect.encoding) as text:
            return delimited.read(text, choose, dialect)
    except UnicodeError:
        raise JaxqrError(
            f"{path} is not {dialect.encoding} text; give its encoding, as in --encoding cp1252 "
            f"(Western Windows), --encoding gbk (Chinese) or --encoding utf-16 (Unicode text)"
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise JaxqrError(f"--encoding {dialect.encoding} is unknown; try cp1252 or gbk") from None


def _excel(path: Path, choose: Choose, dialect: Dialect) -> pd.DataFrame:
    with _library(path, "excel"), pd.ExcelFile(path, engine="openpyxl") as book:
        visible = [each.title for each in book.book.worksheets if each.sheet_state == "visible"]
        sheet = visible[0] if dialect.sheet is None else dialect.sheet
        if sheet not in book.sheet_names:
            raise JaxqrError(f"{path} has no sheet {sheet!r}; give --sheet one of {visible}")
        if dialect.sheet is None and len(visible) > 1:
            print(f"Reading the sheet {sheet!r}; --sheet picks one of {visible}.", file=sys.stderr)
        table = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)

    def spell(cell: object) -> str:
        if isinstance(cell, float):
            return "" if np.isnan(cell) else repr(cell).replace(".", dialect.decimal_mark)
        return " ".join(str(cell).splitlines())

    # A sheet has a CSV's titles, empty rows and stray words, so it goes the same way.
    text = io.StringIO(table.map(spell).to_csv(header=False, index=False, lineterminator="\n"))
    return delimited.read(
        text, choose, replace(dialect, delimiter=",", decimal=dialect.decimal_mark)
    )


def _parquet(path: Path, choose: Choose, _: Dialect) -> pd.DataFrame:
    with _library(path, "parquet"):
        from pyarrow import parquet

        with parquet.ParquetFile(path) as file:
            names = _chosen(choose, file.schema_arrow.names)
            check_design_size(file.metadata.num_rows, len(names))
            return _numbered(file.read(names).to_pandas(ignore_metadata=True), choose)


def _stata(path: Path, choose: Choose, _: Dialect) -> pd.DataFrame:
    # As in Stata, a variable with value labels is its numbers, and an empty string is missing.
    options = {"iterator": True, "convert_categoricals": False}
    with _library(path, None), pd.read_stata(path, **options) as file:
        frame = file.read(columns=_chosen(choose, list(file.variable_labels())))
    return _numbered(frame.replace("", None), choose)


def _chosen(choose: Choose, available: Sequence[str]) -> list[str]:
    values, labels = choose(available)
    for name in values + labels:
        if name not in available:
            raise no_such_column(name, list(available))
    return [name for name in available if name in values + labels]


def _numbered(frame: pd.DataFrame, choose: Choose) -> pd.DataFrame:
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    for name in choose(list(frame)).values:
        if pd.api.types.infer_dtype(frame[name]) == "string":
            cells.refuse_numbers(frame[name].dropna())
    return frame


@contextmanager
def _library(path: Path, extra: str | None) -> Iterator[None]:
    """The readers of binary formats raise all kinds of exception on a damaged file."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and the like
            yield
    except JaxqrError:
        raise
    except ImportError:
        raise JaxqrError(f'{path.suffix} files need: pip install "jaxqr[{extra}]"') from None
    except Exception as error:
        raise JaxqrError(
            f"cannot read {path} as a {path.suffix} file ({error}); save it again, or as .csv"
        ) from None


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A spreadsheet's row of totals would pass for one more observation."""
    numeric = frame.select_dtypes("floating")
    if len(frame) < 10 or numeric.empty:
        return
    last = numeric.iloc[-1].to_numpy(dtype=float, na_value=np.nan)
    if not np.isfinite(last).all():
        return
    # Rounded for display, a total may differ a little from the sum of the rounded cells.
    with np.errstate(all="ignore"):
        summed = np.isclose(2 * last, numeric.sum().to_numpy(float), rtol=1e-4, atol=0)
    summed &= numeric.iloc[:-1].ne(0).sum().to_numpy() > 1
    if (summed & (last != 0)).sum() >= min(2, len(last)):
        raise JaxqrError(f"row {frame.index[-1]} holds the totals of the rows above; delete it")
