"""Tables as plain text, Markdown, LaTeX, HTML and CSV. None of it needs pandas."""

import csv
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, NamedTuple

from jaxqr.report.text import for_csv, for_html, for_latex, for_markdown, on_one_line

_GAP = "  "
_ALIGNMENTS = {"l": "left", "r": "right"}


class Grid(NamedTuple):
    """Cells as unescaped text. Each writer escapes them for its own format."""

    header: list[str]
    rows: list[list[str]]
    title: str = ""
    footer: Sequence[list[str]] = ()  # rows under a rule
    alignment: str = ""  # "l" or "r" for each column; by default names, then numbers

    @property
    def sides(self) -> str:
        return self.alignment or "l" + "r" * (len(self.header) - 1)

    def escaped(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [list(map(escape, row)) for row in [self.header, *self.rows, *self.footer]]


def as_text(*grids: Grid) -> str:
    """Grids with equally many columns, aligned with one another."""
    cells = [grid.escaped(on_one_line) for grid in grids]
    widths = _widths([row for block in cells for row in block])
    blocks = []
    for grid, block in zip(grids, cells, strict=True):
        lines = [_GAP.join(map(_padded, row, widths, grid.sides)).rstrip() for row in block]
        if grid.footer:
            lines.insert(-len(grid.footer), "-" * (sum(widths) + len(_GAP) * (len(widths) - 1)))
        blocks.append("\n".join([on_one_line(grid.title)] * bool(grid.title) + lines))
    return "\n\n".join(blocks)


def panels(grid: Grid, width: int, least: int = 3) -> list[Grid]:
    """A wide grid cut into grids of about `width` characters, which all keep the first column."""
    names, *others = _widths(grid.escaped(on_one_line))
    most = max(least, (width - names) // (max(others) + len(_GAP)))
    across = math.ceil(len(others) / math.ceil(len(others) / most))

    def cut(rows: Sequence[list[str]], start: int) -> list[list[str]]:
        return [[row[0], *row[start : start + across]] for row in rows]

    return [
        Grid(
            cut([grid.header], start)[0],
            cut(grid.rows, start),
            grid.title if start == 1 else "",
            cut(grid.footer, start),
        )
        for start in range(1, len(grid.header), across)
    ]


def as_markdown(grid: Grid) -> str:
    head, *body = grid.escaped(for_markdown)
    rule = [":--" if side == "l" else "--:" for side in grid.sides]
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, rule, *body])


def as_latex(grid: Grid, escape: Callable[[str], str] = for_latex, note: str = "") -> str:
    """A `tabular` that needs no package."""
    head, *body = (" & ".join(line) + r" \\" for line in grid.escaped(escape))
    if grid.footer:
        body.insert(-len(grid.footer), r"\hline")
    lines = [rf"\begin{{tabular}}{{{grid.sides}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    if note:
        lines.append(rf"\multicolumn{{{len(grid.header)}}}{{l}}{{\footnotesize {escape(note)}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_html(grid: Grid) -> str:
    def cell(tag: str, text: str, side: str) -> str:
        return f'<{tag} style="text-align: {_ALIGNMENTS[side]}">{for_html(text)}</{tag}>'

    def section(name: str, rows: Sequence[list[str]], tag: str) -> str:
        tags = ["th", *[tag] * (len(grid.sides) - 1)]
        lines = "".join(f"<tr>{''.join(map(cell, tags, row, grid.sides))}</tr>" for row in rows)
        return f"<{name}>{lines}</{name}>" if rows else ""

    caption = cell("caption", grid.title, "l") if grid.title else ""
    head = section("thead", [grid.header] * bool(grid.header), "th")
    body = section("tbody", grid.rows, "td") + section("tfoot", grid.footer, "td")
    return f"<table>{caption}{head}{body}</table>"


def html_block(parts: Iterable[str]) -> str:
    # The classes keep MathJax from typesetting a name with dollar signs in it.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def write_csv(file: IO[str], blocks: Iterable[Mapping[str, Any]]) -> None:
    """Each block is one row, or several where it holds arrays. NaN is left empty."""
    writer = csv.writer(file, lineterminator="\n")
    for number, block in enumerate(blocks):
        if number == 0:
            writer.writerow(map(for_csv, block))
        rows = max(getattr(column, "size", 1) for column in block.values())
        columns = (
            map(_csv_value, column.tolist())
            if getattr(column, "ndim", 0)
            else [_csv_value(column)] * rows
            for column in block.values()
        )
        writer.writerows(zip(*columns, strict=True))


def _csv_value(value: Any) -> Any:
    if isinstance(value, str):
        return for_csv(value)
    return "" if isinstance(value, float) and math.isnan(value) else value


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(_columns_taken, column)) for column in zip(*rows, strict=True)]


def _padded(text: str, width: int, side: str) -> str:
    padding = " " * (width - _columns_taken(text))
    return text + padding if side == "l" else padding + text


def _columns_taken(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
