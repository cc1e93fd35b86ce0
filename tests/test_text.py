import csv
import io

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from jaxqr.report import text
from jaxqr.report.tables import write_csv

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
