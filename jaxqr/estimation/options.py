"""The choices that fits and studies share."""

from typing import Literal, get_args

Scheme = Literal["pairs", "exponential"]  # those that draw a weight for every row, as studies do
SCHEMES: tuple[str, ...] = ("auto", *get_args(Scheme), "multiplier")
Smoothing = Literal["exact", "auto", "given"]
PenaltyName = Literal["lasso", "adaptive", "scad", "mcp"]
PENALTIES: tuple[str, ...] = get_args(PenaltyName)
FOLDS = 5  # of cross-validation, by default


def smoothing_of(bandwidth: float | str) -> Smoothing:
    return "auto" if bandwidth == "auto" else "given" if bandwidth else "exact"


def even_levels(count: int) -> list[float]:
    """The levels k / (K + 1) of a composite fit."""
    return [k / (count + 1) for k in range(1, count + 1)]
