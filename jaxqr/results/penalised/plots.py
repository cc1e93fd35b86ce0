"""Figures of a path and of a penalised fit."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxqr.report.text import for_plot

_NAMED_SLOPES, _MOST_ROWS, _MOST_LEGEND_LEVELS = 10, 40, 9
_GREY = "#b5b5b5"


def plot_path(
    slopes: pd.DataFrame, criterion: pd.DataFrame, chosen: float | None, title: str
) -> Figure:
    """`slopes` are strengths by terms. `criterion` has the BIC, or a loss and its error."""
    figure = plt.figure(figsize=(7.6, 6), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    strengths, values = slopes.index.to_numpy(), slopes.to_numpy()
    marker = "o" if len(strengths) == 1 else ""
    # The slopes that are in the model for longest get names.
    used = np.flatnonzero(values.any(axis=0))
    used = used[np.argsort(-np.count_nonzero(values[:, used], axis=0), kind="stable")]
    named, others = used[:_NAMED_SLOPES], used[_NAMED_SLOPES:]
    above.plot(strengths, values[:, others], color=_GREY, lw=0.6, marker=marker)
    lines = above.plot(strengths, values[:, named], lw=1.5, marker=marker)
    if lines:
        names = [for_plot(slopes.columns[j]) for j in named]
        above.legend(lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    above.axhline(0, color="black", lw=0.7)
    above.set(title=for_plot(title), ylabel="slope")

    scores = criterion.iloc[:, 0].replace(np.inf, np.nan)
    below.plot(strengths, scores, ".-", color="black", lw=1, ms=4)
    if "std_error" in criterion:
        errors = criterion["std_error"]
        below.fill_between(strengths, scores - errors, scores + errors, color=_GREY, lw=0)
    below.set(xlabel="strength", ylabel="held-out loss" if "loss" in criterion else "BIC")
    if strengths[-1] > 0:
        below.set_xscale("log")
    elif len(strengths) > 1:
        below.set_xscale("symlog", linthresh=strengths[-2])
    below.invert_xaxis()
    for axes in (above, below):
        axes.spines[["top", "right"]].set_visible(False)
        axes.axvline(scores.idxmin() if chosen is None else chosen, color="black", ls=":", lw=1)
    return figure


def plot_slopes(slopes: pd.DataFrame, title: str) -> Figure:
    """`slopes` are terms by levels, or have one column."""
    shown, levels = slopes.iloc[:_MOST_ROWS], slopes.shape[1]
    figure = plt.figure(figsize=(6.4, 1.8 + 0.24 * len(shown)), layout="constrained")
    axes, places = figure.add_subplot(), np.arange(len(shown))
    shades = plt.colormaps["viridis"](np.linspace(0, 0.9, levels))
    for tau, shade in zip(shown, shades, strict=True):
        axes.plot(shown[tau], places, "o", color=shade, label=f"τ = {tau:g}")
    if 1 < levels <= _MOST_LEGEND_LEVELS:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.axvline(0, color="black", lw=0.7)
    axes.set_yticks(places, [for_plot(term) for term in shown.index])
    part = f", the first {len(shown)} of {len(slopes)} slopes" * (len(shown) < len(slopes))
    axes.set(title=for_plot(title) + part, xlabel="slope", ylim=(max(len(shown), 1) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
