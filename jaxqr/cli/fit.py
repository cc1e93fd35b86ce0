"""`jaxqr fit`: fit a formula to a data file."""

from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxqr.cli import output, ranges
from jaxqr.errors import JaxqrError
from jaxqr.estimation.options import FOLDS, PENALTIES

Format = StrEnum("Format", ["text", "csv", "json", "latex", "markdown", "html"])
Errors = StrEnum("Errors", ["nid", "ker", "iid", "sandwich", "boot", "replicate"])
Side = StrEnum("Side", ["right", "left"])
Penalties = StrEnum("Penalties", PENALTIES)  # type: ignore[misc]


def _option(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


def fit(
    file: Annotated[Path, Argument(help="CSV or TSV text, or a .xlsx, .parquet or .dta file.")],
    formula: Annotated[str, Argument(help='Such as "y ~ x + np.log(z) + C(group)".')],
    tau: Annotated[
        list[str] | None,
        _option("Such as 0.1,0.5,0.9, or 0.1:0.9:0.1 for a range. Default: 0.5.", "LEVELS"),
    ] = None,
    composite: Annotated[int | None, _option("Composite regression on K levels.", "K")] = None,
    where: Annotated[
        str | None, _option('Keep the rows with, say, "age >= 18".', "CONDITION")
    ] = None,
    aux: Annotated[Path | None, _option("Auxiliary information.", "FILE.toml")] = None,
    adjusted: Annotated[bool, Option("--adjusted", help="Meet --aux only roughly.")] = False,
    weights: Annotated[str | None, _option("Row weights.", "COLUMN")] = None,
    cluster: Annotated[
        list[str] | None,
        _option("Labels of groups of dependent rows; twice for two-way.", "COLUMN"),
    ] = None,
    strata: Annotated[
        list[str] | None, _option("Labels of the survey's strata; several combine.", "COLUMN")
    ] = None,
    time: Annotated[str | None, _option("The rows' times, for lags and errors.", "COLUMN")] = None,
    reweight: Annotated[
        list[str] | None,
        _option('"missing: y + x1", "propensity: t ~ age" or "propensity-treated: ...".', "STEP"),
    ] = None,
    event: Annotated[str | None, _option("1 where y was observed, else 0.", "COLUMN")] = None,
    censoring: Annotated[Side, Option(help="Where censored rows' true values lie.")] = Side.right,
    replicate_weights: Annotated[
        str | None, _option('Columns of replicate weights, such as "repwt*".', "PATTERN")
    ] = None,
    replicate_type: Annotated[
        str | None, _option('How they were made: bootstrap, JK1, BRR, "Fay rho=0.5", ...', "TYPE")
    ] = None,
    bandwidth: Annotated[
        str | None, _option("0 (exact), auto, or a number. Default: auto with --composite, else 0.")
    ] = None,
    penalty: Annotated[Penalties | None, _option("Select terms by a penalty.")] = None,
    strength: Annotated[
        str | None, _option("The penalty's: a number, cv or bic. Default: cv.")
    ] = None,
    free: Annotated[
        list[str] | None, _option("A term that bears no penalty; repeatable.", "TERM")
    ] = None,
    folds: Annotated[int | None, _option(f"Of cross-validation. Default: {FOLDS}.", "K")] = None,
    unscaled: Annotated[
        bool, Option("--no-standardize", help="Penalise slopes in their own units.")
    ] = False,
    refit: Annotated[
        bool, Option("--refit", help="Fit the selected terms again, without the penalty.")
    ] = False,
    se: Annotated[Errors | None, _option("The kind of standard errors.")] = None,
    draws: Annotated[int, Option(help="Draws of the bootstrap.")] = 200,
    seed: Annotated[int, Option(help="The seed of the bootstrap and of the folds.")] = 0,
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
    skip_rows: Annotated[
        list[str] | None, _option("Leave out rows such as 2,240-243.", "ROWS")
    ] = None,
    no_quotes: Annotated[
        bool, Option("--no-quotes", help='Read " as any other character.')
    ] = False,
    sheet: Annotated[str | None, _option("An Excel sheet's name. Default: the first.")] = None,
) -> None:
    """Fit a quantile or composite quantile regression to a data file."""
    from jaxqr.cli import columns, replicates, row_filter
    from jaxqr.cli import reweight as reweighting
    from jaxqr.cli.readers import files, reading
    from jaxqr.inputs import arguments
    from jaxqr.inputs.formula.syntax import parse

    # What can be refused without the data is refused before a long read.
    if tau and composite is not None:
        raise JaxqrError("--tau and --composite choose different fits; give one of them")
    if composite is None:
        levels = arguments.quantile_levels(ranges.levels(tau or ["0.5"]), "--tau")
    else:
        levels = arguments.composite_levels(arguments.whole_number(composite, "--composite", 1))
    options: dict[str, Any] = {} if bandwidth is None else {"bandwidth": _bandwidth(bandwidth)}
    options |= _penalty(penalty, strength, free, folds, unscaled, refit)
    arguments.significance(alpha)
    if plot is not None:
        output.check_plot_path(plot)
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    dialect = reading.Dialect(
        delimiter, decimal, thousands, encoding, missing or None, header_row, sheet,
        ranges.rows(skip_rows or []), not no_quotes,
    )  # fmt: skip

    published = replicates.described(replicate_weights, replicate_type)
    groups = dict.fromkeys([*(cluster or []), *(strata or [])], True)
    others = columns.joined(groups, {name: False for name in (weights, time, event) if name})
    steps = list(map(reweighting.step_of, reweight or []))
    reserved = list(others)
    if aux is not None:
        from jaxqr.cli import aux_file

        options["aux"], known = aux_file.read(aux)
        others = columns.joined(others, known)
    elif adjusted:
        raise JaxqrError("--adjusted changes how --aux is met; give --aux, or leave it out")

    dot: set[str] = set()
    for_the_fit: reading.Wanted = {}

    def choose(available: Sequence[str]) -> reading.Wanted:
        nonlocal for_the_fit
        # The search for the header asks first, with no columns that a pattern could match.
        matched = published.columns(available, weights) if published and available else []
        drawn = dict.fromkeys(matched, False)
        dot.update(parse(formula, available, [*reserved, *drawn]).dot)
        more = columns.joined(others | drawn, reweighting.wanted_by(steps, available))
        for_the_fit = columns.wanted_by(formula, more, [*reserved, *drawn], available)
        filtered = {} if where is None else row_filter.wanted_by(where, available)
        return for_the_fit | {k: v for k, v in filtered.items() if k not in for_the_fit}

    frame = files.read(file, choose, dialect)
    subset = None if where is None else row_filter.rows_that_meet(where, frame)
    frame = frame.drop(columns=[name for name in frame if name not in for_the_fit])
    # The id of "y ~ . - id" is not read, but the formula must find it.
    frame = frame.assign(**dict.fromkeys(dot - set(frame), False))

    from jaxqr.api import cqr, rq

    options |= {"weights": weights, "cluster": cluster, "se": se and se.value}
    options |= {"strata": strata, "replicate_weights": published, "subset": subset, "time": time}
    options |= {"draws": draws, "seed": seed, "adjusted": adjusted}
    options |= {"reweight": steps, "event": event, "censoring": censoring.value}
    if composite is None:
        result = rq(formula, frame, levels if len(levels) > 1 else levels[0], **options)
    else:
        result = cqr(formula, frame, levels, **options)
    if refit:
        result = result.refit()
    rows = len(frame) if subset is None else int(subset.sum())
    print(output.render(result, format, alpha, rows), end="", flush=True)
    if plot is not None:
        output.save_plot(result, plot, alpha)


def _penalty(
    kind: Any, strength: Any, free: list[str] | None, folds: int | None, unscaled: bool, refit: bool
) -> dict[str, Any]:
    from jaxqr.results.penalised.options import request_of

    if kind is None:
        given = {"strength": strength, "free": free, "folds": folds, "refit": refit}
        for name in (name for name, on in (given | {"no-standardize": unscaled}).items() if on):
            raise JaxqrError(f"--{name} belongs to a penalty; give one, such as --penalty lasso")
        return {}
    with suppress(ValueError):
        strength = "cv" if strength is None else float(strength)
    options = {"penalty": kind.value, "strength": strength, "free": free or None}
    options |= {"standardize": not unscaled, "folds": FOLDS if folds is None else folds}
    request_of(*options.values())
    return options


def _bandwidth(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise JaxqrError(f"--bandwidth is {text!r}; give 0, auto or a positive number") from None
