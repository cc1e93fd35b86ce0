"""Figures of a fit. Each function returns a Matplotlib figure, to show or to `savefig`."""

import math
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from jaxqr.errors import JaxqrError
from jaxqr.inference.least_squares import coefficients_and_errors
from jaxqr.inference.student import critical_value
from jaxqr.inputs import arguments, frames
from jaxqr.inputs.terms import chosen_columns
from jaxqr.report.text import for_plot
from jaxqr.results import prediction, process, wording
from jaxqr.results.penalised.plots import plot_slopes

if TYPE_CHECKING:
    from jaxqr.results.fit import Fit

_BLUE, _RED, _GREY = "#1f5fa8", "#c2452d", "#777777"
_SHADES = ListedColormap(plt.colormaps["viridis"](np.linspace(0, 0.9, 256)))
_MOST_PANELS = 36
_MOST_POINTS = 20_000
_MOST_LABELS = 9
_MOST_EMPTY_VIEWS = 2


def plot_fit(
    fit: "Fit", kind: str | None, data: Any, alpha: float, terms: Any, uniform: bool
) -> Figure:
    if fit.selection is not None and not uniform:
        kinds = ["path"] * fit.selection.has_one_path + ["coefficients", "density", "weights"]
        kind = arguments.one_of(kinds[0] if kind is None else kind, "kind", kinds)
        if kind == "path":
            return fit.selection.choices[0].path.plot(terms, chosen=fit)
        if kind == "coefficients":
            slopes = wording.shown_params(fit, terms).drop(index="Intercept", errors="ignore")
            return plot_slopes(slopes, f"{fit.sample.design.response}: {fit.selection.name}")
    if terms is not None or uniform:
        if kind not in (None, "coefficients"):
            option = "uniform= draws bands round" if uniform else "terms= picks"
            raise JaxqrError(f"{option} coefficients; leave it out of a plot of {kind!r}")
        kind = "coefficients"
    if kind is None:
        one_slope = fit.problem.composite or len(fit.taus) == 1
        kind = "lines" if one_slope and _has_numeric_regressor(fit) else "coefficients"
    kind = arguments.one_of(kind, "kind", ("coefficients", "lines", "density", "weights"))
    if kind == "coefficients":
        return coefficients(fit, alpha, terms, uniform)
    if kind == "density":
        return densities(fit, data)
    return lines(fit) if kind == "lines" else weights(fit)


def coefficients(fit: "Fit", alpha: float, wanted: Any, uniform: bool) -> Figure:
    """Each coefficient against τ, with its pointwise band, and least squares with its own."""
    chosen = chosen_columns(wanted, fit.sample.terms, fit.sample.design.groups)
    tidy, terms = fit.tidy(alpha), chosen[:_MOST_PANELS]
    if not terms:
        raise JaxqrError("the fit has no coefficients to draw; its estimates are in fit.effects")
    means, errors = coefficients_and_errors(fit.solution)
    margins = critical_value(max(fit.df_resid, 1), alpha) * errors
    across = math.ceil(math.sqrt(len(terms))) if len(terms) > 3 else len(terms)
    down = math.ceil(len(terms) / across)
    figure = plt.figure(figsize=(max(5.5, 3.8 * across), 3 * down + 0.5), layout="constrained")
    for position, term in enumerate(terms):
        axes, rows = _axes(figure, down, across, position + 1), tidy[tidy["term"] == term]
        if rows["tau"].isna().all():  # a composite slope holds at every level
            rows = pd.concat([rows.assign(tau=tau) for tau in np.unique(fit.taus[[0, -1]])])
        ends, band = (rows["tau"], rows["conf_low"], rows["conf_high"]), f"{100 * (1 - alpha):g}%"
        axes.plot(rows["tau"], rows["estimate"], ".-", color=_BLUE, label="estimate")
        if len(rows) > 1:
            axes.fill_between(*ends, color=_BLUE, alpha=0.2, lw=0, label=f"{band} band")
        else:
            axes.vlines(*ends, color=_BLUE, label=f"{band} interval")
        if uniform and len(wider := process.bands(fit, term, alpha)) > 1:
            for end, label in (("conf_low", f"{band} uniform band"), ("conf_high", None)):
                axes.plot(wider["tau"], wider[end], ":", color=_BLUE, label=label)
        mean, margin = (each[fit.sample.terms.index(term)] for each in (means, margins))
        axes.axhline(mean, color=_RED, linestyle="--", label="least squares")
        if np.isfinite(margin):
            shade: Any = {"color": _RED, "alpha": 0.12, "lw": 0, "label": f"its {band} band"}
            axes.axhspan(mean - margin, mean + margin, **shade)
        # Zero widens the view only if that leaves the estimates a third of it.
        low, high = axes.get_ylim()
        axes.axhline(0, color="black", lw=0.7, zorder=1)
        if max(low, -high) > _MOST_EMPTY_VIEWS * (high - low):
            axes.set_ylim(low, high)
        axes.set(title=for_plot(term), xlabel="τ", xlim=(0, 1))
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        *handles, loc="outside lower center", ncols=(2, 3, 5)[min(across, 3) - 1], frameon=False
    )
    if len(terms) < len(chosen):
        figure.suptitle(
            f"The first {len(terms)} of {len(chosen)} coefficients; terms= picks others"
        )
    return figure


