"""`jaxqr fit`: fit a formula to a data file."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxqr.cli import output
from jaxqr.cli.readers.reading import Dialect, Wanted
from jaxqr.errors import JaxqrError

Format = StrEnum("Format", ["text", "csv", "json"])
Errors = StrEnum("Errors", ["nid", "ker", "iid", "sandwich", "boot"])


def _option(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


def fit(
    file: Annotated[Path, Argument(help="CSV or TSV text, or a .xlsx, .parquet or .dta file.")],
    formula: Annotated[str, Argument(help='Such as "y ~ x + np.log(z) + C(group)".')],
    tau: Annotated[
        list[float] | None, _option("A level; repeat it for more. Default: 0.5.", "LEVEL")
    ] = None,
    composite: Annotated[int | None, _option("Composite regression on K levels.", "K")] = None,
    aux: Annotated[Path | None, _option("Auxiliary information.", "FILE.toml")] = None,
    adjusted: Annotated[bool, Option("--adjusted", help="Meet --aux only roughly.")] = False,
    weights: Annotated[str | None, _option("Row weights.", "COLUMN")] = None,
    cluster: Annotated[str | None, _option("Labels of groups of dependent rows.", "COLUMN")] = None,
    bandwidth: Annotated[
        str | None, _option("0 (exact), auto, or a number. Default: auto with --composite, else 0.")
    ] = None,
    se: Annotated[Errors | None, _option("The kind of standard errors.")] = None,
    draws: Annotated[int, Option(help="Draws of the bootstrap.")] = 200,
    seed: Annotated[int, Option(help="The seed of the bootstrap.")] = 0,
    alpha: Annotated[float, Option(help="0.05 gives 95% intervals.")] = 0.05,
    format: Annotated[Format, Option(help="What to print.")] = Format.text,
    plot: Annotated[Path | None, _option("Save a .png, .pdf or .svg plot.", "FILE")] = None,
    delimiter: Annotated[str | None, _option("Between cells: a character, or tab.")] = None,
    decimal: Annotated[str | None, _option("The decimal mark: . or ,")] = None,
    thousands: Annotated[str | None, _option("The mark between groups of digits.")] = None,
    encoding: Annotated[str, Option(help="Such as cp1252, gbk or utf-16.")] = "utf-8",
    missing: Annotated[
        list[str] | None,
        _option("A missing value's text, in place of NA and the like; repeatable.", "TEXT"),
    ] = None,
    header_row: Annotated[
        int | None, Option(min=1, metavar="ROW", help="The row of the columns' names.")
    ] = None,
    sheet: Annotated[str | None, _option("An Excel sheet's name. Default: the first.")] = None,
) -> None:
    """Fit a quantile or composite quantile regression to a data file."""
    from jaxqr.cli.readers import columns, files
    from jaxqr.models import arguments

    # What can be refused without the data is refused before a long read.
    if tau and composite is not None:
        raise JaxqrError("--tau and --composite choose different fits; give one of them")
    if composite is None:
        levels = arguments.quantile_levels(tau or 0.5, "--tau")
    else:
        levels = arguments.composite_levels(arguments.whole_number(composite, "--composite", 1))
    options: dict[str, Any] = {} if bandwidth is None else {"bandwidth": _bandwidth(bandwidth)}
    arguments.significance(alpha)
    if plot is not None:
        output.check_plot_path(plot)
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    dialect = Dialect(delimiter, decimal, thousands, encoding, missing or None, header_row, sheet)

    others = Wanted([weights] if weights else [], [cluster] if cluster else [])
    reserved = others.values + others.labels
    if aux is not None:
        from jaxqr.cli import aux_file

        options["aux"], (values, labels) = aux_file.read(aux)
        others = Wanted(others.values + values, others.labels + labels)
    elif adjusted:
        raise JaxqrError("--adjusted changes how --aux is met; give --aux, or leave it out")
    frame = files.read(file, partial(columns.wanted_by, formula, others, reserved), dialect)

    from jaxqr.models.api import cqr, rq

    options |= {"weights": weights, "cluster": cluster, "se": se and se.value}
    options |= {"draws": draws, "seed": seed, "adjusted": adjusted}
    if composite is None:
        result = rq(formula, frame, levels if len(levels) > 1 else levels[0], **options)
    else:
        result = cqr(formula, frame, levels, **options)
    print(output.render(result, format, alpha, len(frame)), end="", flush=True)
    if plot is not None:
        output.save_plot(result, plot, alpha)


def _bandwidth(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise JaxqrError(f"--bandwidth is {text!r}; give 0, auto or a positive number") from None
