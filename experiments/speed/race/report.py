"""The race's results as Markdown, JSON and a figure."""

import json
from dataclasses import asdict
from pathlib import Path

from jaxqr.report.text import for_markdown
from race.results import Entry, Row
from race.rivals import CALLS, CAP_RATIO, CONTENDER_CAP_RATIO, LEAST_CAP, MOST_CAP

METHOD = (
    "Times are the best call, once jaxqr has compiled what it will. Its first call is in a new "
    "process with no cache. "
    f"A rival gets up to {CALLS} calls. It is stopped (capped) when a call takes {CAP_RATIO:g} "
    f"times the best rival's so far ({CONTENDER_CAP_RATIO:g} times for the methods made for large "
    f"data), but not before {LEAST_CAP:g} s nor after {MOST_CAP:g} s. "
    "A pass is the time of one product X @ b in NumPy. Peak memory includes the data."
)


def write(rows: list[Row], machine: dict, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "race.md").write_text(markdown(rows, machine), encoding="utf-8")
    records = [
        asdict(row) | {name: getattr(row, name) for name in ("ratio", "first_ratio", "met")}
        for row in rows
    ]
    # JSON has no infinity, which is the error of an answer that could not be certified.
    plain = json.loads(json.dumps(records, default=float), parse_constant=lambda _: None)
    (folder / "race.json").write_text(json.dumps({"machine": machine, "rows": plain}, indent=1))


def markdown(rows: list[Row], machine: dict) -> str:
    about = "; ".join(f"{name}: {value}" for name, value in machine.items())
    header = ["row", "side", "time", "CPU time", "first call", "peak memory", "answer", "note"]
    sides = [
        [row.name, *describe(entry)]
        for row in rows
        for entry in [*filter(None, [row.ours]), *row.rivals, *row.others]
    ]
    return "\n\n".join([summary(rows), _table(header, sides), METHOD, for_markdown(about)]) + "\n"


def summary(rows: list[Row]) -> str:
    header = ["task", "first call", "warm", "passes", "best rival", "first ratio", "warm ratio"]
    header += ["bar", "met"]
    return _table(header, [_summarise(row) for row in rows])


def describe(entry: Entry) -> list[str]:
    memory = f"{entry.peak_bytes / 2**30:.2f} GiB" if entry.peak_bytes else ""
    times = map(_seconds, (entry.seconds, entry.cpu_seconds, entry.first_call))
    return [entry.side, *times, memory, entry.outcome, entry.note]


def _summarise(row: Row) -> list[str]:
    ours, rival = row.ours, row.best_rival
    bars = [f"{bar:.3g}×{of}" for bar, of in ((row.first_bar, " first"), (row.bar, "")) if bar]
    return [
        row.title,
        _seconds(ours.first_call) if ours else "",
        "" if ours is None else _seconds(ours.seconds) if ours.counts else ours.outcome,
        f"{row.passes:.0f}" if row.passes else "",
        f"{rival.side}: {_seconds(rival.seconds)}" if rival else "none finished" * bool(row.rivals),
        *(f"{ratio:.3g}×" if ratio else "" for ratio in (row.first_ratio, row.ratio)),
        "; ".join([*bars, *map(str, row.limits)]),
        {True: "yes", False: "NO", None: ""}[row.met],
    ]


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.1:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(for_markdown, line)) + " |" for line in lines)


def draw(rows: list[Row], path: Path) -> None:
    """Each row's times on a logarithmic axis. Rows without a rival show only if none has one."""
    from matplotlib.figure import Figure

    shown = [row for row in rows if row.best_rival] or [r for r in rows if r.ours and r.ours.counts]
    figure = Figure(figsize=(13, 1.4 + 0.32 * len(shown)), layout="constrained")
    axes = figure.subplots()
    marks = {
        "jaxqr, warm or whole": {"marker": "o", "color": "#0072b2", "zorder": 3},
        "jaxqr, first call": {"marker": "o", "color": "#0072b2", "markerfacecolor": "none"},
        "best rival": {"marker": "s", "color": "#d55e00"},
    }
    for place, row in enumerate(shown):
        ours = row.ours if row.ours and row.ours.counts else Entry("jaxqr")
        rival = row.best_rival or Entry("")
        times = ours.seconds, ours.first_call, rival.seconds
        for (label, style), seconds in zip(marks.items(), times, strict=True):
            if seconds:
                axes.plot(seconds, place, linestyle="", label=label, **style)
        if row.ratio:
            axes.hlines(place, ours.seconds, rival.seconds, color="0.7", zorder=1)
            name = rival.side.partition(",")[0]
            warm = f" first, {row.ratio:.3g}× warm" * (row.first_ratio != row.ratio)
            text = f"{row.first_ratio:.3g}×{warm}: {name}"
            axes.text(1.01, place, text, va="center", transform=axes.get_yaxis_transform())
    axes.set(xscale="log", xlabel="seconds", ylim=(len(shown) - 0.5, -0.6))
    axes.set_yticks(range(len(shown)), [row.title for row in shown])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.grid(axis="x", color="0.92")
    handles = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
