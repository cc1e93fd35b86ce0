"""Replicates on all cores, and Markdown tables of what they show."""

import multiprocessing
import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain

import numpy as np

from jaxqr import JaxqrError
from jaxqr.machine import cores

_PER_TASK = 50


def generator(*labels):
    """A stream of its own for each combination of labels."""
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def _some(replicate, numbers):
    return [replicate(number) for number in numbers]


class Runner:
    def __init__(self, replicates, seed=0, workers=None):
        self.replicates, self.seed, self._map = replicates, seed, map
        if (workers or cores()) > 1:
            os.environ.update(OPENBLAS_NUM_THREADS="1", JAXQR_COMPILE="never")
            self._map = ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")).map

    def __call__(self, replicate, *arguments, times=1):
        """`replicate(*arguments, (seed, number))` for each replicate, stacked."""
        numbers = [(self.seed, number) for number in range(int(times * self.replicates))]
        tasks = [numbers[first : first + _PER_TASK] for first in range(0, len(numbers), _PER_TASK)]
        work = partial(_some, partial(replicate, *arguments))
        return np.array(list(chain.from_iterable(self._map(work, tasks))), float)


def intervals(make_fit, terms, count=1):
    """The estimate, standard error and interval of `terms`, at `count` levels. NaN if refused."""
    try:
        tidy = make_fit().tidy()
    except JaxqrError:
        return np.full((count * len(terms), 4), np.nan)
    return tidy[["estimate", "std_error", "conf_low", "conf_high"]].to_numpy()[
        tidy["term"].isin(terms)
    ]


def coverage(results, truth):
    """Among the samples that have an estimate. A refused interval is a miss."""
    estimate, _, low, high = results.T
    return np.mean(((low <= truth) & (truth <= high))[np.isfinite(estimate)])


def error_ratio(results):
    """The mean standard error over the estimates' deviation."""
    return np.nanmean(results[:, 1]) / np.nanstd(results[:, 0])


def marked(value, low, high, digits=3):
    """In bold outside its bounds."""
    text = f"{value:.{digits}f}"
    return text if low <= float(text) <= high else f"**{text}**"


def covers(results, truth):
    return marked(coverage(results, truth), 0.92, 0.98)


def show(title, header, rows):
    print(f"\n### {title}\n")
    for cells in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
