"""A study's figure: one line for each cell, with MSE, coverage and the tests' rejections."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from jaxqr.report.text import for_plot, for_terminal
from jaxqr.study.measures import Fits, Measured
from jaxqr.study.outcomes import USUAL_CONFIDENCE, Replicates

MARKERS = "osD^vP"
TALLEST = 60.0  # inches for the cells' lines


def draw(results: Replicates, confidence: float | None) -> Figure:
    layout = results.layout
    errors, coverages, rejections = {}, {}, {}
    for estimator, name in enumerate(layout.estimators):
        fits = [Fits(results, cell, estimator) for cell in range(len(layout.cells))]
        errors[name, estimator] = [fit.mse() for fit in fits]
        for place, kind in layout.intervals_of(estimator):
            coverages[f"{name}, {kind}", estimator] = [fit.coverage(place) for fit in fits]
        measures = [fit.measures() for fit in fits]
        for kind in ["size", "power", *(f"{test}_reject" for test in fits[0].named_tests())]:
            rates = [each.get(kind, Measured()) for each in measures]
            if not np.isnan(rates)[:, 0].all():
                rejections[f"{name}, {kind.removesuffix('_reject')}", estimator] = rates

    labels = _cell_labels(layout.cells)
    # Margins are counted in inches: a layout engine would draw everything twice.
    panels = 1 + bool(coverages) + bool(rejections)
    series = max(len(errors), len(coverages), len(rejections))
    left, top = 0.4 + 0.085 * min(60, max(map(len, labels))), 0.25 + 0.22 * -(-series // 2)
    lines = min(TALLEST, max(1.2, len(labels) * max(0.4, 0.11 * series)))
    width, height = left + 4.4 * panels, top + lines + 0.6
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(left / width, 0.6 / height, 1 - 0.25 / width, 1 - top / height, 0.08)
    axes = figure.subplots(1, panels, squeeze=False)[0]

    _panel(axes[0], errors, "mean squared error")
    axes[0].set_yticks(range(len(labels)), labels)
    values = np.array([[mse.value for mse in row] for row in errors.values()])
    values = values[np.isfinite(values)]
    if values.size and 0 < 10 * values.min() < values.max():
        axes[0].set_xscale("log")
        axes[0].set_xlim(values.min() / 2, values.max() * 2)
        axes[0].xaxis.set_major_locator(LogLocator(numticks=7))
        axes[0].xaxis.set_minor_locator(NullLocator())
        axes[0].xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    if coverages:
        _panel(axes[1], coverages, "coverage")
        nominal = layout.confidence if confidence is None else confidence
        level = USUAL_CONFIDENCE if nominal is None else nominal
        axes[1].axvline(level, color="0.4", linestyle="--", linewidth=1, zorder=1)
        line = f"{'nominal ' * (nominal is not None)}{100 * level:g}%"
        axes[1].set_xlabel(f"{axes[1].get_xlabel()}; dashed: {line}")
    if rejections:
        _panel(axes[-1], rejections, "rejections")
        axes[-1].axvline(layout.alpha, color="0.4", linestyle="--", linewidth=1, zorder=1)
        axes[-1].set_xlabel(f"{axes[-1].get_xlabel()}; dashed: α = {layout.alpha:g}")
    return figure


def _panel(axes: Any, series: dict[tuple[str, int], list[Measured]], title: str) -> None:
    points = []
    for place, ((_, estimator), measured) in enumerate(series.items()):
        value, se = np.nan_to_num(np.array(measured).T, nan=np.nan, posinf=np.nan)
        y = np.arange(len(value)) + 0.7 * ((place + 0.5) / len(series) - 0.5)
        colour, marker = f"C{estimator % 10}", MARKERS[place % len(MARKERS)]
        axes.hlines(y, value - 2 * se, value + 2 * se, color=colour, linewidth=1.2)
        points += axes.plot(value, y, marker, color=colour, markersize=4.5)
    for stripe in range(1, len(value), 2):
        axes.axhspan(stripe - 0.5, stripe + 0.5, color="0.95", zorder=0)
    axes.set(ylim=(len(value) - 0.5, -0.5), yticks=[], xlabel=f"{title} ± 2 standard errors")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    names = [_literal(name) for name, _ in series]
    axes.legend(points, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)


def _cell_labels(cells: list[dict[str, Any]]) -> list[str]:
    """Only what differs between cells."""
    keys = [key for key in cells[0] if any(cell[key] != cells[0][key] for cell in cells)]
    parts = (
        (cell[key] if isinstance(cell[key], str) else f"{key} = {cell[key]}" for key in keys)
        for cell in cells
    )
    return [_literal(", ".join(label)) for label in map(list, parts)]


def _literal(text: str) -> str:
    return for_plot(for_terminal(text))
