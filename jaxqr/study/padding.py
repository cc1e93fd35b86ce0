"""Cells of different sizes share a program, padded to the largest, where that saves time."""

from collections.abc import Callable, Iterable

_MOST_PADDING = 4  # times a cell's own size
# Below these sizes, padding costs less than compiling again. Outside rows are only drawn.
FEW_ROWS, FEW_OUTSIDE_ROWS = 32, 2500


def padded_sizes(
    sizes: Iterable[int], few: int, too_dear: Callable[[int, int], bool] = lambda *_: False
) -> dict[int, int]:
    """What each size is padded to. `too_dear(size, padded)` may forbid it."""
    padded: dict[int, int] = {}
    for size in sorted(sizes, reverse=True):
        largest = min(padded.values(), default=size)
        apart = largest > _MOST_PADDING * max(size, few) or too_dear(size, largest)
        padded[size] = size if apart else largest
    return padded
