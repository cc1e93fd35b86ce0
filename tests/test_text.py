import csv
import io
import unicodedata

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from jaxqr.report import text
from jaxqr.report.tables import Grid, as_html, as_latex, as_markdown, as_text, write_csv

AWKWARD = ["=1+1", "<b>", "$x_$", "a|b", "*a* `b` [c](d) &amp; ~~e~~", "收入", "back\\slash"]


def test_csv_guards_text_and_keeps_numbers():
    table = pd.DataFrame({"=a": ["=1+1", " @x", "-x", "a,b"], "value": [-1.5, 0.1 + 0.2, 0, 1]})
    write_csv(written := io.StringIO(), table.to_dict("records"))
    header, *rows = csv.reader(io.StringIO(written.getvalue()))
    assert header == ["'=a", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "' @x", "'-x", "a,b"]
    assert [float(row[1]) for row in rows] == list(table["value"])


@pytest.mark.parametrize("name", AWKWARD)
def test_a_markdown_parser_reads_the_cell_back_as_plain_text(name):
    source = f"| a |\n|---|\n| {text.for_markdown(name)} |"
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in cell.children] == [("text", name)]


def test_matplotlib_draws_what_it_would_refuse_as_mathematics():
    def draw(label):
        figure = Figure()
        figure.text(0, 0, label)
        figure.savefig(io.BytesIO(), format="png")

    with pytest.raises(ValueError, match="x_"):
        draw("$x_$")
    draw(text.for_plot("$x_$"))


def test_latex_has_no_command_left():
    assert text.for_latex("\\input{a}\n$x_$") == r"\textbackslash{}input\{a\} \$x\_\$"


@pytest.mark.parametrize("control", "\r\n\0\x1b\x85\x9b\u2028\u202e\ud800")
def test_no_format_passes_a_control_character_on(control):
    def written(name):
        write_csv(file := io.StringIO(), [{name: name}])
        grid = Grid([name, name], [[name, "1"]], title=name)
        return file.getvalue(), *(form(grid) for form in (as_text, as_markdown, as_latex, as_html))

    for found, plain in zip(written(f"a{control}=1"), written("a=1"), strict=True):
        assert found.replace("\n", "").isprintable()
        assert found.count("\n") == plain.count("\n") or found.startswith("<table>")


def test_latex_has_a_command_for_every_greek_letter():
    letters = [
        chr(code) for code in range(0x386, 0x3CF) if unicodedata.category(chr(code))[0] == "L"
    ]
    assert text.for_latex("".join(letters) + "µϑϕϵ").isascii()
    assert text.for_latex("Αά₁") == r"$\mathrm{A}$$\acute{\alpha}$$_1$"
