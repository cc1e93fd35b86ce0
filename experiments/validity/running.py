"""Replicates in several processes, and Markdown tables of what they show."""

import multiprocessing
import os
import sys
import zlib
from functools import partial
from itertools import chain
from unittest.mock import patch

import numpy as np

from jaxqr import JaxqrError

LEAST, MOST = 0.92, 0.98  # coverage outside these is shown in bold
# The last axis of what `intervals` returns.
ESTIMATE, ERROR, LOW, HIGH, BOOTSTRAPPED = range(5)
_ROUNDING = 1e-9  # on tied outcomes an interval may end on the truth


def generator(*labels):
    """A stream of its own for each combination of labels."""
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


class Runner:
    """With a `checkout`, the fits are those of the jaxqr in that folder."""

    def __init__(self, replicates, seed=0, workers=1, checkout=None):
        self.replicates, self.seed, self._map = replicates, seed, map
        if workers > 1 or checkout:
            os.environ.update(OPENBLAS_NUM_THREADS="1", JAXQR_COMPILE="never")
            # A spawned process takes over its parent's path.
            with patch.object(sys, "path", [str(checkout), *sys.path] if checkout else sys.path):
                self._map = multiprocessing.get_context("spawn").Pool(workers).map

    def __call__(self, replicate, *arguments, times=1):
        """`replicate(*arguments, (seed, number))` for each replicate, stacked."""
        streams = [(self.seed, number) for number in range(int(times * self.replicates))]
        return np.array(list(self._map(partial(replicate, *arguments), streams)), float)


def slope_names(count):
    """As a fit names the columns of an array."""
    return [f"x{j + 1}" for j in range(count)]


def intervals(make_fit, terms, levels=1):
    """A row for each of `terms` at each level, with NaN for whatever was refused."""
    try:
        fit = make_fit()
    except JaxqrError:
        return np.full((levels * len(terms), 5), np.nan)
    tidy = fit.tidy()
    columns = [tidy[name].to_numpy() for name in ("estimate", "std_error", "conf_low", "conf_high")]
    columns.append(np.full(len(tidy), fit.se == "boot"))
    return np.column_stack(columns)[np.isin(tidy["term"].to_numpy(), terms)]


def coverage(results, truth):
    """Among the samples that have an estimate. A refused interval is a miss."""
    inside = (results[..., LOW] - _ROUNDING <= truth) & (truth <= results[..., HIGH] + _ROUNDING)
    return inside.sum(axis=0) / np.isfinite(results[..., ESTIMATE]).sum(axis=0)


def refused(results):
    """The share of the estimates that have no interval."""
    return np.isnan(results[..., LOW])[np.isfinite(results[..., ESTIMATE])].mean()


def length(results):
    return np.ma.median(np.ma.masked_invalid(results[..., HIGH] - results[..., LOW]), axis=0)


def squared_error(results, truth):
    return (results[..., ESTIMATE] - truth) ** 2


def marked(value, low=LEAST, high=MOST, digits=2):
    """In bold outside its bounds."""
    text = f"{value:.{digits}f}"
    return text if low <= float(text) <= high else f"**{text}**"


def span(values, low=LEAST, high=MOST, digits=2):
    """The least and the greatest, once if they print alike."""
    ends = (marked(end, low, high, digits) for end in (np.min(values), np.max(values)))
    return "–".join(dict.fromkeys(ends))


def covers(results, truth, low=LEAST):
    """The range of coverage among the coefficients, and any share of refusals."""
    share = refused(results)
    if share == 1:
        return "refused"
    return span(coverage(results, truth), low) + f" [{share:.0%}]" * bool(share >= 0.005)


def show(title, header, rows):
    print(f"\n### {title}\n")
    for cells in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