def lines(fit: "Fit") -> Figure:
    """The fitted quantiles and least squares over the scatter, for a model of one variable."""
    if fit.sample.regressor is None or not _has_numeric_regressor(fit):
        raise JaxqrError(
            "fitted lines need a model of one numeric column; plot 'coefficients', "
            "or draw predict() on rows of your choice"
        )
    name, x = str(fit.sample.regressor.name), frames.numbers(fit.sample.regressor)
    distinct = np.unique(x)
    # Few distinct values may be a factor's levels, which have nothing between them.
    grid = {name: distinct if len(distinct) <= 50 else np.linspace(x.min(), x.max(), 200)}
    curves = pd.DataFrame(prediction.predict(fit, grid, False, 0.05, True)).to_numpy()
    mean, intercept = coefficients_and_errors(fit.solution)[0], fit.problem.intercept
    mean_line = intercept * mean[0] + fit.sample.design.new_rows(grid)[0] @ mean[int(intercept) :]

    figure, axes = _single()
    shown = _thinned(len(x))
    axes.scatter(x[shown], fit.sample.y[shown], s=10, color=_GREY, alpha=0.5, lw=0)
    few = len(fit.taus) <= _MOST_LABELS
    for tau, curve in zip(fit.taus[::-1], curves.T[::-1], strict=True):
        axes.plot(grid[name], curve, color=_SHADES(tau), lw=1.3, label=f"τ = {tau:g}" * few)
    axes.plot(grid[name], mean_line, color=_RED, linestyle="--", label="least squares")
    if not few:
        figure.colorbar(ScalarMappable(Normalize(0, 1), _SHADES), ax=axes, label="τ")
    axes.set(xlabel=for_plot(name), ylabel=for_plot(fit.sample.design.response))
    axes.legend(frameon=False, loc="best")
    return figure


def densities(fit: "Fit", data: Any = None) -> Figure:
    """The response's density at each row of `data`; by default at three typical rows."""
    if data is None:
        data = _typical_rows(fit)
    table = prediction.conditional(fit, data, None, density=True)
    if len(table) > _MOST_LABELS:
        raise JaxqrError(f"{len(table):,} densities are too many to draw; give {_MOST_LABELS} rows")
    names = [f"row {label}" for label in table.index]
    if frames.is_frame(data) and 0 < len(columns := frames.column_names(data)) <= 3:
        records = frames.select(data, columns).to_dict("records")
        names = [", ".join(f"{k} = {_short(v)}" for k, v in row.items()) for row in records]

    figure, axes = _single()
    drawn = axes.plot(table.columns, table.to_numpy().T)
    axes.legend(drawn, [for_plot(name) for name in names], frameon=False)
    axes.set(xlabel=for_plot(fit.sample.design.response), ylabel="density", ylim=(0, None))
    return figure


def weights(fit: "Fit") -> Figure:
    """How far the weighting steps moved each row's weight, against the row's residual."""
    if not fit.problem.steps:
        raise JaxqrError("the plot of weights shows what aux= or reweight= did; this fit has none")
    ratios = (fit.estimate.weights * fit.problem.weights.sum() / fit.problem.weights)[: fit.nobs]
    middle = int(np.argmin(np.abs(fit.taus - 0.5)))
    intercepts, slopes = fit.problem.split(fit.estimate.coefficients)
    shown = _thinned(fit.nobs)
    residuals = fit.sample.y[shown] - intercepts[middle] - fit.sample.X[shown] @ slopes[middle]
    if (effects := fit.estimate.effects) is not None:
        own = effects[fit.problem.factor, min(middle, effects.shape[1] - 1)]
        residuals -= own[: fit.nobs][shown]

    figure = plt.figure(figsize=(9, 3.8), layout="constrained")
    left, right = _axes(figure, 1, 2, 1), _axes(figure, 1, 2, 2)
    right.sharey(left)
    left.plot(np.linspace(0, 1, len(residuals)), _spread_over(ratios, len(residuals)), color=_BLUE)
    left.set(xlabel="share of rows, lightest first", ylabel="weight ÷ weight without aux")
    right.scatter(residuals, ratios[shown], s=12, color=_BLUE, alpha=0.6, lw=0)
    right.set(xlabel=f"residual at τ = {fit.taus[middle]:g}")
    for axes in (left, right):
        axes.axhline(1, color=_GREY, linestyle="--", lw=1)
    left.set_ylim(0, 1.05 * ratios.max())
    return figure


def _spread_over(values: np.ndarray, count: int) -> np.ndarray:
    return np.sort(values)[np.linspace(0, len(values) - 1, count).round().astype(int)]


def _typical_rows(fit: "Fit") -> dict[str, np.ndarray]:
    if fit.sample.regressor is None or not _has_numeric_regressor(fit):
        raise JaxqrError("say at which rows to draw the density: plot('density', data)")
    x = frames.numbers(fit.sample.regressor)
    return {str(fit.sample.regressor.name): np.quantile(x, [0.1, 0.5, 0.9], method="nearest")}


def _has_numeric_regressor(fit: "Fit") -> bool:
    return fit.sample.regressor is not None and frames.holds_numbers(fit.sample.regressor)


def _thinned(rows: int) -> slice:
    return slice(None, None, math.ceil(rows / _MOST_POINTS))


def _short(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _single() -> tuple[Figure, Axes]:
    figure = plt.figure(figsize=(6.4, 4.4), layout="constrained")
    return figure, _axes(figure, 1, 1, 1)


def _axes(figure: Figure, down: int, across: int, position: int) -> Axes:
    axes = figure.add_subplot(down, across, position)
    axes.spines[["top", "right"]].set_visible(False)
    return axes
