"""A fit as text, CSV, JSON, a table for a paper, or a picture."""

import io
import json
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxqr import __version__
from jaxqr.errors import JaxqrError
from jaxqr.report.tables import write_csv
from jaxqr.report.text import for_terminal

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def render(fit: "Fit", form: str, alpha: float, rows_read: int) -> str:
    if form == "text":
        return for_terminal(str(fit.summary(alpha))) + "\n"
    table, dropped = fit.tidy(alpha), rows_read - fit.nobs
    # A table alone would hide what the summary warns of.
    notes = [f"{dropped:,} of {rows_read:,} rows had a missing value or no weight."] * (dropped > 0)
    for note in notes + fit.notes:
        print(for_terminal(note), file=sys.stderr)
    if form in ("latex", "markdown", "html"):
        from jaxqr.results.comparison import table as side_by_side

        return getattr(side_by_side(fit), f"to_{form}")().rstrip("\n") + "\n"
    if form == "csv":
        write_csv(text := io.StringIO(), table.to_dict("records"))
        return text.getvalue()
    report = {
        "formula": fit.sample.design.formula,
        "method": "cqr" if fit.problem.composite else "rq",
        "nobs": fit.nobs,
        "rows_dropped": dropped,
        "bandwidth": fit.bandwidth,
        **_selection(fit),
        "se": fit.se,
        "alpha": alpha,
        "coefficients": table.to_dict("records"),
        "aux_test": fit.aux_test and fit.aux_test._asdict(),
        "notes": fit.notes,
        "version": __version__,
    }
    return json.dumps(_finite(report), indent=2, allow_nan=False) + "\n"


def _selection(fit: Any) -> dict[str, Any]:
    if fit.penalty is None:
        return {}
    strength = fit.strength if isinstance(fit.strength, float) else fit.strength.tolist()
    rest = {"strength": strength, "chosen_by": fit.chosen_by, "selected": fit.selected}
    return {"penalty": fit.penalty, **rest}


def _finite(value: Any) -> Any:
    """JSON has null in place of NaN and infinity."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise JaxqrError(f"--plot is {path}; end its name in one of {', '.join(PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        raise JaxqrError(f"--plot is {path}, but there is no folder {path.parent}; make it first")


def save_plot(fit: "Fit", path: Path, alpha: float) -> None:
    import matplotlib

    matplotlib.use("agg")  # no window is wanted
    from matplotlib import pyplot

    figure = fit.plot(alpha=alpha)
    figure.savefig(path, dpi=150)
    pyplot.close(figure)
