"""A summary as plain text and as HTML."""

import textwrap
import unicodedata
from html import escape
from typing import NamedTuple

from jaxqr.report.text import for_terminal

_WIDTH = 88


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]  # a name, then numbers


class Summary(str):
    """Text that shows without quotes at a prompt, and as tables in a notebook."""

    html: str

    @classmethod
    def of(
        cls, title: str, facts: list[tuple[str, str]], tables: list[Table], notes: list[str]
    ) -> "Summary":
        summary = cls(_text(title, facts, tables, notes))
        summary.html = _html(title, facts, tables, notes)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def _text(title: str, facts: list[tuple[str, str]], tables: list[Table], notes: list[str]) -> str:
    indent = max(len(label) for label, _ in facts) + 2
    blocks = [title, "\n".join(_wrap(label.ljust(indent), text) for label, text in facts)]
    grids = [[[for_terminal(cell) for cell in row] for row in [t.header, *t.rows]] for t in tables]
    columns = zip(*(row for grid in grids for row in grid), strict=True)
    widths = [max(map(_columns_taken, column)) for column in columns]
    for table, grid in zip(tables, grids, strict=True):
        blocks.append("\n".join([table.title, *(_line(row, widths) for row in grid)]))
    if notes:
        blocks.append("\n".join(_wrap("Note: ", note) for note in notes))
    return for_terminal("\n\n".join(blocks))


def _wrap(label: str, text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label))


def _line(row: list[str], widths: list[int]) -> str:
    name = row[0] + " " * (widths[0] - _columns_taken(row[0]))
    return "  ".join([name, *map(str.rjust, row[1:], widths[1:])])


def _columns_taken(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def _html(title: str, facts: list[tuple[str, str]], tables: list[Table], notes: list[str]) -> str:
    def cell(tag: str, text: str, side: str) -> str:
        return f'<{tag} style="text-align: {side}">{escape(text)}</{tag}>'

    def row(cells: list[str], tag: str = "td", side: str = "right") -> str:
        rest = "".join(cell(tag, text, side) for text in cells[1:])
        return f"<tr>{cell('th', cells[0], 'left')}{rest}</tr>"

    parts = [f"<p><strong>{escape(title)}</strong></p>"]
    parts.append(f"<table>{''.join(row(list(fact), side='left') for fact in facts)}</table>")
    for table in tables:
        parts.append(
            f"<table>{cell('caption', table.title, 'left')}<thead>{row(table.header, 'th')}</thead>"
            f"<tbody>{''.join(map(row, table.rows))}</tbody></table>"
        )
    parts += [f"<p>Note: {escape(note)}</p>" for note in notes]
    # The classes keep MathJax from typesetting a name with dollar signs in it.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"
