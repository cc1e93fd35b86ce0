"""A workbook's sheet. Its numbers and dates stay as they are; only its text is parsed."""

import sys
from pathlib import Path

import pandas as pd

from jaxqr.cli.readers import cells
from jaxqr.cli.readers.reading import TOP_ROWS, Choose, Dialect, find_header, places
from jaxqr.errors import JaxqrError


def read(path: Path, choose: Choose, dialect: Dialect) -> pd.DataFrame:
    from openpyxl import load_workbook

    book = load_workbook(path, data_only=True, keep_links=False)
    visible = [each.title for each in book.worksheets if each.sheet_state == "visible"]
    if dialect.sheet not in (None, *book.sheetnames):
        raise JaxqrError(f"{path} has no sheet {dialect.sheet!r}; give --sheet one of {visible}")
    if dialect.sheet is None and len(visible) > 1:
        print(f"Reading the sheet {visible[0]!r}; --sheet picks one of {visible}.", file=sys.stderr)
    sheet = book[dialect.sheet or visible[0]]
    # An error such as #DIV/0! is missing, and a cell merged down several rows belongs to each.
    rows = [["" if c.value is None or c.data_type == "e" else c.value for c in r] for r in sheet]
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]

    _, first, header = find_header([rows[: dialect.header_row or TOP_ROWS]], choose, dialect)
    wanted = choose([*filter(None, header)])
    at = places(header, wanted, f" (row {first} was read as the header; see --header-row)")
    body = pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object).iloc[first:]
    body = body[body.ne("").any(axis=1) & ~body.index.isin(dialect.skip_rows)]
    body = body[list(at.values())].set_axis(list(at), axis=1)
    parsed = body.mask(body.isin(cells.missing(dialect))).infer_objects()
    return cells.typed(parsed, body.__getitem__, wanted, dialect)
