"""A summary as plain text and as HTML."""

import textwrap

from jaxqr.report.tables import Grid, as_html, as_text, html_block, panels
from jaxqr.report.text import for_html, for_terminal, on_one_line

WIDTH = 88


class Summary(str):
    """Text that shows without quotes at a prompt, and as tables in a notebook."""

    html: str

    @classmethod
    def of(
        cls,
        title: str,
        facts: list[tuple[str, str]],
        tables: list[Grid],
        notes: list[str],
        wrap: bool = False,
    ) -> "Summary":
        """With `wrap`, a table too wide for the text goes on below itself."""
        summary = cls(_text(title, facts, wrapped(*tables) if wrap else as_text(*tables), notes))
        summary.html = html_block(
            [
                f"<p><strong>{for_html(title)}</strong></p>",
                as_html(Grid([], [list(fact) for fact in facts], alignment="ll")),
                *map(as_html, tables),
                *(f"<p>Note: {for_html(note)}</p>" for note in notes),
            ]
        )
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def wrapped(*tables: Grid) -> str:
    return "\n\n".join(as_text(panel) for table in tables for panel in panels(table, WIDTH))


def _text(title: str, facts: list[tuple[str, str]], tables: str, notes: list[str]) -> str:
    indent = max(len(label) for label, _ in facts) + 2
    about = "\n".join(_wrap(label.ljust(indent), text) for label, text in facts)
    cautions = "\n".join(_wrap("Note: ", note) for note in notes)
    return for_terminal("\n\n".join(filter(None, [on_one_line(title), about, tables, cautions])))


def _wrap(label: str, text: str) -> str:
    if len(label) + len(text) <= WIDTH and text.isprintable():
        return label + text
    return textwrap.fill(text, WIDTH, initial_indent=label, subsequent_indent=" " * len(label))
